"""exp/report.html: one file, with no scripts and nothing to fetch."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import jinja2
import numpy as np

from pyspk.kaldi.text_tables import read_table
from pyspk.model.card import TRAINING_FILE
from pyspk.recipe.experiment import PARTS, Experiment
from pyspk.recipe.selection import HeldOut
from pyspk.report import plots
from pyspk.report.table import HEADINGS, table_rows
from pyspk.scoring.backend import Backend
from pyspk.util.arrays import Array, group_rows, number_names
from pyspk.util.files import read_json, write_lines

_MAPPED_SPEAKERS, _MAPPED_UTTERANCES = 20, 30
_LISTED = 10


def _worst_trials(test: HeldOut, scores: Array) -> dict[str, list[tuple[str, str, str]]]:
    trials, order = test.trials, np.argsort(scores, kind="stable")
    worst = {
        "Targets with the lowest scores": order[test.is_target[order]][:_LISTED],
        "Nontargets with the highest scores": order[~test.is_target[order]][::-1][:_LISTED],
    }
    return {
        title: [
            (trials.enroll_ids[trials.enroll[i]], trials.test_ids[trials.test[i]], f"{scores[i]:.3f}") for i in rows
        ]
        for title, rows in worst.items()
    }


def _embedding_map(experiment: Experiment, test: HeldOut) -> str:
    utt2spk = read_table(experiment.data_dir("test") / "utt2spk")
    speakers = number_names([utt2spk[key] for key in test.vectors.keys])[1]
    rows = np.concatenate([own[:_MAPPED_UTTERANCES] for own in group_rows(speakers)[:_MAPPED_SPEAKERS]])
    return plots.embedding_map(
        Backend.read(experiment.exp / "final").project(test.vectors.values[rows]), speakers[rows]
    )


def _skipped(experiment: Experiment, model: str) -> list[tuple[str, int, list[tuple[str, str]]]]:
    """For each list of skipped utterances: its file, its length and its first entries."""
    paths = [*sorted((experiment.work / "mfcc").glob("*.skipped")), experiment.exp / "egs.skipped"]
    paths += [experiment.xvectors(model, part) / "skipped" for part in PARTS]
    tables = {str(path.relative_to(experiment.work)): read_table(path) for path in paths if path.is_file()}
    return [(name, len(table), list(islice(table.items(), _LISTED))) for name, table in tables.items()]


def write_report(
    experiment: Experiment, results: dict[str, Any], summary: dict[str, Any], test: HeldOut, scores: Mapping[str, Array]
) -> None:
    """`scores` holds each model's test scores under its own system; `test` is the final model's."""
    final = results["final"]
    histories = {name: read_json(experiment.exp / name / TRAINING_FILE)["history"] for name in scores}
    figures = {
        "DET curves on the test trials, each model with its own back end": plots.det_curves(scores, test.is_target),
        "Scores of the final system": plots.score_histograms(scores[final["model"]], test.is_target),
        "Training loss; each model has its own objective": plots.training_curves(histories, "loss", "loss"),
        "Validation during training, before any back end": plots.training_curves(histories, "valid_eer", "EER, %"),
        f"Embeddings of up to {_MAPPED_SPEAKERS} test speakers, a colour each": _embedding_map(experiment, test),
    }
    templates = jinja2.Environment(loader=jinja2.PackageLoader("pyspk.report", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        final=final,
        notes=results["notes"],
        headings=HEADINGS,
        rows=table_rows(results),
        figures=figures,
        worst=_worst_trials(test, scores[final["model"]]),
        sizes=summary["sizes"],
        skipped=_skipped(experiment, final["model"]),
    )
    write_lines(experiment.exp / "report.html", [page])
