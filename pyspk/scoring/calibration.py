"""Turning scores into log-likelihood ratios by logistic regression, with measures of each recording's quality."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from pyspk.scoring.logistic import fit_llr
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials, match_ids
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError


@dataclass(frozen=True)
class TrialSide:
    """One side of some trials: `embeddings` (n, dim) and `frames` of speech (n,). Trial i has the row `rows[i]`."""

    embeddings: Array
    frames: Array
    rows: Array


def trial_side(ids: Sequence[str], rows: Array, vectors: Vectors, frames: Mapping[str, int] | None) -> TrialSide:
    """One side of a trial list. `frames` is needed only if duration is among the measures."""
    embeddings = vectors.values[[vectors.rows[key] for key in match_ids(ids, vectors.rows, "embedding")]]
    counts = [frames[key] for key in match_ids(ids, frames, "frame count")] if frames else [1] * len(ids)
    return TrialSide(embeddings, np.array(counts), rows)


def trial_sides(
    trials: Trials, enroll: Vectors, test: Vectors, frames: Mapping[str, int] | None
) -> tuple[TrialSide, TrialSide]:
    return (
        trial_side(trials.enroll_ids, trials.enroll, enroll, frames),
        trial_side(trials.test_ids, trials.test, test, frames),
    )


@dataclass(frozen=True)
class Calibration:
    """`weights` are the offset, the score's scale, and then those of each of `measures`.

    A calibration that was fitted across conditions also has:
    score_only: the offset and scale for scores whose recordings are not at hand.
    channels: a row for each condition, of a linear classifier of unit-length embeddings; the offset is last.
    stranger_llrs: the mean and deviation of a normal fit to the highest ratios of different speakers.
    least_frames: the least speech that it decides on.
    caution: what is added to the threshold, so that few strangers pass even in the worst condition.
    """

    weights: list[float]
    measures: list[str] = field(default_factory=list)
    score_only: list[float] | None = None
    channels: list[list[float]] | None = None
    stranger_llrs: list[float] | None = None
    least_frames: int = 0
    caution: float = 0.0

    @property
    def spans_conditions(self) -> bool:
        return self.channels is not None

    def describe(self, embeddings: Array, frames: Array) -> dict[str, Array]:
        """What each measure needs to know of each recording."""
        descriptions = {}
        if "duration" in self.measures:
            descriptions["duration"] = np.log(frames)
        if "magnitude" in self.measures:
            descriptions["magnitude"] = np.log(np.linalg.norm(embeddings, axis=1))
        if self.channels:
            classifier = np.array(self.channels, np.float32)
            logits = unit_length(embeddings) @ classifier[:, :-1].T + classifier[:, -1]
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            descriptions["channel"] = odds / odds.sum(axis=1, keepdims=True)
        return descriptions

    def _columns(self, enroll: dict[str, Array], test: dict[str, Array]) -> Iterator[Array]:
        for measure in self.measures:
            first, second = enroll[measure], test[measure]
            if measure == "channel":
                # Recordings in like conditions are alike for that reason alone. Each pair of those has a weight.
                for one, other in combinations_with_replacement(range(first.shape[-1]), 2):
                    yield first[..., one] * second[..., other] + first[..., other] * second[..., one]
            else:
                yield np.minimum(first, second)
                yield np.maximum(first, second)

    def _inputs(self, scores: Array, sides: tuple[TrialSide, TrialSide] | None) -> Array:
        """(trials, weights - 1)"""
        if not self.measures:
            return scores[:, None]
        if sides is None:
            raise UserError(f"this calibration needs the {self.measures[0]} of each utterance, which scores lack.")
        enroll, test = (
            {name: values[side.rows] for name, values in self.describe(side.embeddings, side.frames).items()}
            for side in sides
        )
        return np.column_stack([scores, *self._columns(enroll, test)])

    def apply(self, scores: Array, sides: tuple[TrialSide, TrialSide] | None = None) -> Array:
        if sides is None and self.score_only:
            return self.score_only[0] + self.score_only[1] * scores
        return self.weights[0] + self._inputs(scores, sides) @ np.array(self.weights[1:])

    def apply_described(self, scores: Array, enroll: dict[str, Array], test: dict[str, Array]) -> Array:
        """For recordings that `describe` has seen before. The two sides broadcast together."""
        terms = zip(self.weights[1:], [scores, *self._columns(enroll, test)], strict=True)
        return self.weights[0] + np.sum([weight * column for weight, column in terms], axis=0)

    @classmethod
    def fit(
        cls,
        scores: Array,
        is_target: Array,
        measures: Collection[str] = (),
        sides: tuple[TrialSide, TrialSide] | None = None,
        channels: Array | None = None,
    ) -> Self:
        """Both classes weigh the same, whatever their counts."""
        unfitted = cls([], sorted(measures), channels=None if channels is None else channels.round(6).tolist())
        weights = fit_llr(unfitted._inputs(scores, sides), is_target)
        if weights[1] <= 0:
            raise UserError("target trials do not score above nontarget trials, so the scores cannot be calibrated.")
        score_only = fit_llr(scores[:, None], is_target).tolist() if measures else None
        return dataclasses.replace(unfitted, weights=weights.tolist(), score_only=score_only)
