"""The default clustering: merge clusters while their centroids are as close as two samples of one voice can be.

The recording itself shows how far the windows of one speaker scatter, so no trained back end is needed.
"""

import math

import numpy as np

from pyspk.diarization.agglomerative import Tree
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.hmm import forward_backward
from pyspk.diarization.turns import TIME_PRECISION
from pyspk.diarization.windows import Windows
from pyspk.util.arrays import Array, unit_length

# Two long samples of one voice, as from two sessions, lie within this share of the usual cosine distance between the
# recording's clusters, and within these bounds. A shared line or room brings all voices closer.
_SHARE_OF_USUAL_DISTANCE, _MOST_SAME_VOICE_DISTANCE = 0.5, 0.36
# The lower bound goes by the scatter, which is small where all embeddings have a large part in common.
_SCATTERS, _LEAST_SAME_VOICE_DISTANCES = (0, 0.1, 0.3), (0, 0.0425, 0.25)
# A centroid is noisier than one of independent windows: they overlap, and the more there are, the odder a cluster
# can be by chance. So its noise counts this multiple of the logarithm of their number.
_NOISE_ALLOWANCE, _LEAST_NOISE_ALLOWANCE = 0.35, 1.4
_LEAST_PAIRS = 3
_SCATTER_RANGE = (1e-6, 0.9)
_BLOCK_WINDOWS = 1000
_WINDOWS_A_SEED, _MOST_SEEDS = 6, 40
_ROUNDS = 3
_EVIDENCE_SCALE = 10
_STAY_IN_SPEECH, _STAY_OVER_PAUSE = 0.8, 0.5


def alike_pairs(windows: Windows, labels: Array) -> tuple[Array, Array]:
    """Rows of windows that mostly have one speaker. Where the clusters are too small to tell, neighbours in time."""
    first, second = windows.neighbours(labels)
    return (first, second) if len(first) >= _LEAST_PAIRS else windows.neighbours(np.zeros_like(labels))


def scatter_of(windows: Windows, labels: Array) -> float:
    """The mean squared distance of a speaker's unit-length embeddings from their mean."""
    embeddings, (starts, ends) = windows.embeddings, windows.times.T
    first, second = alike_pairs(windows, labels)
    estimates = [np.median(1 - np.vecdot(embeddings[first], embeddings[second]))] if len(first) else []
    # In a short recording most of those pairs may have two speakers. Windows that overlap seldom do.
    rows = np.flatnonzero((starts[1:] < ends[:-1] - TIME_PRECISION) & (starts[1:] > starts[:-1]))
    if len(rows):
        new_audio = (starts[rows + 1] - starts[rows]) / (ends[rows] - starts[rows])
        distances = 1 - np.vecdot(embeddings[rows], embeddings[rows + 1])
        estimates.append(np.median(distances / new_audio))
    return float(np.clip(min(estimates, default=1), *_SCATTER_RANGE))


def _sums(windows: Windows, labels: Array) -> tuple[Array, Array]:
    """Of each cluster: the weighted sum of its embeddings (clusters, dim), and its weight. Label -1 is in none."""
    rows = labels >= 0
    sums = np.zeros((labels.max() + 1, windows.embeddings.shape[1]))
    np.add.at(sums, labels[rows], (windows.embeddings * windows.weights[:, None])[rows])
    return sums, np.bincount(labels[rows], windows.weights[rows])


def reassign(windows: Windows, labels: Array, least: int) -> Array:
    """Give each window to the nearest centroid, with a preference for the speaker of its neighbours.

    Label -1 marks a window that has no cluster yet. At least `least` clusters survive.
    """
    sums, weights = _sums(windows, labels)
    means = sums / weights[:, None]
    closeness = windows.embeddings @ means.T - np.vecdot(means, means) / 2
    log_likelihoods = _EVIDENCE_SCALE * windows.weights[:, None] * closeness / scatter_of(windows, labels)
    follows_pause = np.append(True, windows.times[1:, 0] > windows.times[:-1, 1])
    stay = np.where(follows_pause, _STAY_OVER_PAUSE, _STAY_IN_SPEECH)
    best = forward_backward(log_likelihoods, np.full(len(means), 1 / len(means)), stay)[0].argmax(axis=1)
    if len(np.unique(best)) < least:
        best = np.where(labels >= 0, labels, best)
    return np.unique(best, return_inverse=True)[1]


