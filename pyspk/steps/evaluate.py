"""Evaluating and fusing score files."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyspk.evaluation.breakdown import ConditionTable, Side, path_and_edges
from pyspk.evaluation.figures import Evaluation, Figures
from pyspk.jobs.outputs import check_outputs
from pyspk.kaldi.text_tables import read_table
from pyspk.scoring import fusion
from pyspk.scoring.choice import SystemChoice
from pyspk.trials.lists import read_scores, read_trials
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)


def evaluate_scores(
    evaluation: Evaluation, scores_file: str | Path, model: Path | None, are_llrs: bool, by: Sequence[str], side: Side
) -> Figures:
    """Scores count as log-likelihood ratios only after the calibration of `model`, or if `are_llrs` says so."""
    scores = read_scores(scores_file, evaluation.trials)
    llrs = scores if are_llrs else None
    if model is not None:
        if (calibration := SystemChoice.read(model).calibration) is None:
            raise UserError(f"{model} has no calibration. Run pyspk calibrate.")
        llrs = calibration.apply(scores)
    figures = evaluation.figures(scores, llrs)
    for argument in by:
        path, edges = path_and_edges(argument)
        table, beside = ConditionTable.read(path, edges), path.parent / "utt2spk"
        utt2spk = evaluation.utt2spk
        if table.is_of_speakers and beside.is_file():
            utt2spk = {**read_table(beside, (2,)), **utt2spk}
        conditions = table.split(evaluation.trials, utt2spk, side)
        figures.setdefault("conditions", []).extend(evaluation.by_condition(table.name, conditions, scores, llrs))
    return figures


def fuse_scores(
    train_trials: Path,
    train_scores: Sequence[Path],
    trials: Path,
    scores: Sequence[Path],
    target: str | Path,
    label_column: str | None,
) -> None:
    """`train_scores` and `scores` each have a file for every system, in the same order."""
    if len(train_scores) != len(scores):
        raise UserError(
            f"there are {len(train_scores)} --train-scores, but {len(scores)} score files between TRIALS and OUT. "
            "Give each system's scores on both lists, in the same order."
        )
    check_outputs([Path(target)], [train_trials, *train_scores, trials, *scores])
    training, tested = read_trials(train_trials, label_column), read_trials(trials, label_column)
    is_target = training.labels(train_trials)
    fusion.check_unseen(tested, training)
    on_training = np.column_stack([read_scores(path, training) for path in train_scores])
    on_tested = np.column_stack([read_scores(path, tested) for path in scores])
    llrs, (offset, *weights) = fusion.fuse(on_training, is_target, on_tested)
    tested.write(target, llrs)
    terms = " ".join(f"{weight:+.4g} x {path}" for weight, path in zip(weights, scores, strict=True))
    log.info("Wrote the log-likelihood ratios %.4g %s. Evaluate them with pyspk eval --llr.", offset, terms)
