"""Turning scores into log-likelihood ratios by logistic regression, with measures of each recording's quality."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np

from pyspk.scoring.domain import Domain
from pyspk.scoring.in_domain_cohort import InDomainCohort
from pyspk.scoring.logistic import fit_llr
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials, match_ids
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError

_BLOCK_TRIALS = 8192
# By measure, a row for each recording.
Description = dict[str, Array]


@dataclass(frozen=True)
class TrialSide:
    """One side of some trials: `embeddings` (n, dim) and `frames` of speech (n,). Trial i has the row `rows[i]`."""

    embeddings: Array
    frames: Array
    rows: Array


TrialSides = tuple[TrialSide, TrialSide]


def trial_side(ids: Sequence[str], rows: Array, vectors: Vectors, frames: Mapping[str, int] | None) -> TrialSide:
    """One side of a trial list. `frames` is needed only if duration is among the measures."""
    embeddings = vectors.values[[vectors.rows[key] for key in match_ids(ids, vectors.rows, "embedding")]]
    counts = [frames[key] for key in match_ids(ids, frames, "frame count")] if frames else [1] * len(ids)
    return TrialSide(embeddings, np.array(counts), rows)


def trial_sides(trials: Trials, enroll: Vectors, test: Vectors, frames: Mapping[str, int] | None) -> TrialSides:
    return (
        trial_side(trials.enroll_ids, trials.enroll, enroll, frames),
        trial_side(trials.test_ids, trials.test, test, frames),
    )


@dataclass(frozen=True)
class Calibration:
    """`weights` are the offset, the score's scale, and then those of each of `measures`.

    ranges: the lowest and highest value of a measure in the fit. Recordings beyond them count as being at the edge.
    score_only: the offset and scale for scores whose recordings are not at hand.
    channels: a row for each condition, of a linear classifier of unit-length embeddings; the offset is last.
    cohort: if there is one, its normalised cosine takes the place of the model's score.
    impostor_llrs: the mean and deviation of a normal fit to the highest ratios of impostors.
    least_frames: the least speech that it decides on.
    margin: what is added to the threshold, so that few impostors pass even in the worst condition.
    """

    weights: list[float]
    measures: list[str] = field(default_factory=list)
    ranges: dict[str, list[float]] = field(default_factory=dict)
    score_only: list[float] | None = None
    channels: list[list[float]] | None = None
    cohort: InDomainCohort | None = None
    domain: Domain | None = None
    impostor_llrs: list[float] | None = None
    least_frames: int = 0
    margin: float = 0.0

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            "cohort": self.cohort and self.cohort.as_json(),
            "domain": self.domain and self.domain.as_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        cohort = InDomainCohort.from_json(stored["cohort"]) if stored.get("cohort") else None
        domain = Domain.from_json(stored["domain"]) if stored.get("domain") else None
        return dataclasses.replace(cls(**stored), cohort=cohort, domain=domain)

    def channel_posteriors(self, embeddings: Array) -> Array:
        """(n, dim) -> (n, conditions)"""
        classifier = np.array(self.channels, np.float32)
        logits = unit_length(embeddings) @ classifier[:, :-1].T + classifier[:, -1]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def describe(self, embeddings: Array, frames: Array) -> Description:
        """What the ratio needs to know of each recording."""
        described = {}
        if "duration" in self.measures:
            described["duration"] = np.log(frames)
        if "magnitude" in self.measures:
            described["magnitude"] = np.log(np.linalg.norm(embeddings, axis=1))
        for measure, (lowest, highest) in self.ranges.items():
            described[measure] = np.clip(described[measure], lowest, highest)
        if self.channels:
            described["channel"] = self.channel_posteriors(embeddings)
        if self.cohort:
            described["cohort"] = self.cohort.prepare(embeddings)
        return described

    def _inputs(self, scores: Array, enroll: Description, test: Description) -> Iterator[Array]:
        """One for each weight after the offset."""
        yield self.cohort.scores(enroll["cohort"], test["cohort"]) if self.cohort else scores
        for measure in self.measures:
            first, second = enroll[measure], test[measure]
            if measure == "channel":
                # A shared condition raises impostors' scores, so each pair of conditions has a weight.
                for one, other in combinations_with_replacement(range(first.shape[-1]), 2):
                    yield first[..., one] * second[..., other] + first[..., other] * second[..., one]
            else:
                yield np.minimum(first, second)
                yield np.maximum(first, second)

    def _input_blocks(self, scores: Array, sides: TrialSides | None) -> Iterator[Array]:
        """(trials, weights - 1) for consecutive blocks of trials."""
        if sides is None:
            if self.measures:
                raise UserError(f"this calibration needs the {self.measures[0]} of each utterance, which scores lack.")
            yield scores[:, None]
            return
        described = [self.describe(side.embeddings, side.frames) for side in sides]
        for start in range(0, len(scores), _BLOCK_TRIALS):
            block = slice(start, start + _BLOCK_TRIALS)
            enroll, test = (
                {name: values[side.rows[block]] for name, values in own.items()}
                for side, own in zip(sides, described, strict=True)
            )
            yield np.column_stack(list(self._inputs(scores[block], enroll, test)))

    def apply(self, scores: Array, sides: TrialSides | None = None) -> Array:
        if sides is None and self.score_only:
            return self.score_only[0] + self.score_only[1] * scores
        scales = np.array(self.weights[1:])
        return self.weights[0] + np.concatenate([inputs @ scales for inputs in self._input_blocks(scores, sides)])

    def apply_described(self, scores: Array, enroll: Description, test: Description) -> Array:
        """For recordings that `describe` has seen before. The two sides broadcast together."""
        terms = zip(self.weights[1:], self._inputs(scores, enroll, test), strict=True)
        return self.weights[0] + np.array([weight * column for weight, column in terms], np.float64).sum(axis=0)

    @classmethod
    def fit(
        cls,
        scores: Array,
        is_target: Array,
        measures: Collection[str] = (),
        sides: TrialSides | None = None,
        channels: Array | None = None,
    ) -> Self:
        """Both classes weigh the same, whatever their counts."""
        unfitted = cls([], sorted(measures), channels=None if channels is None else channels.round(6).tolist())
        weights = fit_llr(np.concatenate(list(unfitted._input_blocks(scores, sides))), is_target)
        if weights[1] <= 0:
            raise UserError("target trials do not score above nontarget trials, so the scores cannot be calibrated.")
        described = [unfitted.describe(side.embeddings, side.frames) for side in sides or ()]
        values = {name: np.concatenate([own[name] for own in described]) for name in set(measures) - {"channel"}}
        ranges = {name: [float(values[name].min()), float(values[name].max())] for name in sorted(values)}
        score_only = fit_llr(scores[:, None], is_target).tolist() if measures else None
        return dataclasses.replace(unfitted, weights=weights.tolist(), ranges=ranges, score_only=score_only)
