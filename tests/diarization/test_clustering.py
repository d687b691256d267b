"""Clustering of generated embeddings, whose speakers are known."""

import itertools
import tracemalloc

import numpy as np
import pytest

from pyspk.diarization.clustering import METHODS, Clustering
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.hmm import forward_backward
from pyspk.diarization.turns import Turn, join_spans, turns_from_windows
from pyspk.diarization.windows import Stretch, Windows, spread_windows
from pyspk.scoring.backend import Backend
from pyspk.scoring.scorers import CosineScorer


def sliding(times, embeddings):
    spans = join_spans(times.tolist())
    parts = np.split(times, np.searchsorted(times[:, 0], spans[1:, 0]))
    return Windows.of([Stretch(span[None], own, own) for span, own in zip(spans, parts, strict=True)], embeddings)


def conversation(speakers, turns, turn_seconds=9.0, dim=128):
    """Windows, and the speaker of each. Windows that overlap share half their noise."""
    rng = np.random.default_rng(0)
    voices, times, embeddings, truth = rng.standard_normal((speakers, dim)), [], [], []
    for turn in range(turns):
        start = turn * (turn_seconds + 0.5)
        times.append(spread_windows(start, start + turn_seconds))
        noise = 0.55 * rng.standard_normal((len(times[-1]) + 1, dim))
        embeddings.append(voices[turn % speakers] + noise[1:] + noise[:-1])
        truth += [turn % speakers] * len(times[-1])
    return sliding(np.concatenate(times), np.concatenate(embeddings)), truth


def cluster(windows, method="centroid", threshold=None, **count):
    clustering = Clustering(method, threshold=threshold)
    return clustering.labels(windows, SpeakerCount.given(**count), Backend(), CosineScorer(Backend())).tolist()


def is_same_partition(found, truth):
    return len(set(found)) == len(set(truth)) == len(set(zip(found, truth, strict=True)))


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_the_speakers_and_obeys_a_count(method):
    windows, truth = conversation(4, 16)
    assert is_same_partition(cluster(windows, method), truth)
    for count, expected in (({"exact": 1}, 1), ({"exact": 3}, 3), ({"exact": 6}, 6), ({"least": 2, "most": 9}, 4)):
        assert len(set(cluster(windows, method, **count))) == expected
    assert len(set(cluster(windows, method, least=5))) >= 5 and len(set(cluster(windows, method, most=2))) <= 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seconds", [0.3, 2, 3, 5, 60])
def test_one_speaker_is_one(method, seconds):
    windows, _ = conversation(1, 1, seconds)
    assert set(cluster(windows, method)) == {0}
    assert len(set(cluster(windows, method, exact=3))) == min(3, len(windows))


@pytest.mark.parametrize("method", METHODS)
def test_identical_windows_are_one_speaker(method):
    times = spread_windows(0, 30)
    assert set(cluster(sliding(times, np.ones((len(times), 8))), method)) == {0}


@pytest.mark.parametrize(("speakers", "turns", "seconds"), [(2, 2, 3), (2, 40, 2.25), (25, 75, 6)])
def test_the_default_takes_brief_rapid_and_crowded_talks(speakers, turns, seconds):
    windows, truth = conversation(speakers, turns, seconds)
    assert is_same_partition(cluster(windows), truth)


def test_the_default_needs_no_centred_embeddings():
    windows, truth = conversation(3, 12)
    assert is_same_partition(cluster(sliding(windows.times, windows.embeddings + 5)), truth)


@pytest.mark.parametrize("method", ["centroid", "ahc"])
def test_a_low_threshold_merges_everyone(method):
    assert set(cluster(conversation(3, 9)[0], method, threshold=-0.5)) == {0}


def test_a_long_recording_keeps_a_brief_speaker_without_scoring_all_pairs():
    windows, truth = conversation(3, 540, dim=64)
    stranger = slice(3300, 3311)
    windows.embeddings[stranger] *= -1
    truth[stranger] = [3] * 11
    tracemalloc.start()
    found = cluster(windows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert is_same_partition(found, truth) and peak < 4 * len(windows) ** 2


def test_the_hmm_sums_over_all_paths():
    rng = np.random.default_rng(0)
    log_likelihoods, priors, stay = rng.standard_normal((4, 3)), np.array([0.5, 0.3, 0.2]), rng.random(4)
    expected = np.zeros((4, 3))
    for path in itertools.product(range(3), repeat=4):
        moves = [stay[t] * (path[t] == path[t - 1]) + (1 - stay[t]) * priors[path[t]] for t in range(1, 4)]
        expected[range(4), path] += priors[path[0]] * np.prod(moves) * np.exp(log_likelihoods[range(4), path].sum())
    posteriors, _, total = forward_backward(log_likelihoods, priors, stay)
    assert posteriors == pytest.approx(expected / expected[0].sum(), abs=1e-6)
    assert total == pytest.approx(np.log(expected[0].sum()), abs=1e-6)


def test_windows_are_cut_at_the_middle_of_their_overlap():
    windows = np.array([[0, 1.5], [0.75, 2.25], [1.5, 3], [4, 5], [7, 8]])
    assert turns_from_windows(windows, "aabbb", max_pause=1) == [
        Turn(0, 1.875, "a"),
        Turn(1.875, 5, "b"),
        Turn(7, 8, "b"),
    ]
