"""The per-speaker sums that LDA and PLDA are estimated from, gathered in one pass with bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

_BLOCK = 8192


def labelled_blocks(records: Iterable[tuple[str, Array]]) -> Iterator[tuple[tuple[str, ...], Array]]:
    """Group (label, vector) records into (labels, float64 matrix) blocks."""
    stream = iter(records)
    while block := list(islice(stream, _BLOCK)):
        labels, vectors = zip(*block, strict=True)
        if vectors[0].ndim != 1:
            raise UserError("a back end needs one vector an utterance, not matrices.")
        yield labels, np.array(vectors, np.float64)


@dataclass(frozen=True)
class SpeakerStatistics:
    """`counts` (speakers,), `means` (speakers, dim), and the scatter (dim, dim) of vectors about their own means."""

    counts: Array
    means: Array
    within_scatter: Array

    @classmethod
    def gather(cls, blocks: Iterable[tuple[tuple[str, ...], Array]]) -> Self:
        sums: dict[str, Array] = {}
        counts: dict[str, int] = {}
        origin, scatter = None, np.zeros(())
        for speakers, vectors in blocks:
            origin = vectors.mean(axis=0) if origin is None else origin  # Keeps the subtraction below accurate.
            vectors = vectors - origin
            scatter = scatter + vectors.T @ vectors
            for speaker, vector in zip(speakers, vectors, strict=True):
                sums[speaker] = sums.get(speaker, 0) + vector
                counts[speaker] = counts.get(speaker, 0) + 1
        sizes = np.array(list(counts.values()))
        if len(sizes) < 2 or sizes.max() < 2:
            raise UserError("a back end needs two speakers or more, and one with at least two utterances.")
        means = np.array(list(sums.values())) / sizes[:, None]
        return cls(sizes, means + origin, scatter - (means.T * sizes) @ means)

    @property
    def mean(self) -> Array:
        return self.counts @ self.means / self.counts.sum()
