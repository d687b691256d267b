"""Spectral clustering, tuned by the normalised maximum eigengap (NME; Park et al., 2020)."""

import numpy as np
from scipy.linalg import eigh, eigvalsh
from sklearn.cluster import KMeans

from pyspk.diarization.counts import SpeakerCount
from pyspk.util.arrays import Array

_MOST_SPEAKERS = 20
_NEIGHBOUR_COUNTS_TRIED = 12
_LEAST_NEIGHBOURS = 8


def _laplacian(ranked: Array, neighbours: int) -> Array:
    """Of the graph that links each point to its nearest. A row of `ranked` lists the points, nearest first."""
    links = np.zeros(ranked.shape)
    np.put_along_axis(links, ranked[:, :neighbours], 0.5, axis=1)
    links += links.T
    return np.diag(links.sum(axis=1)) - links


def nme_spectral(similarities: Array, count: SpeakerCount) -> Array:
    """Similarities (n, n) -> labels (n,). Only their order within each row matters, so any scale will do."""
    size = len(similarities)
    if size <= count.least:
        return np.arange(size)
    most = min(count.most or max(_MOST_SPEAKERS, count.least), size - 1)
    ranked = np.argsort(-similarities, axis=1, kind="stable")
    tried = np.geomspace(_LEAST_NEIGHBOURS, max(size // 4, _LEAST_NEIGHBOURS), _NEIGHBOUR_COUNTS_TRIED)
    candidates = []
    for neighbours in np.unique(tried.round().astype(int)):
        eigenvalues = eigvalsh(_laplacian(ranked, neighbours))
        gaps = np.diff(eigenvalues[count.least - 1 : most + 1])
        merit = gaps.max() / eigenvalues[-1] / neighbours
        candidates.append((merit, neighbours, count.least + int(gaps.argmax())))
    _, neighbours, speakers = max(candidates)
    points = eigh(_laplacian(ranked, neighbours), subset_by_index=(0, speakers - 1))[1]
    return KMeans(speakers, n_init=10, random_state=0).fit_predict(points)
