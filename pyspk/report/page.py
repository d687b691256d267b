"""report.html: one file, with no scripts and nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pyspk.data.datadir import DataDir
from pyspk.data.held_out import speakers_of
from pyspk.evaluation.metrics import ErrorCurve
from pyspk.evaluation.results import Results
from pyspk.kaldi.text_tables import Table, read_table
from pyspk.report.table import conditions_table, episodes_text, systems_table
from pyspk.scoring.backend import Backend
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array, group_rows, number_names
from pyspk.util.files import write_lines

_MAPPED_SPEAKERS, _MAPPED_UTTERANCES = 20, 15
_LISTED = 10


@dataclass(frozen=True)
class ReportContext:
    """`parts` are the data sets by their roles. `was_chosen` says that validation speakers chose the final model."""

    parts: Mapping[str, DataDir]
    skipped_lists: Sequence[Path]
    was_chosen: bool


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


def _figures(results: Results, utt2spk: Table) -> dict[str, str]:
    from pyspk.report import plots  # Matplotlib is slow to import.

    is_target, final = results.trials.labels(), results.final
    own = {system.model.name: system for system in results.systems if system.name == system.model.own}
    curves = {name: ErrorCurve.of(system.scores, is_target) for name, system in own.items()}
    models = {name: system.model.path for name, system in own.items()}
    vectors = final.model.sides.test.vectors
    speakers = number_names([utt2spk[key] for key in vectors.keys])[1]
    mapped = np.concatenate([rows[:_MAPPED_UTTERANCES] for rows in group_rows(speakers)[:_MAPPED_SPEAKERS]])
    points = Backend.read(final.model.path).project(vectors.values[mapped])
    figures = {
        "DET curves, each model with its own back end": plots.det_curves(curves),
        f"Scores of {final.model.name}": plots.score_histograms(final.scores, is_target),
        "Training loss; each model has its own objective": plots.loss_curves(models),
        "Validation during training, before any back end": plots.validation_curves(models),
        "Embeddings of some test speakers, a colour each": plots.embedding_map(points, speakers[mapped]),
    }
    return {caption: plots.data_url(axes) for caption, axes in figures.items() if axes}


def _skipped(path: Path) -> tuple[str, int, list[tuple[str, str]]]:
    """The list's name, its length and its first entries."""
    table = read_table(path)
    return "/".join(path.parts[-2:]), len(table), list(islice(table.items(), _LISTED))


def write_report(results: Results, summary: dict[str, Any], context: ReportContext, target: Path) -> None:
    """`summary` is the content of results.json."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("pyspk.report", "."), autoescape=True)
    few_shot = summary["final"].get("few_shot")
    page = templates.get_template("report.html").render(
        final=summary["final"],
        notes=summary["notes"],
        test_set=summary["test_set"],
        was_chosen=context.was_chosen,
        systems=systems_table(summary),
        episodes=episodes_text(few_shot) if few_shot else None,
        conditions=conditions_table(summary["conditions"]),
        figures=_figures(results, context.parts["test"]["utt2spk"]),
        worst=_worst_trials(results.trials, results.final.scores),
        sizes={name: (len(speakers_of(data)), len(data["utt2spk"])) for name, data in context.parts.items()},
        skipped=[_skipped(path) for path in context.skipped_lists],
    )
    write_lines(target, [page])
