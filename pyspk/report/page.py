"""report.html: one file, with no scripts and nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pyspk.evaluation.metrics import ErrorCurve
from pyspk.kaldi.text_tables import Table, read_table
from pyspk.report.table import conditions_table, episodes_text, systems_table
from pyspk.scoring.backend import Backend
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array, group_rows, number_names
from pyspk.util.files import write_lines

_MAPPED_SPEAKERS, _MAPPED_UTTERANCES = 20, 15
_LISTED = 10


@dataclass(frozen=True)
class ReportData:
    """`scores` holds each model's test scores under its own system. `vectors` are the final model's embeddings.

    `was_chosen` says that validation speakers chose the final model.
    """

    results: dict[str, Any]
    models: Mapping[str, Path]
    scores: Mapping[str, Array]
    was_chosen: bool
    trials: Trials
    vectors: Vectors
    utt2spk: Table
    sizes: dict[str, dict[str, int]]
    skipped_lists: Sequence[Path]

    @property
    def final_name(self) -> str:
        return self.results["final"]["model"]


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
    curves = {name: ErrorCurve.of(scores, is_target) for name, scores in data.scores.items()}
    speakers = number_names([data.utt2spk[key] for key in data.vectors.keys])[1]
    mapped = np.concatenate([own[:_MAPPED_UTTERANCES] for own in group_rows(speakers)[:_MAPPED_SPEAKERS]])
    points = Backend.read(data.models[data.final_name]).project(data.vectors.values[mapped])
    figures = {
        "DET curves, each model with its own back end": plots.det_curves(curves),
        f"Scores of {data.final_name}": plots.score_histograms(data.scores[data.final_name], is_target),
        "Training loss; each model has its own objective": plots.loss_curves(data.models),
        "Validation during training, before any back end": plots.validation_curves(data.models),
        "Embeddings of some test speakers, a colour each": plots.embedding_map(points, speakers[mapped]),
    }
    return {caption: plots.data_url(axes) for caption, axes in figures.items() if axes}


def _skipped(path: Path) -> tuple[str, int, list[tuple[str, str]]]:
    """The list's name, its length and its first entries."""
    table = read_table(path)
    return "/".join(path.parts[-2:]), len(table), list(islice(table.items(), _LISTED))


def write_report(data: ReportData, target: Path) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("pyspk.report", "."), autoescape=True)
    few_shot = data.results["final"].get("few_shot")
    page = templates.get_template("report.html").render(
        final=data.results["final"],
        notes=data.results["notes"],
        test_set=data.results["test_set"],
        was_chosen=data.was_chosen,
        systems=systems_table(data.results),
        episodes=episodes_text(few_shot) if few_shot else None,
        conditions=conditions_table(data.results["conditions"]),
        figures=_figures(data),
        worst=_worst_trials(data.trials, data.scores[data.final_name]),
        sizes=data.sizes,
        skipped=[_skipped(path) for path in data.skipped_lists],
    )
    write_lines(target, [page])
