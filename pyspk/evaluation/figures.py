"""The figures of a system on a labelled trial list: overall, by condition, and against another system."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from pyspk.evaluation.bootstrap import (
    Speakers,
    central_range,
    count_target_speakers,
    eer_interval,
    interval,
    resampled_curves,
    trial_speakers,
)
from pyspk.evaluation.metrics import FALSE_ACCEPT_RATES, Cost, ErrorCurve, evaluate
from pyspk.kaldi.text_tables import read_table
from pyspk.trials.lists import Trials, read_trials
from pyspk.util.arrays import Array

Figures = dict[str, Any]


@dataclass(frozen=True)
class Measures:
    """What to measure besides the standard figures. `replicates` is None for the default number, 0 for no interval."""

    costs: Sequence[Cost] = ()
    false_accept_rates: Sequence[float] = FALSE_ACCEPT_RATES
    replicates: int | None = None


@dataclass(frozen=True)
class Evaluation:
    """A labelled trial list with its speakers. Scores and log-likelihood ratios are (trials,), in its order."""

    trials: Trials
    is_target: Array
    speakers: Speakers
    utt2spk: Mapping[str, str]
    measures: Measures

    @classmethod
    def of(
        cls,
        trials: Trials,
        source: object,
        utt2spk: Mapping[str, str] | None = None,
        measures: Measures | None = None,
    ) -> Self:
        """`source` names the trials in messages."""
        is_target = trials.labels(source)
        return cls(trials, is_target, trial_speakers(trials, utt2spk), utt2spk or {}, measures or Measures())

    @classmethod
    def read(
        cls,
        source: str | Path,
        label_column: str | None = None,
        utt2spk: Mapping[str, str] | None = None,
        measures: Measures | None = None,
    ) -> Self:
        """Without `utt2spk`, the one beside the trial list serves, if there is one."""
        if utt2spk is None and isinstance(source, Path) and (beside := source.parent / "utt2spk").is_file():
            utt2spk = read_table(beside, (2,))
        return cls.of(read_trials(source, label_column), source, utt2spk, measures)

    def figures(self, scores: Array, llrs: Array | None = None, rows: Array | slice = slice(None)) -> Figures:
        """Of the trials `rows`. If they are all of one class, there are only counts, and "eer" is None."""
        scores, is_target, measures = scores[rows], self.is_target[rows], self.measures
        if is_target.all() or not is_target.any():
            return {"eer": None, "trials": len(scores), "targets": int(is_target.sum())}
        llrs = None if llrs is None else llrs[rows]
        figures = evaluate(scores, is_target, llrs, measures.false_accept_rates, measures.costs)
        if measures.replicates != 0:
            speakers = self.speakers[0][rows], self.speakers[1][rows]
            figures["eer_interval"] = eer_interval(scores, is_target, speakers, measures.replicates)
        return figures

    def by_condition(
        self, table: str, conditions: Mapping[str, Array], scores: Array, llrs: Array | None = None
    ) -> list[Figures]:
        """`conditions` has the numbers of the trials in each."""
        return [
            {"table": table, "condition": name, **self.figures(scores, llrs, rows)} for name, rows in conditions.items()
        ]

    def compare(self, scores_a: Array, scores_b: Array, cost: Cost) -> Figures:
        """A's figures minus B's. The bootstrap is paired: both are measured on the same resampled speakers."""

        def errors(curve: ErrorCurve) -> tuple[float, float]:
            return 100 * curve.equal_error()[0], curve.min_dcf(cost)

        def resampled(scores: Array) -> Array:
            curves = resampled_curves(scores, self.is_target, self.speakers, self.measures.replicates)
            return np.array([errors(curve) for curve in curves]).reshape(-1, 2).T

        eer_a, dcf_a = errors(ErrorCurve.of(scores_a, self.is_target))
        eer_b, dcf_b = errors(ErrorCurve.of(scores_b, self.is_target))
        eers_a, dcfs_a = resampled(scores_a)
        eers_b, dcfs_b = resampled(scores_b)
        return {
            "difference": eer_a - eer_b,
            "interval": self._paired_interval(eers_a, eers_b),
            "eer_a": eer_a,
            "eer_b": eer_b,
            "min_dcf_difference": dcf_a - dcf_b,
            "min_dcf_interval": self._paired_interval(dcfs_a, dcfs_b),
            "min_dcf_a": dcf_a,
            "min_dcf_b": dcf_b,
            "cost": dataclasses.asdict(cost),
            "trials": len(self.trials),
            "targets": int(self.is_target.sum()),
        }

    def _paired_interval(self, first: Array, second: Array) -> list[float] | None:
        """Two systems that vary but always agree do have an interval: 0 to 0."""
        speaker_count = count_target_speakers(self.is_target, self.speakers)
        if interval(first, speaker_count) is None and interval(second, speaker_count) is None:
            return None
        return central_range(first - second, speaker_count)
