"""What the recordings behind a calibration were like. All vectors here have passed the back end, and have length 1."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pyspk.scoring.packing import as_stored, pack, unpack
from pyspk.util.arrays import Array

_MOST_AXES = 96
_FEWEST_PAIRS = 20

# The mean and deviation of impostors' cosines, by how many sides of a trial are narrowband: 0, 1 and 2.
ImpostorCosines = list[list[float] | None]


@dataclass(frozen=True)
class Domain:
    """`axes` (n, dim) are the principal axes of the recordings, and hold no single voice.

    They are scaled so that a new speaker of the same domain has a familiarity of about 1.
    """

    axes: Array
    impostors: ImpostorCosines

    @classmethod
    def fit(cls, units: Array, speaker: Array, narrowband: Array, is_original: Array) -> Self:
        """From `units` (n, dim) and three labels (n,). Degraded copies show impostors' cosines, but add no axes."""
        cosines, is_impostor = units @ units.T, speaker[:, None] != speaker
        narrow_sides = narrowband[:, None].astype(int) + narrowband
        by_band = [cosines[is_impostor & (narrow_sides == count)] for count in range(3)]
        impostors = [[float(own.mean()), float(own.std())] if len(own) >= _FEWEST_PAIRS else None for own in by_band]

        originals = np.ix_(is_original, is_original)
        usual = np.median(np.sqrt(np.mean(cosines[originals] ** 2, axis=1, where=is_impostor[originals])))
        _, lengths, directions = np.linalg.svd(units[is_original], full_matrices=False)
        axes = (lengths[:, None] * directions)[:_MOST_AXES] / (np.sqrt(is_original.sum()) * usual)
        return cls(as_stored(axes), impostors)

    def familiarity(self, units: Array) -> Array:
        """(n, dim) -> (n,): the root mean square cosine with the domain's recordings, over its usual value."""
        return np.linalg.norm(units @ self.axes.T, axis=1)

    def as_json(self) -> dict[str, Any]:
        return {"impostors": self.impostors, "axes": pack(self.axes)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(unpack(stored["axes"]), stored["impostors"])
