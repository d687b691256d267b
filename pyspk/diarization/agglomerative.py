"""Agglomerative hierarchical clustering (AHC)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from pyspk.diarization.counts import SpeakerCount
from pyspk.util.arrays import Array

_NO_MERGES = np.zeros((0, 4))


@dataclass(frozen=True)
class Tree:
    """The pairs of clusters that are merged (points - 1, 2), in order, and the similarity of each pair.

    Merge number i makes the cluster `points + i`.
    """

    merges: Array
    similarities: Array

    @classmethod
    def by_average(cls, similarities: Array) -> Self:
        """Average linkage on (n, n), as Kaldi's agglomerative-cluster does it."""
        pairs = squareform(similarities, checks=False).astype(np.float64)
        top = pairs.max(initial=0)
        merges = linkage(np.subtract(top, pairs, out=pairs), "average") if len(pairs) else _NO_MERGES
        return cls(merges[:, :2].astype(int), top - merges[:, 2])

    @classmethod
    def by_ward(cls, vectors: Array) -> Self:
        """Ward's linkage on (n, dim). It gives compact clusters of similar size."""
        merges = linkage(vectors, "ward") if len(vectors) > 1 else _NO_MERGES
        return cls(merges[:, :2].astype(int), -merges[:, 2])

    @property
    def points(self) -> int:
        return len(self.merges) + 1

    def count_at(self, threshold: float) -> int:
        """The clusters that are left once all pairs with at least this similarity are merged."""
        return self.points - int(np.count_nonzero(self.similarities >= threshold))

    def cut(self, count: int) -> Array:
        """Labels (points,) from 0, for `count` clusters or, with fewer points, one each."""
        root = np.arange(2 * self.points)
        for step in reversed(range(self.points - count)):
            root[self.merges[step]] = root[self.points + step]
        return np.unique(root[: self.points], return_inverse=True)[1]

    def speakers(self, threshold: float, count: SpeakerCount, weights: Array, least_weight: float) -> Array:
        """Labels (points,) for the cut at `threshold` or, if `count` forbids that, the nearest cut that it allows.

        Stray points split off first. A cluster whose `weights` sum to under `least_weight` gets the label -1.
        """

        def without_strays(clusters: int) -> Array:
            labels = self.cut(clusters)
            sums = np.bincount(labels, weights)
            is_large = sums >= min(least_weight, sums.max())
            return np.where(is_large, np.cumsum(is_large) - 1, -1)[labels]

        start = self.count_at(threshold)
        labels = without_strays(start)
        if count.allows(found := labels.max() + 1):
            return labels
        wanted = count.nearest(found)
        cuts = map(without_strays, range(start, self.points + 1) if wanted > found else range(start, 0, -1))
        return next((labels for labels in cuts if labels.max() + 1 == wanted), self.cut(wanted))
