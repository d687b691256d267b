"""The default clustering, which merges the closest centroids, and the last step of the other methods."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import softmax

from pyspk.diarization.agglomerative import Tree
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.neighbours import Neighbours
from pyspk.diarization.windows import WINDOW_SECONDS, Windows
from pyspk.util.arrays import Array

# Windows are first merged block by block, so that time and memory grow with the recording's length.
_BLOCK_WINDOWS, _CLUSTERS_A_BLOCK = 500, 30
_ASSIGNMENT_ROUNDS = 8
# A lower cosine within a speaker means that the segmenter has missed most changes of speaker.
_USUAL_WINDOW_COSINE, _WINDOW_COSINES = 0.5, (0.35, 1 - 1e-6)
_TINY = 1e-9


@dataclass(frozen=True)
class CentroidSettings:
    """benchmarks/diarization_methods.py shows what each is worth.

    threshold: the least cosine between long samples of one voice, once the common part is subtracted.
    most_common_share: a line or a room adds a common part to all cosines. It is measured between windows that the
        segmenter tells apart, and is at most this share of the cosine within a speaker.
    highest_window_cosine: what lies above this within a speaker is also a common part, as in uncentred x-vectors.
    noise_allowance, noise_decay: the correction for the noise in the centroid of one window, and the power of its
        seconds by which that falls.
    minor_bonus: the most that a cosine gains if one cluster has under `minor_ratio` of the other's speech. The laughs
        and fillers of a main speaker would otherwise be a speaker of their own.
    local_speaker_weight: what a cosine loses if the segmenter always tells the two clusters apart.
    evidence_scale: turns a window's cosine with a centroid into a log-likelihood.
    neighbour_weight: on that scale, the reward for following the segmenter about an adjacent window.
    overlap_penalty: and the cost of giving one speaker two windows at once.
    least_share, least_seconds: a speaker has this share of the speech, within these bounds. Other clusters dissolve.
    """

    threshold: float = 0.52
    most_common_share: float = 0.33
    highest_window_cosine: float = 0.7
    noise_allowance: float = 1.5
    noise_decay: float = 1.5
    minor_bonus: float = 0.2
    minor_ratio: float = 0.1
    local_speaker_weight: float = 0.2
    evidence_scale: float = 20
    neighbour_weight: float = 1
    overlap_penalty: float = 8
    least_share: float = 0.04
    least_seconds: tuple[float, float] = (0.8, 8)


@dataclass
class _Clusters:
    """The weighted `sums` of their embeddings (clusters, dim), and their `weights` (clusters,).

    `near` (clusters, clusters) counts their neighbouring windows, and `apart` those with different local speakers.
    """

    sums: Array
    weights: Array
    near: Array
    apart: Array

    def absorb(self, kept: int, gone: int) -> None:
        for table in (self.sums, self.weights, self.near, self.apart, self.near.T, self.apart.T):
            table[kept] += table[gone]


class Centroids:
    """For the `windows` of one recording, whose embeddings have unit length. In labels, -1 is no cluster."""

    def __init__(self, windows: Windows, settings: CentroidSettings) -> None:
        self._windows, self._settings, self._neighbours = windows, settings, Neighbours.of(windows)

    def _median_cosine(self, pairs: Array, otherwise: float) -> float:
        """Of the neighbours that `pairs` marks. The closer they are, the likelier the segmenter is right about them."""
        windows, neighbours = self._windows, self._neighbours
        first, second = neighbours.first[pairs], neighbours.second[pairs]
        if not len(first):
            return otherwise
        cosines = np.vecdot(windows.embeddings[first], windows.embeddings[second])
        weights = windows.weights[first] * windows.weights[second] * neighbours.closeness[pairs] + _TINY
        return float(np.quantile(cosines, 0.5, weights=weights, method="inverted_cdf"))

    @cached_property
    def window_cosine(self) -> float:
        """The usual cosine between two windows of one speaker."""
        return float(np.clip(self._median_cosine(self._neighbours.are_alike, _USUAL_WINDOW_COSINE), *_WINDOW_COSINES))

    @cached_property
    def _common_part(self) -> float:
        """What all pairs of windows have in their cosine, whoever speaks."""
        settings, within = self._settings, self.window_cosine
        between = np.clip(self._median_cosine(self._neighbours.are_unlike, 0), 0, settings.most_common_share * within)
        return max(float(between), (within - settings.highest_window_cosine) / (1 - settings.highest_window_cosine))

    def _members(self, labels: Array) -> sparse.csr_array:
        """(clusters, windows)"""
        rows = np.flatnonzero(labels >= 0)
        return sparse.csr_array((np.ones(len(rows)), (labels[rows], rows)), shape=(labels.max() + 1, len(labels)))

    def _clusters(self, labels: Array) -> _Clusters:
        members, neighbours = self._members(labels), self._neighbours
        weighted = members.multiply(self._windows.weights).tocsr()
        near, apart = (
            (members @ neighbours.matrix(neighbours.closeness * counted) @ members.T).toarray()
            for counted in (1, neighbours.are_apart)
        )
        return _Clusters(weighted @ self._windows.embeddings, weighted.sum(axis=1), near, apart)

    def _lengths(self, sums: Array, weights: Array) -> Array:
        return np.sqrt(np.maximum(np.vecdot(sums, sums) - self._common_part * weights**2, _TINY))

    def _similarities(self, clusters: _Clusters, row: int) -> Array:
        """(clusters,): the cosines with one cluster that long samples of the same voices would have."""
        sums, weights, settings = clusters.sums, clusters.weights, self._settings
        common = self._common_part
        noise_ratio = (1 - self.window_cosine) / (self.window_cosine - common)
        noise = settings.noise_allowance * noise_ratio * (WINDOW_SECONDS / weights) ** settings.noise_decay
        lengths = self._lengths(sums, weights) / np.sqrt(1 + noise)
        cosines = (sums @ sums[row] - common * weights * weights[row]) / (lengths * lengths[row])
        size_ratios = np.minimum(weights, weights[row]) / np.maximum(weights, weights[row])
        bonus = settings.minor_bonus * np.maximum(1 - size_ratios / settings.minor_ratio, 0)
        return cosines + bonus - settings.local_speaker_weight * clusters.apart[row] / (clusters.near[row] + 1)

    def _tree(self, labels: Array) -> Tree:
        """Its points are the clusters of `labels`."""
        clusters, size = self._clusters(labels), labels.max() + 1
        table = np.array([self._similarities(clusters, row) for row in range(size)])
        np.fill_diagonal(table, -np.inf)
        nodes, is_gone, merges, similarities = np.arange(size), np.zeros(size, bool), [], []
        row_best = table.max(axis=1)  # Searching the complete table for each merge would take cubic time.
        for node in range(size, 2 * size - 1):
            kept = int(row_best.argmax())
            gone = int(table[kept].argmax())
            merges.append(nodes[[kept, gone]])
            similarities.append(table[kept, gone])
            clusters.absorb(kept, gone)
            nodes[kept], is_gone[gone] = node, True
            is_stale = (np.maximum(table[:, kept], table[:, gone]) >= row_best) & ~is_gone
            table[kept] = table[:, kept] = np.where(is_gone, -np.inf, self._similarities(clusters, kept))
            table[gone] = table[:, gone] = table[kept, kept] = row_best[gone] = -np.inf
            row_best = np.maximum(row_best, table[kept])
            is_stale[kept] = True
            row_best[is_stale] = table[is_stale].max(axis=1)
        return Tree(np.reshape(merges, (-1, 2)), np.minimum.accumulate(similarities))

    def _small_clusters(self, least: int) -> Array:
        """Labels (n,) of many more clusters than speakers. Windows of overlapped speech have none."""
        rows, labels = self._windows.solo_rows(at_least=least), np.full(len(self._windows), -1)
        blocks = np.array_split(rows, math.ceil(len(rows) / _BLOCK_WINDOWS))
        for block in blocks:
            own = np.full(len(labels), -1)
            own[block] = np.arange(len(block))
            tree = self._tree(own)
            size = max(tree.count_at(self._settings.threshold), _CLUSTERS_A_BLOCK, math.ceil(least / len(blocks)))
            labels[block] = labels.max() + 1 + tree.cut(size)
        return labels

    @property
    def least_weight(self) -> float:
        """Of a cluster that is a speaker."""
        return float(np.clip(self._settings.least_share * self._windows.weights.sum(), *self._settings.least_seconds))

    def cluster(self, count: SpeakerCount) -> Array:
        """Labels (n,) for all windows."""
        small = self._small_clusters(count.least)
        weights = self._members(small) @ self._windows.weights
        speakers = self._tree(small).speakers(self._settings.threshold, count, weights, self.least_weight)
        return self.assign(np.where(small >= 0, speakers[small], -1), count)

    def assign(self, labels: Array, count: SpeakerCount) -> Array:
        """Give each window to the nearest centroid, with a preference for what the segmenter says of its neighbours."""
        windows, neighbours, settings = self._windows, self._neighbours, self._settings
        clusters = self._clusters(labels)
        products = windows.embeddings @ clusters.sums.T - self._common_part * clusters.weights
        cosines = products / self._lengths(clusters.sums, clusters.weights) / np.sqrt(1 - self._common_part)
        evidence = settings.evidence_scale * windows.reliabilities[:, None] * cosines
        agreement = np.where(neighbours.are_apart, -1, 1) * neighbours.closeness * settings.neighbour_weight
        coupling = neighbours.matrix(agreement - settings.overlap_penalty * neighbours.are_simultaneous)
        # Mean-field inference. Half steps keep two windows from swapping speakers for ever.
        posteriors = softmax(evidence, axis=1) * ~windows.is_overlapped[:, None]
        for _ in range(_ASSIGNMENT_ROUNDS):
            posteriors = (posteriors + softmax(evidence + coupling @ posteriors, axis=1)) / 2
        best = posteriors.argmax(axis=1)
        if len(np.unique(best)) < count.least:
            best = np.where(labels >= 0, labels, best)
        best = np.unique(best, return_inverse=True)[1]
        return self._with_second_speaker() if not best.any() and count.allows(2) else best

    def _with_second_speaker(self) -> Array:
        """One voice was found. If there is much overlap, it is with someone who never speaks alone."""
        windows, neighbours = self._windows, self._neighbours
        pairs = np.array([neighbours.first, neighbours.second])[:, neighbours.are_simultaneous]
        labels = np.zeros(len(windows), int)
        labels[np.take_along_axis(pairs, windows.weights[pairs].argmin(axis=0, keepdims=True), axis=0)] = 1
        return labels * (np.diff(windows.times[labels == 1]).sum() > self.least_weight)
