"""What a segmenter says about windows that are near in time."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from pyspk.diarization.windows import PERIOD_SECONDS, UNKNOWN_SPEAKER, Windows
from pyspk.util.arrays import Array

_NEIGHBOUR_SECONDS = 3.0
# Windows that share less than this only touch.
_TOUCHING_SECONDS = 0.1


@dataclass(frozen=True)
class Neighbours:
    """The pairs of `windows` that are near in time. Each other field is (pairs,); a negative gap is an overlap."""

    windows: Windows
    first: Array
    second: Array
    gaps: Array

    @classmethod
    def of(cls, windows: Windows) -> Self:
        starts, ends = windows.times.T
        later = np.searchsorted(starts, ends + _NEIGHBOUR_SECONDS) - np.arange(len(windows)) - 1
        first = np.repeat(np.arange(len(windows)), later)
        second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
        return cls(windows, first, second, starts[second] - np.minimum(ends[first], ends[second]))

    def _agree(self, values: Array) -> Array:
        return values[self.first] == values[self.second]

    @property
    def are_apart(self) -> Array:
        return ~self._agree(self.windows.local_speakers)

    @property
    def are_simultaneous(self) -> Array:
        return self.are_apart & (self.gaps < -_TOUCHING_SECONDS)

    @property
    def closeness(self) -> Array:
        """From 1 for adjacent windows to 0 for the furthest."""
        return 1 - np.maximum(self.gaps, 0) / _NEIGHBOUR_SECONDS

    @property
    def _are_solo(self) -> Array:
        return ~self.windows.is_overlapped[self.first] & ~self.windows.is_overlapped[self.second]

    @property
    def _have_local_speakers(self) -> Array:
        return self.windows.local_speakers[self.first] != UNKNOWN_SPEAKER

    @property
    def are_alike(self) -> Array:
        """Which probably have one speaker, and share no audio. Without local speakers: the next in the stretch."""
        follows = self._agree(self.windows.stretches) & (self.gaps < PERIOD_SECONDS)
        alike = np.where(self._have_local_speakers, ~self.are_apart, follows)
        return alike & self._are_solo & (self.gaps > -_TOUCHING_SECONDS)

    @property
    def are_unlike(self) -> Array:
        """Which may well have two speakers. Without local speakers: those with a pause between them."""
        return (
            np.where(self._have_local_speakers, self.are_apart, ~self._agree(self.windows.stretches)) & self._are_solo
        )

    def matrix(self, values: Array) -> sparse.csr_array:
        """Symmetric (windows, windows), with the `values` of the pairs."""
        upper = sparse.csr_array((values, (self.first, self.second)), shape=(len(self.windows),) * 2)
        return upper + upper.T
