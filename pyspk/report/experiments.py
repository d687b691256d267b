"""Several experiments in one table and one DET plot."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np

from pyspk.evaluation.bootstrap import bootstrap_eers, count_target_speakers, interval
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


def _runs_by_name_and_test_set(experiments: Sequence[Experiment]) -> dict[tuple[str, str], list[Experiment]]:
    """Experiments share a test set if and only if they have the same trials, whatever the lists are called."""
    titles: dict[str, str] = {}
    uses: Counter[str] = Counter()
    placed: dict[tuple[str, str], list[Experiment]] = {}
    for experiment in experiments:
        identity = experiment.evaluation.trials.identity()
        if identity not in titles:
            uses[experiment.test_set] += 1
            number = uses[experiment.test_set]
            titles[identity] = experiment.test_set if number == 1 else f"{experiment.test_set} ({number})"
        runs = placed.setdefault((experiment.name, titles[identity]), [])
        if any(np.array_equal(np.sort(run.scores), np.sort(experiment.scores)) for run in runs):
            raise UserError(
                f"two runs of '{experiment.name}' have the same scores, which would understate their deviation. "
                "Give each run once, or its own NAME=."
            )
        runs.append(experiment)
    return placed


def _interval_of_mean_eer(runs: Sequence[Experiment]) -> list[float] | None:
    """Over test speakers. All runs are measured on the same resamplings of them."""
    first = runs[0].evaluation
    eers = [bootstrap_eers(run.scores, run.evaluation.is_target, run.evaluation.speakers) for run in runs]
    return interval(np.mean(eers, axis=0), count_target_speakers(first.is_target, first.speakers))


def experiments_table(
    experiments: Sequence[Experiment], costs: Sequence[Cost], intervals: bool = True, deviations_apart: bool = False
) -> TextTable:
    """A row for each name, and a group of columns for each test set.

    Several runs under one name give their mean and standard deviation, in one cell unless `deviations_apart`.
    """
    placed = _runs_by_name_and_test_set(experiments)
    test_sets = list(dict.fromkeys(test_set for _, test_set in placed))
    has_repeats = len(placed) < len(experiments)

    def measure(title: str, values: list[float], digits: int) -> dict[str, str]:
        mean = f"{np.mean(values):.{digits}f}"
        deviation = f"{np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
        if has_repeats and deviations_apart:
            return {title: mean, f"{title} SD": deviation}
        return {title: f"{mean} ± {deviation}" if deviation else mean}

    def cells(runs: Sequence[Experiment]) -> dict[str, str]:
        row = {"runs": str(len(runs))} if has_repeats else {}
        row |= measure("EER %", [100 * run.curve.equal_error()[0] for run in runs], 2)
        if intervals:
            row["95% interval"] = interval_text(_interval_of_mean_eer(runs))
        for cost in costs:
            row |= measure(f"minDCF ({cost_text(vars(cost))})", [run.curve.min_dcf(cost) for run in runs], 3)
        return row

    figures = {place: cells(runs) for place, runs in placed.items()}
    columns = list(product(test_sets, next(iter(figures.values()))))
    rows = [
        [name, *(figures.get((name, test_set), {}).get(title, "") for test_set, title in columns)]
        for name in dict.fromkeys(name for name, _ in placed)
    ]
    headings = [title if len(test_sets) == 1 else f"{test_set} {title}" for test_set, title in columns]
    return TextTable(["system", *headings], rows)


def write_det_plot(experiments: Sequence[Experiment], targets: Sequence[Path]) -> None:
    """Each target's suffix says whether it gets a picture or the points."""
    from pyspk.report import plots  # Matplotlib is slow to import.

    formats = {target: target.suffix.lower().removeprefix(".") for target in targets}
    for target, kind in formats.items():
        if kind not in (known := (*plots.IMAGE_FORMATS, *_POINTS_FORMATS)):
            raise UserError(f"{target}: the suffix chooses the format, and must be one of {', '.join(known)}.")
    check_outputs(targets, [file for experiment in experiments for file in experiment.files])
    placed = _runs_by_name_and_test_set(experiments)
    several_test_sets = len({test_set for _, test_set in placed}) > 1
    curves: dict[str, ErrorCurve] = {}
    for (name, test_set), runs in placed.items():
        label = f"{name}, {test_set}" if several_test_sets else name
        curves |= {f"{label}, run {n}" if len(runs) > 1 else label: run.curve for n, run in enumerate(runs, 1)}
    for target, kind in formats.items():
        if kind in _POINTS_FORMATS:
            write_lines(target, plots.det_points(curves))
        else:
            write_bytes(target, plots.image(plots.det_curves(curves), kind))