def small_clusters(windows: Windows, least: int) -> Array:
    """Labels (n,) of many more clusters than speakers. They are found block by block, in linear time."""
    labels, found = [], 0
    blocks = math.ceil(len(windows) / _BLOCK_WINDOWS)
    least = math.ceil(least / blocks)
    for rows in np.array_split(np.arange(len(windows)), blocks):
        block = windows[rows]
        long = block.long_rows(at_least=max(least, 2))
        seeds = np.full(len(block), -1)
        count = max(min(len(long) // _WINDOWS_A_SEED, _MOST_SEEDS), min(len(long), _WINDOWS_A_SEED), least)
        seeds[long] = Tree.by_ward(block.embeddings[long]).cut(count)
        labels.append(found + reassign(block, seeds, least))
        found = labels[-1].max() + 1
    return np.concatenate(labels)


def _same_voice_distance(directions: Array, weights: Array, scatter: float) -> float:
    least = np.interp(scatter, _SCATTERS, _LEAST_SAME_VOICE_DISTANCES)
    if len(directions) == 1:
        return float(least)
    first, second = np.triu_indices(len(directions), 1)
    distances = 1 - (directions @ directions.T)[first, second]
    usual = np.quantile(distances, 0.5, weights=weights[first] * weights[second], method="inverted_cdf")
    return float(np.clip(_SHARE_OF_USUAL_DISTANCE * usual, least, _MOST_SAME_VOICE_DISTANCE))


def _merge(windows: Windows, labels: Array, count: SpeakerCount, threshold: float | None) -> Array:
    sums, weights = _sums(windows, labels)
    directions, owner = unit_length(sums), np.arange(len(sums))
    scatter = scatter_of(windows, labels)
    noise_ratio = scatter / (1 - scatter)
    same_voice = _same_voice_distance(directions, weights, scatter) if threshold is None else 1 - threshold
    allowance = max(_NOISE_ALLOWANCE * np.log(len(windows)), _LEAST_NOISE_ALLOWANCE)

    def excesses(cluster: int) -> Array:
        """Its distance from each cluster, as a multiple of the most that one voice explains."""
        noise = noise_ratio / 2 * (1 / weights[cluster] + 1 / weights)
        ratios = (1 - directions @ directions[cluster]) / (same_voice + allowance * noise)
        ratios[owner != np.arange(len(owner))] = ratios[cluster] = np.inf
        return ratios

    table = np.array([excesses(cluster) for cluster in range(len(sums))])
    row_least = table.min(axis=1)  # Searching the whole table for each merge would take cubic time.
    for remaining in range(len(sums), count.least, -1):
        kept = int(row_least.argmin())
        gone = int(table[kept].argmin())
        if table[kept, gone] > 1 and count.allows(remaining):
            break
        sums[kept] += sums[gone]
        weights[kept] += weights[gone]
        directions[kept], owner[owner == gone] = unit_length(sums[kept]), kept
        is_stale = (np.minimum(table[:, kept], table[:, gone]) <= row_least) & (row_least < np.inf)
        is_stale[[kept, gone]] = True
        table[gone] = table[:, gone] = np.inf
        table[kept] = table[:, kept] = excesses(kept)
        row_least = np.minimum(row_least, table[kept])
        row_least[is_stale] = table[is_stale].min(axis=1)
    return np.unique(owner[labels], return_inverse=True)[1]


def merge_centroids(windows: Windows, count: SpeakerCount, threshold: float | None = None) -> Array:
    """Labels (n,) for windows whose embeddings have unit length.

    `threshold` is the cosine above which two long samples are one voice.
    """
    labels = small_clusters(windows, count.least)
    for _ in range(_ROUNDS):
        labels = reassign(windows, _merge(windows, labels, count, threshold), count.least)
    return labels
