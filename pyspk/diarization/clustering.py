"""The ways to tell which windows share a speaker."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from pyspk.diarization.agglomerative import Tree
from pyspk.diarization.centroids import Centroids, CentroidSettings
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.neighbours import Neighbours
from pyspk.diarization.vbx import VbxSettings, initial_labels, plda_space, vbx
from pyspk.diarization.windows import Windows, all_pairs
from pyspk.scoring.backend import Backend
from pyspk.scoring.scorers import Scorer
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError, nearest

METHODS = ("centroid", "ahc", "spectral", "vbx")
SCORINGS = ("cosine", "plda", "relation")


@dataclass(frozen=True)
class PairSettings:
    """For ahc and spectral, which score all pairs of windows.

    most_windows: a long recording is sampled evenly, since time and memory grow with the square of this.
    least_seconds: shorter windows are not scored, and go to the nearest speaker in the end.
    share_of_the_way: AHC stops this far along from the scores of impostors (`impostor_quantile` of all pairs) to those
        of one speaker, and at least `least_deviations` below the latter.
    """

    most_windows: int = 1000
    least_seconds: float = 1.0
    impostor_quantile: float = 0.25
    share_of_the_way: float = 0.5
    least_deviations: float = 2.0


_LEAST_PAIRS = 4
_ONE_DEVIATION_QUANTILE = 0.84


@dataclass(frozen=True)
class Clustering:
    """`scoring` is for ahc and spectral. `threshold` is the least score of one speaker, for centroid and ahc."""

    method: str = "centroid"
    scoring: str = "cosine"
    threshold: float | None = None
    centroids: CentroidSettings = field(default_factory=CentroidSettings)
    pairs: PairSettings = field(default_factory=PairSettings)
    vbx_with_plda: VbxSettings = field(default=VbxSettings(fa=0.2, fb=7, loop_probability=0.8))
    vbx_without_plda: VbxSettings = field(default=VbxSettings(fa=0.2, fb=4, loop_probability=0.8))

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
        directions = replace(windows, embeddings=unit_length(backend.centre(windows.embeddings.astype(np.float64))))
        is_own_threshold = self.method == "centroid" and self.threshold is not None
        settings = replace(self.centroids, threshold=self.threshold) if is_own_threshold else self.centroids  # type: ignore[arg-type]
        centroids = Centroids(directions, settings)
        if self.method == "centroid" or (self.method == "vbx" and len(windows) < _LEAST_PAIRS):
            return centroids.cluster(count)
        if self.method == "vbx":
            return self._by_vbx(windows, directions, centroids, count, backend)
        return centroids.assign(self._by_pairs(windows, centroids, count, scorer), count)

    def _by_pairs(self, windows: Windows, centroids: Centroids, count: SpeakerCount, scorer: Scorer) -> Array:
        """Labels (n,), with -1 for the windows that were not scored, or are strays."""
        rows = windows.solo_rows(count.least + 1, self.pairs.least_seconds)
        size = min(len(rows), max(self.pairs.most_windows, count.least))
        rows = rows[np.linspace(0, len(rows) - 1, size).round().astype(int)]
        scores, labels = all_pairs(scorer, windows.embeddings[rows]), np.full(len(windows), -1)
        if self.method == "spectral":
            from pyspk.diarization.spectral import nme_spectral  # scikit-learn is slow to import.

            labels[rows] = nme_spectral(scores, count)
            return labels
        threshold = self._usual_threshold(scores, windows[rows]) if self.threshold is None else self.threshold
        weights = windows.weights[rows] * windows.weights.sum() / windows.weights[rows].sum()
        labels[rows] = Tree.by_average(scores).speakers(threshold, count, weights, centroids.least_weight)
        return labels

    def _usual_threshold(self, scores: Array, windows: Windows) -> float:
        """From the `scores` (n, n) of a recording's windows, on any scale."""
        neighbours = Neighbours.of(windows)
        alike = scores[neighbours.first, neighbours.second][neighbours.are_alike]
        if len(alike) < _LEAST_PAIRS:  # A sample of a long recording has few neighbours.
            alike = np.diagonal(scores, 1)
        if len(alike) < _LEAST_PAIRS:
            return -math.inf
        # Pairs that have two speakers after all do not disturb the upper half.
        middle, upper = np.quantile(alike, [0.5, _ONE_DEVIATION_QUANTILE])
        impostors = np.quantile(scores, self.pairs.impostor_quantile)
        part_way = impostors + self.pairs.share_of_the_way * (middle - impostors)
        return min(part_way, middle - self.pairs.least_deviations * (upper - middle))

    def _by_vbx(
        self, windows: Windows, directions: Windows, centroids: Centroids, count: SpeakerCount, backend: Backend
    ) -> Array:
        start = initial_labels(directions.embeddings)
        if backend.plda is not None:
            labels = vbx(plda_space(backend, windows.embeddings), backend.plda.psi, start, self.vbx_with_plda)
        else:  # A model in which speakers and their windows spread equally in all directions.
            dim, scatter = directions.embeddings.shape[1], 1 - centroids.window_cosine
            psi = np.full(dim, (1 - scatter) / scatter)
            labels = vbx(directions.embeddings * np.sqrt(dim / scatter), psi, start, self.vbx_without_plda)
        if count.allows(found := labels.max() + 1):
            return centroids.assign(labels, count)
        # VBx cannot be told a count.
        return centroids.cluster(SpeakerCount.given(int(count.nearest(found))))
