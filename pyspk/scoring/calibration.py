"""Turning scores into log-likelihood ratios by logistic regression."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pyspk.scoring.logistic import fit_llr
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

QUALITY_MEASURES = ("duration", "magnitude")
Qualities = dict[str, tuple[Array, Array]]


def _inputs(scores: Array, qualities: Qualities, measures: list[str]) -> Array:
    """(trials, 2 + 2 * measures). Each measure enters as the logs of its smaller and its larger side."""
    columns = [np.ones(len(scores)), scores]
    for measure in measures:
        columns += [np.log(np.minimum(*qualities[measure])), np.log(np.maximum(*qualities[measure]))]
    return np.column_stack(columns)


@dataclass(frozen=True)
class Calibration:
    """`weights` are the offset, the score's scale, then two for each of `measures`."""

    weights: list[float]
    measures: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, scores: Array, is_target: Array, qualities: Qualities | None = None) -> Self:
        """Both classes weigh the same, whatever their counts."""
        measures = sorted(qualities or {})
        weights = fit_llr(_inputs(scores, qualities or {}, measures)[:, 1:], is_target)
        if weights[1] <= 0:
            raise UserError("target trials do not score above nontarget trials, so the scores cannot be calibrated.")
        return cls(weights.tolist(), measures)

    def apply(self, scores: Array, qualities: Qualities | None = None) -> Array:
        if missing := set(self.measures) - set(qualities or {}):
            raise UserError(f"this calibration needs the {min(missing)} of each utterance, which scores alone lack.")
        return _inputs(scores, qualities or {}, self.measures) @ np.array(self.weights)
