"""Several experiments in one table and one DET plot."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pyspk.evaluation.figures import Evaluation
from pyspk.evaluation.metrics import Cost, ErrorCurve
from pyspk.jobs.outputs import check_outputs
from pyspk.report.formats import TextTable
from pyspk.report.results import RESULTS_FILE, SCORES_FILE, TRIALS_FILE, read_results
from pyspk.report.table import cost_text, interval_text
from pyspk.trials.lists import read_scores
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import write_bytes, write_lines

log = logging.getLogger(__name__)
_POINTS_FORMATS = ("tsv", "txt")


@dataclass(frozen=True)
class Experiment:
    """One system's scores on one trial list."""

    name: str
    test_set: str
    evaluation: Evaluation
    scores: Array
    files: Sequence[Path]

    @classmethod
    def read(cls, argument: str, trials: Path | None, label_column: str | None = None) -> Self:
        """`argument` is `[NAME=]PATH`: a directory of results, a score file within one, or scores of `trials`."""
        name, is_named, location = argument.partition("=")
        if not is_named or Path(argument).exists():
            name, location = argument.rstrip("/"), argument
        path = Path(location)
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if path.name == RESULTS_FILE:
            path = path.parent
        if path.is_dir() or trials is None:
            results = _results_directory(path)
            summary = read_results(results)
            if "stale" in summary:
                log.warning(summary["stale"])
            trials, test_set = results / TRIALS_FILE, summary.get("test_set", results.name)
            label_column = "last"
        else:
            test_set = trials.absolute().parent.name if trials.name == TRIALS_FILE else trials.name
        scores = path / SCORES_FILE if path.is_dir() else path
        evaluation = Evaluation.read(trials, label_column)
        return cls(
            " ".join(name.split()), test_set, evaluation, read_scores(scores, evaluation.trials), [trials, scores]
        )

    @cached_property
    def curve(self) -> ErrorCurve:
        return ErrorCurve.of(self.scores, self.evaluation.is_target)


def _results_directory(path: Path) -> Path:
    candidates = [path] if path.is_dir() else list(path.absolute().parents)[:2]
    for directory in candidates:
        if all((directory / name).is_file() for name in (RESULTS_FILE, TRIALS_FILE)):
            return directory
    if path.is_dir():
        raise UserError(f"{path} lacks {RESULTS_FILE} or {TRIALS_FILE}. Name what pyspk test-model or stage 7 wrote.")
    raise UserError(f"{path} is a score file, so it needs its trials: --trials FILE.")


def _by_name_and_test_set(experiments: Sequence[Experiment]) -> dict[tuple[str, str], Experiment]:
    """Experiments share a test set if and only if they have the same trials, whatever the lists are called."""
    titles: dict[str, str] = {}
    uses: Counter[str] = Counter()
    placed = {}
    for experiment in experiments:
        identity = experiment.evaluation.trials.identity()
        if identity not in titles:
            uses[experiment.test_set] += 1
            number = uses[experiment.test_set]
            titles[identity] = experiment.test_set if number == 1 else f"{experiment.test_set} ({number})"
        if (place := (experiment.name, titles[identity])) in placed:
            raise UserError(
                f"two experiments on the same trials are called '{experiment.name}'. Give each its own NAME=."
            )
        placed[place] = experiment
    return placed


def experiments_table(experiments: Sequence[Experiment], costs: Sequence[Cost], intervals: bool = True) -> TextTable:
    """A row for each name, and a group of columns for each test set."""
    placed = _by_name_and_test_set(experiments)
    test_sets = list(dict.fromkeys(test_set for _, test_set in placed))
    measures = [
        "EER %",
        *(["95% interval"] if intervals else []),
        *(f"minDCF ({cost_text(vars(cost))})" for cost in costs),
    ]

    def cells(experiment: Experiment | None) -> list[str]:
        if experiment is None:
            return [""] * len(measures)
        eer = [f"{100 * experiment.curve.equal_error()[0]:.2f}"]
        if intervals:
            eer.append(interval_text(experiment.evaluation.figures(experiment.scores)["eer_interval"]))
        return [*eer, *(f"{experiment.curve.min_dcf(cost):.3f}" for cost in costs)]

    rows = [
        [name, *(cell for test_set in test_sets for cell in cells(placed.get((name, test_set))))]
        for name in dict.fromkeys(name for name, _ in placed)
    ]
    headings = measures if len(test_sets) == 1 else [f"{name} {measure}" for name in test_sets for measure in measures]
    return TextTable(["system", *headings], rows)


def write_det_plot(experiments: Sequence[Experiment], targets: Sequence[Path]) -> None:
    """Each target's suffix says whether it gets a picture or the points."""
    from pyspk.report import plots  # Matplotlib is slow to import.

    formats = {target: target.suffix.lower().removeprefix(".") for target in targets}
    for target, kind in formats.items():
        if kind not in (known := (*plots.IMAGE_FORMATS, *_POINTS_FORMATS)):
            raise UserError(f"{target}: the suffix chooses the format, and must be one of {', '.join(known)}.")
    check_outputs(targets, [file for experiment in experiments for file in experiment.files])
    placed = _by_name_and_test_set(experiments)
    one_test_set = len({test_set for _, test_set in placed}) == 1
    curves = {
        name if one_test_set else f"{name}, {test_set}": experiment.curve
        for (name, test_set), experiment in placed.items()
    }
    for target, kind in formats.items():
        if kind in _POINTS_FORMATS:
            write_lines(target, plots.det_points(curves))
        else:
            write_bytes(target, plots.image(plots.det_curves(curves), kind))
