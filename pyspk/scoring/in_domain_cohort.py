"""S-norm of cosines against unlabelled recordings of the user's own domain."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pyspk.scoring.packing import as_stored, pack, unpack
from pyspk.util.arrays import Array, unit_length

# The nearest of the cohort may be the speaker's own recordings, so they do not count.
_NEAREST_SHARE = 0.04


def _deviations(cosines: Array) -> Array:
    """(n, cohort) -> (n,). The cohort is centred, so its cosines have a mean near 0."""
    kept = len(cosines.T) - max(round(_NEAREST_SHARE * len(cosines.T)), 1)
    return np.sqrt(np.mean(np.partition(cosines, kept - 1, axis=1)[:, :kept] ** 2, axis=1))


@dataclass(frozen=True)
class InDomainCohort:
    """`members` (n, dim) are embeddings less the domain's `mean` (dim,), at length 1.

    `least_deviation` keeps a recording that is far from all of them from getting high scores for that reason alone.
    """

    mean: Array
    members: Array
    least_deviation: float

    @classmethod
    def of(cls, embeddings: Array) -> Self:
        mean = embeddings.mean(axis=0, dtype=np.float64).astype(np.float32)
        members = as_stored(unit_length(embeddings - mean))
        return cls(mean, members, float(np.quantile(_deviations(members @ members.T), 0.25)))

    def prepare(self, embeddings: Array) -> Array:
        """(n, dim) -> (n, dim + 1): centred and at length 1, followed by the deviation of its cohort cosines."""
        units = unit_length(embeddings - self.mean)
        return np.column_stack([units, np.maximum(_deviations(units @ self.members.T), self.least_deviation)])

    @staticmethod
    def scores(first: Array, second: Array) -> Array:
        """Of prepared rows, which broadcast together. Impostors have a mean of about 0 and a deviation of about 1."""
        return np.vecdot(first[..., :-1], second[..., :-1]) * (1 / first[..., -1] + 1 / second[..., -1]) / 2

    def as_json(self) -> dict[str, Any]:
        return {"least_deviation": self.least_deviation, "members": pack(self.members), "mean": self.mean.tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(np.array(stored["mean"], np.float32), unpack(stored["members"]), float(stored["least_deviation"]))
