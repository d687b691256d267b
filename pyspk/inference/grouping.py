"""Sorting recordings by voice: average-linkage clustering, cut where the silhouette is best."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyspk.inference.similarity import connected_groups, group_means, nearest_other, own_similarity
from pyspk.util.arrays import Array

_CUTS = 50
_SILHOUETTE_SAMPLE = 1000
# A recording alone in its group counts as this silhouette, plus this over the root of the number of recordings.
# Impostors who are merely each other's nearest score less than that, so they stay apart.
_ALONE_SILHOUETTE, _ALONE_SILHOUETTE_OF_FEW = 0.1, 0.5
# A silhouette cannot compare one group with several. Without a calibration, recordings are one voice if even their two
# most distant parts have this cosine. Where thirty or more exceed the second value, all embeddings share an offset.
_ONE_VOICE_COSINE, _OFFSET_COSINE, _LEAST_FOR_OFFSET = 0.5, 0.85, 30
_VERIFIED_PAIRS = 25

# Whether a calibrated model takes the recordings in two rows for one speaker.
Verifier = Callable[[int, int], bool]


@dataclass(frozen=True)
class Dendrogram:
    """Merge i joins the clusters of the rows `first[i]` and `second[i]`, whose mean cosine is `cosines[i]`."""

    first: Array
    second: Array
    cosines: Array

    @classmethod
    def by_average_linkage(cls, units: Array) -> Self:
        """Clusters that are each other's nearest merge in rounds. That is exact, and needs no matrix of all pairs."""
        means, members, groups, sizes = np.unique(
            units, return_index=True, return_inverse=True, return_counts=True, axis=0
        )
        copies = np.flatnonzero(members[groups] != np.arange(len(units)))
        merges = [(members[groups[copies]], copies, np.ones(len(copies)))]
        nearest, cosines = np.zeros(len(means), int), np.zeros(len(means))
        is_stale = np.ones(len(means), bool)
        while len(means) > 1:
            rows, stale = np.arange(len(means)), np.flatnonzero(is_stale)
            nearest[stale], cosines[stale] = nearest_other(means[stale], means, stale)
            kept = np.flatnonzero((nearest[nearest] == rows) & (rows < nearest))
            if not len(kept):  # Rounding can leave near ties in a circle.
                kept = np.array([cosines.argmax()])
            gone = nearest[kept]
            merges.append((members[kept], members[gone], cosines[kept]))
            sizes[kept] += sizes[gone]
            means[kept] += (sizes[gone] / sizes[kept])[:, None] * (means[gone] - means[kept])
            # A merged cluster is no nearer than its nearer part, so other clusters keep their neighbours.
            has_merged, stays = np.isin(rows, [kept, gone]), ~np.isin(rows, gone)
            is_stale = (has_merged | has_merged[nearest])[stays]
            nearest = (np.cumsum(stays) - 1)[nearest[stays]]
            means, members, sizes, cosines = means[stays], members[stays], sizes[stays], cosines[stays]
        return cls(*map(np.concatenate, zip(*merges, strict=True)))

    def cut(self, cosine: float) -> Array:
        """Labels (n,), after the merges of at least this cosine."""
        made = self.cosines >= cosine
        return connected_groups(len(self.cosines) + 1, self.first[made], self.second[made])


@dataclass(frozen=True)
class Grouping:
    """`labels` (n,) number the voices. A `silhouette` near 0 says that they overlap; one voice has none."""

    labels: Array
    silhouette: float | None


def _silhouette(units: Array, labels: Array, sample: Array) -> float:
    means, sizes = group_means(units, labels)
    tested, own = units[sample], labels[sample]
    within = 1 - own_similarity(tested, means[own], sizes[own])
    between = 1 - nearest_other(tested, means, own)[1]
    values = (between - within) / np.maximum(np.maximum(within, between), 1e-6)
    alone = _ALONE_SILHOUETTE + _ALONE_SILHOUETTE_OF_FEW / np.sqrt(len(units))
    return float(np.where(sizes[own] > 1, values, alone).mean())


def _is_one_voice(tree: Dendrogram, accepts: Verifier | None) -> bool:
    """Whether the last merge, too, joins one speaker's recordings."""
    lowest, count = tree.cosines.min(initial=1), len(tree.cosines) + 1
    if lowest >= 1:
        return True
    if accepts is None:
        return lowest >= _ONE_VOICE_COSINE and not (lowest > _OFFSET_COSINE and count >= _LEAST_FOR_OFFSET)
    labels, rng = tree.cut(np.nextafter(lowest, 1)), np.random.default_rng(0)
    first, second = (rng.choice(np.flatnonzero(part), _VERIFIED_PAIRS) for part in (labels == 0, labels != 0))
    return sum(map(accepts, first, second)) > _VERIFIED_PAIRS / 2


def group_by_voice(units: Array, accepts: Verifier | None = None) -> Grouping:
    """`units` (n, dim) are embeddings of unit length."""
    tree = Dendrogram.by_average_linkage(units)
    if _is_one_voice(tree, accepts):
        return Grouping(np.zeros(len(units), int), None)
    sample = np.random.default_rng(0).permutation(len(units))[:_SILHOUETTE_SAMPLE]
    cuts = np.linspace(tree.cosines.min(), 1, _CUTS + 1)[1:]
    # Cuts with no merge between them are the same.
    cuts = cuts[np.unique(np.searchsorted(np.sort(tree.cosines), cuts), return_index=True)[1]]
    silhouettes = [_silhouette(units, tree.cut(cosine), sample) for cosine in cuts]
    best = int(np.argmax(silhouettes))
    return Grouping(tree.cut(cuts[best]), silhouettes[best])
