"""report.html: one file, with no scripts and nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pyspk.kaldi.text_tables import Table, read_table
from pyspk.model.card import TRAINING_FILE
from pyspk.report.table import HEADINGS, table_rows
from pyspk.scoring.backend import Backend
from pyspk.scoring.trials import Trials
from pyspk.scoring.vectors import Vectors
from pyspk.util.arrays import Array, group_rows, number_names
from pyspk.util.files import read_json, write_lines

_MAPPED_SPEAKERS, _MAPPED_UTTERANCES = 20, 30
_LISTED = 10


@dataclass(frozen=True)
class ReportData:
    """`scores` holds each model's test scores under its own system. `vectors` are the embeddings of `final`."""

    results: dict[str, Any]
    scores: Mapping[Path, Array]
    final: Path
    trials: Trials
    vectors: Vectors
    utt2spk: Table
    sizes: dict[str, dict[str, int]]
    skipped_lists: Sequence[Path]


def _worst_trials(trials: Trials, scores: Array) -> dict[str, list[tuple[str, str, str]]]:
    def listed(rows: Array) -> list[tuple[str, str, str]]:
        return [
            (trials.enroll_ids[trials.enroll[i]], trials.test_ids[trials.test[i]], f"{scores[i]:.3f}") for i in rows
        ]

    rising = np.argsort(scores, kind="stable")
    is_target = trials.labels()[rising]
    return {
        "Targets with the lowest scores": listed(rising[is_target][:_LISTED]),
        "Nontargets with the highest scores": listed(rising[~is_target][::-1][:_LISTED]),
    }


def _figures(data: ReportData) -> dict[str, str]:
    from pyspk.report import plots  # Matplotlib is slow to import.

    is_target = data.trials.labels()
    scores = {model.resolve().name: values for model, values in data.scores.items()}
    trained = [model for model in data.scores if (model / TRAINING_FILE).is_file()]
    histories = {model.resolve().name: read_json(model / TRAINING_FILE)["history"] for model in trained}
    speakers = number_names([data.utt2spk[key] for key in data.vectors.keys])[1]
    mapped = np.concatenate([own[:_MAPPED_UTTERANCES] for own in group_rows(speakers)[:_MAPPED_SPEAKERS]])
    points = Backend.read(data.final).project(data.vectors.values[mapped])
    return {
        "DET curves on the test trials, each model with its own back end": plots.det_curves(scores, is_target),
        "Scores of the final system": plots.score_histograms(data.scores[data.final], is_target),
        "Training loss; each model has its own objective": plots.training_curves(histories, "loss", "loss"),
        "Validation during training, before any back end": plots.training_curves(histories, "valid_eer", "EER, %"),
        "Embeddings of some test speakers, a colour each": plots.embedding_map(points, speakers[mapped]),
    }


def _skipped(path: Path) -> tuple[str, int, list[tuple[str, str]]]:
    """The list's name, its length and its first entries."""
    table = read_table(path)
    return "/".join(path.parts[-2:]), len(table), list(islice(table.items(), _LISTED))


def write_report(data: ReportData, target: Path) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("pyspk.report", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        final=data.results["final"],
        notes=data.results["notes"],
        headings=HEADINGS,
        rows=table_rows(data.results),
        figures=_figures(data),
        worst=_worst_trials(data.trials, data.scores[data.final]),
        sizes=data.sizes,
        skipped=[_skipped(path) for path in data.skipped_lists],
    )
    write_lines(target, [page])
