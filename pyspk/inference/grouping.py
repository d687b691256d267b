"""Sorting recordings by voice: average-linkage clustering, cut where the silhouette is best."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pyspk.inference.similarity import connected_groups, group_means, nearest_other, own_similarity
from pyspk.util.arrays import Array

# The cosines at which clusters merge. Each distance from 1 is 3% more than the last, whatever a model's scale.
_LEVELS = 1 - np.geomspace(0.001, 2.001, 258)
_SAMPLE = 1000
# A recording alone in its group counts as this silhouette, plus this over the root of the number of recordings.
# Impostors who are merely each other's nearest score less than that, so they stay apart.
_ALONE_SILHOUETTE, _ALONE_SILHOUETTE_OF_FEW = 0.1, 0.5
# Men and women make distinct groups too. So groups must have formed this far above the cosines between them.
_LEAST_DEVIATIONS = 2.5
# A silhouette cannot compare one group with several. Without a calibration, recordings are one voice if even their two
# most distant parts have this cosine. Where thirty or more exceed the second value, all embeddings share an offset.
_ONE_VOICE_COSINE, _OFFSET_COSINE, _LEAST_FOR_OFFSET = 0.5, 0.85, 30
_VERIFIED_PAIRS = 25

# Whether a calibrated model takes the recordings in two rows for one speaker.
Verifier = Callable[[int, int], bool]


@dataclass(frozen=True)
class Grouping:
    """`labels` (n,) number the voices. A `silhouette` near 0 says that they overlap; one voice has none."""

    labels: Array
    silhouette: float | None


def average_linkage(units: Array) -> Iterator[tuple[float, Array]]:
    """Yield (cosine, labels (n,)) for each level at which clusters merge, until one is left.

    At a level, every cluster joins its nearest if their mean cosine reaches it. So the work is done in a few large
    matrix products, even where thousands of recordings have one nearest neighbour, and no matrix of all pairs is held.
    """
    labels, means, sizes = np.arange(len(units)), units, np.ones(len(units))
    nearest, cosines, is_stale = np.zeros(len(units), int), np.full(len(units), np.inf), np.ones(len(units), bool)
    for level in _LEVELS:
        before = len(means)
        while len(means) > 1:
            # A merged cluster is no nearer than its nearest part, so a stale cosine is an upper bound.
            due = np.flatnonzero(is_stale & (cosines >= level))
            (nearest[due], cosines[due]), is_stale[due] = nearest_other(means[due], means, due), False
            if not len(joining := np.flatnonzero(cosines >= level)):
                break
            groups = connected_groups(len(means), joining, nearest[joining])
            has_merged, first = np.bincount(groups)[groups] > 1, np.unique(groups, return_index=True)[1]
            is_stale = (is_stale | has_merged | has_merged[nearest])[first]
            nearest, cosines = groups[nearest[first]], np.where(has_merged, np.inf, cosines)[first]
            labels, (means, sizes) = groups[labels], group_means(means, groups, sizes)
        if len(means) < before:
            yield float(level), labels


def _is_one_voice(cosine: float, parts: Array, accepts: Verifier | None) -> bool:
    """Whether the last merge, of these `parts` (n,) at this cosine, joins one speaker's recordings."""
    if cosine == _LEVELS[0]:  # They are all copies.
        return True
    if accepts is None:
        return cosine >= _ONE_VOICE_COSINE and not (cosine > _OFFSET_COSINE and len(parts) >= _LEAST_FOR_OFFSET)
    rng = np.random.default_rng(0)
    first, second = (rng.choice(np.flatnonzero(side), _VERIFIED_PAIRS) for side in (parts == 0, parts != 0))
    return sum(map(accepts, first, second)) > _VERIFIED_PAIRS / 2


def _silhouette(units: Array, labels: Array, sample: Array) -> float:
    means, sizes = group_means(units, labels)
    tested, own = units[sample], labels[sample]
    within = 1 - own_similarity(tested, means[own], sizes[own])
    between = 1 - nearest_other(tested, means, own)[1]
    values = (between - within) / np.maximum(np.maximum(within, between), 1e-6)
    alone = _ALONE_SILHOUETTE + _ALONE_SILHOUETTE_OF_FEW / np.sqrt(len(units))
    return float(np.where(sizes[own] > 1, values, alone).mean())


def group_by_voice(units: Array, accepts: Verifier | None = None) -> Grouping:
    """`units` (n, dim) are embeddings of unit length."""
    cuts = [(np.inf, np.arange(len(units))), *average_linkage(units)]
    if len(cuts) == 1 or _is_one_voice(cuts[-1][0], cuts[-2][1], accepts):
        return Grouping(cuts[-1][1], None)
    sample = np.random.default_rng(0).permutation(len(units))[:_SAMPLE]
    sample_cosines = units[sample] @ units[sample].T

    def is_above_impostors(cosine: float, labels: Array) -> bool:
        between = sample_cosines[np.not_equal.outer(labels[sample], labels[sample])]
        return not len(between) or cosine >= between.mean() + _LEAST_DEVIATIONS * between.std()

    groupings = (
        Grouping(labels, _silhouette(units, labels, sample))
        for cosine, labels in cuts[:-1]
        if is_above_impostors(cosine, labels)
    )
    return max(groupings, key=lambda grouping: grouping.silhouette or 0)
