"""The step that fuses score files, and quality measures, into log-likelihood ratios."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pyspk.evaluation.condition_files import parse_numbers, read_conditions
from pyspk.jobs.outputs import check_outputs
from pyspk.scoring import fusion
from pyspk.scoring.quality import MEASURES, fusion_inputs, read_measure
from pyspk.trials.lists import Trials, match_ids, read_scores, read_trials
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
# Each input of the fusion by its name: its values on the training trials and on the tested ones.
Inputs = dict[str, tuple[Array, Array]]


def _lower_and_higher(name: str, on_training: Array, on_tested: Array) -> Inputs:
    return {f"{rank} {name}": (on_training[:, n], on_tested[:, n]) for n, rank in enumerate(("lower", "higher"))}


def _measure_in_score_files(
    measure: str, files: Iterable[tuple[Path, Path]], training: Trials, tested: Trials
) -> Inputs:
    """From each system whose score files have the measure."""
    inputs: Inputs = {}
    for train_path, path in files:
        on_training, on_tested = read_measure(measure, train_path, training), read_measure(measure, path, tested)
        if on_training is not None and on_tested is not None:
            inputs |= _lower_and_higher(f"{measure} in {path}", on_training, on_tested)
        elif on_training is not None or on_tested is not None:
            raise UserError(
                f"only one of {train_path} and {path} has the {measure}. Score both with the same --quality."
            )
    if not inputs:
        raise UserError(f"no score file has the {measure}. Write them with pyspk score --quality {measure}.")
    return inputs


def _merged_tables(paths: Sequence[Path]) -> dict[str, dict[str, float]]:
    """Tables of one name, such as dev/utt2snr and eval/utt2snr, are one measure."""
    tables: dict[str, dict[str, float]] = {}
    for path in paths:
        if not path.is_file():
            raise UserError(f"--quality takes {', '.join(MEASURES)} or a table such as utt2snr, not '{path}'.")
        merged = tables.setdefault(path.name, {})
        for key, value in parse_numbers(read_conditions(path))[0].items():
            if np.isfinite(value) and merged.setdefault(key, value) != value:
                raise UserError(f"{path}: '{key}' has another value in an earlier {path.name}.")
    return tables


def _measure_in_table(name: str, table: Mapping[str, float], trials: Trials) -> Array:
    def values(ids: Sequence[str]) -> Array:
        return np.array([table[key] for key in match_ids(ids, table, f"finite number in {name}")])

    return fusion_inputs([values(trials.enroll_ids)[trials.enroll], values(trials.test_ids)[trials.test]])


def fuse_scores(
    train_trials: Path,
    train_scores: Sequence[Path],
    trials: Path,
    scores: Sequence[Path],
    target: str | Path,
    quality: Sequence[str],
    label_column: str | None,
) -> None:
    """`train_scores` and `scores` each have a file for every system, in the same order.

    `quality` names measures whose columns the score files have, and tables with a number for each id.
    """
    if len(train_scores) != len(scores):
        raise UserError(
            f"there are {len(train_scores)} --train-scores, but {len(scores)} score files between TRIALS and OUT. "
            "Give each system's scores on both lists, in the same order."
        )
    if len(set(scores)) < len(scores):
        raise UserError("a score file is given twice.")
    check_outputs([Path(target)], [train_trials, *train_scores, trials, *scores, *map(Path, quality)])
    training, tested = read_trials(train_trials, label_column), read_trials(trials, label_column)
    is_target = training.labels(train_trials)
    fusion.check_unseen(tested, training)
    inputs = {
        str(path): (read_scores(train_path, training), read_scores(path, tested))
        for train_path, path in zip(train_scores, scores, strict=True)
    }
    for measure in dict.fromkeys(name for name in quality if name in MEASURES):
        inputs |= _measure_in_score_files(measure, zip(train_scores, scores, strict=True), training, tested)
    for name, values in _merged_tables([Path(name) for name in quality if name not in MEASURES]).items():
        inputs |= _lower_and_higher(name, *(_measure_in_table(name, values, listed) for listed in (training, tested)))
    on_training, on_tested = (np.column_stack(columns) for columns in zip(*inputs.values(), strict=True))
    llrs, (offset, *weights) = fusion.fuse(on_training, is_target, on_tested)
    tested.write(target, llrs)
    terms = " ".join(f"{weight:+.4g} x {name}" for weight, name in zip(weights, inputs, strict=True))
    log.info("Wrote the log-likelihood ratios %.4g %s. Evaluate them with pyspk eval --llr.", offset, terms)
