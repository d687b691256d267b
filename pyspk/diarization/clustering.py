"""The ways to tell which windows share a speaker."""

import math
from dataclasses import dataclass

import numpy as np

from pyspk.diarization.agglomerative import Tree
from pyspk.diarization.centroids import alike_pairs, merge_centroids, reassign, scatter_of, small_clusters
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.vbx import VbxSettings, plda_space, vbx
from pyspk.diarization.windows import Windows, all_pairs
from pyspk.scoring.backend import Backend
from pyspk.scoring.scorers import Scorer
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError, nearest

METHODS = ("centroid", "ahc", "spectral", "vbx")
SCORINGS = ("cosine", "plda", "relation")
# Scoring all pairs takes the square of this in time and memory, so a long recording is sampled evenly.
_MOST_COMPARED_WINDOWS = 1000
_LEAST_CLUSTER_WINDOWS = 4
# AHC stops part of the way from the scores of strangers to those of one speaker, and well below the latter.
_STRANGER_QUANTILE, _SHARE_OF_THE_WAY, _LEAST_DEVIATIONS = 0.25, 0.5, 2.0
_UPPER_DEVIATION_QUANTILE = 0.84
_VBX_WITH_PLDA = VbxSettings(fa=0.2, fb=7, loop_probability=0.8)
_VBX_WITHOUT_PLDA = VbxSettings(fa=0.2, fb=4, loop_probability=0.8)


@dataclass(frozen=True)
class Clustering:
    """`scoring` is for ahc and spectral. `threshold` is the least score of one speaker, for centroid and ahc."""

    method: str = "centroid"
    scoring: str = "cosine"
    threshold: float | None = None

    def __post_init__(self) -> None:
        for name, value, valid in (("method", self.method, METHODS), ("scoring", self.scoring, SCORINGS)):
            if value not in valid:
                raise UserError(f"unknown {name} '{value}'. {nearest(str(value), valid)}")
        if self.scoring != "cosine" and self.method not in ("ahc", "spectral"):
            raise UserError(f"{self.scoring} scoring is for the methods ahc and spectral, not for {self.method}.")
        if self.threshold is None:
            return
        if self.method not in ("centroid", "ahc"):
            raise UserError(f"a threshold is for the methods centroid and ahc, not for {self.method}.")
        limit = 1 if self.scoring == "cosine" else math.inf
        if not abs(self.threshold) < limit:
            raise UserError(f"a threshold of {self.scoring} scores lies between -{limit} and {limit}.")

    def labels(self, windows: Windows, count: SpeakerCount, backend: Backend, scorer: Scorer) -> Array:
        """(n,), from 0. `backend` is the model's, and `scorer` is the one that `scoring` names."""
        if count.most == 1:
            return np.zeros(len(windows), int)
        if len(windows) <= count.least:
            return np.arange(len(windows))
        directions = Windows(windows.times, unit_length(backend.centre(windows.embeddings.astype(np.float64))))
        if self.method == "centroid" or (self.method == "vbx" and len(windows) < _LEAST_CLUSTER_WINDOWS):
            return merge_centroids(directions, count, self.threshold)
        if self.method == "vbx":
            return _by_vbx(windows, directions, count, backend)
        return self._by_pairs(windows, directions, count, scorer)

    def _by_pairs(self, windows: Windows, directions: Windows, count: SpeakerCount, scorer: Scorer) -> Array:
        """Cluster the long windows by the scores of all pairs. Then each window goes to the nearest cluster."""
        rows = windows.long_rows(at_least=count.least + 1)
        size = min(len(rows), max(_MOST_COMPARED_WINDOWS, count.least))
        rows = rows[np.linspace(0, len(rows) - 1, size).round().astype(int)]
        scores = all_pairs(scorer, windows.embeddings[rows])
        labels = np.full(len(windows), -1)
        if self.method == "spectral":
            from pyspk.diarization.spectral import nme_spectral  # scikit-learn is slow to import.

            labels[rows] = nme_spectral(scores, count)
        else:
            threshold = _usual_threshold(scores, directions[rows]) if self.threshold is None else self.threshold
            labels[rows] = _ahc(scores, count, threshold)
        return reassign(directions, labels, count.least)


def _usual_threshold(scores: Array, directions: Windows) -> float:
    """From the `scores` (n, n) of a recording's windows, on any scale."""
    alike = scores[alike_pairs(directions, small_clusters(directions, least=1))]
    if len(alike) < _LEAST_CLUSTER_WINDOWS:
        return -math.inf
    # Pairs that have two speakers after all do not disturb the upper half.
    middle, upper = np.quantile(alike, [0.5, _UPPER_DEVIATION_QUANTILE])
    strangers = np.quantile(scores, _STRANGER_QUANTILE)
    return min(strangers + _SHARE_OF_THE_WAY * (middle - strangers), middle - _LEAST_DEVIATIONS * (upper - middle))


def _ahc(scores: Array, count: SpeakerCount, threshold: float) -> Array:
    """Average linkage splits off stray windows first. They are no speakers, and get the label -1."""
    tree = Tree.by_average(scores)

    def without_strays(clusters: int) -> Array:
        labels = tree.cut(clusters)
        is_large = np.bincount(labels) >= _LEAST_CLUSTER_WINDOWS
        return np.where(is_large, np.cumsum(is_large) - 1, -1)[labels]

    labels = without_strays(tree.count_at(threshold))
    if count.allows(labels.max() + 1):
        return labels
    wanted = count.nearest(labels.max() + 1)
    cuts = map(without_strays, range(wanted, len(scores)))
    return next((labels for labels in cuts if labels.max() + 1 == wanted), tree.cut(wanted))


def _by_vbx(windows: Windows, directions: Windows, count: SpeakerCount, backend: Backend) -> Array:
    start = small_clusters(directions, count.least)
    if backend.plda is not None:
        labels = vbx(plda_space(backend, windows.embeddings), backend.plda.psi, start, _VBX_WITH_PLDA)
    else:  # A model in which speakers and their windows spread equally in all directions.
        dim, scatter = directions.embeddings.shape[1], scatter_of(directions, start)
        psi = np.full(dim, (1 - scatter) / scatter)
        labels = vbx(directions.embeddings * np.sqrt(dim / scatter), psi, start, _VBX_WITHOUT_PLDA)
    if count.allows(found := labels.max() + 1):
        return labels
    # VBx cannot be told a count.
    return merge_centroids(directions, SpeakerCount.given(int(count.nearest(found))))
