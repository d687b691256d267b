"""The step that evaluates a score file."""

from collections.abc import Sequence
from pathlib import Path

from pyspk.evaluation.breakdown import ConditionTable, Side, path_and_edges
from pyspk.evaluation.figures import Evaluation, Figures
from pyspk.kaldi.text_tables import read_table
from pyspk.steps.score import calibration_of
from pyspk.trials.lists import read_scores


def evaluate_scores(
    evaluation: Evaluation, scores_file: str | Path, model: Path | None, are_llrs: bool, by: Sequence[str], side: Side
) -> Figures:
    """Scores count as log-likelihood ratios only after the calibration of `model`, or if `are_llrs` says so."""
    scores = read_scores(scores_file, evaluation.trials)
    llrs = scores if are_llrs else None
    if model is not None:
        llrs = calibration_of(model).apply(scores)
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
