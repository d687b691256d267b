"""Each part of the default clustering has a case that goes wrong without it."""

from dataclasses import replace

import numpy as np
import pytest

from pyspk.diarization.centroids import Centroids, CentroidSettings
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.windows import Stretch, Windows
from pyspk.util.arrays import unit_length

ANN, BOB, CY = np.eye(3)


def like(voice, cosine, other):
    return cosine * voice + np.sqrt(1 - cosine**2) * other


def windows_of(turns, within=0.55):
    """A turn is (voice, local speaker, windows of 1.5 s), or with a negative number, the seconds of one window that
    overlaps the turn before. Two windows of one voice have exactly the cosine `within`.
    """
    stretches, voices, end = [], [], 0.0
    for voice, local_speaker, count in turns:
        edges = end + 1.5 * np.arange(count + 1) if count > 0 else np.array([end + count, end])
        times, end = np.column_stack([edges[:-1], edges[1:]]), edges[-1]
        stretches.append(Stretch(edges[None, [0, -1]], times, times, local_speaker, is_overlapped=count < 0))
        voices += [unit_length(voice)] * len(times)
    noise = np.eye(len(voices))
    return Windows.of(stretches, np.hstack([np.sqrt(within) * np.array(voices), np.sqrt(1 - within) * noise]))


def speakers_of_turns(windows, settings):
    labels = Centroids(windows, settings).cluster(SpeakerCount())
    names = {label: "abcdefghijklmnop"[number] for number, label in enumerate(dict.fromkeys(labels))}
    turns = (labels[windows.stretches == turn] for turn in range(windows.stretches.max() + 1))
    return " ".join("".join(dict.fromkeys(names[label] for label in own)) for own in turns)


def talk(first, second, rounds=3, local=(0, 1)):
    return [(first, local[0], 6), (second, local[1], 6)] * rounds


CASES = {
    "voices on one line": ({"most_common_share": 0}, talk(ANN, like(ANN, 0.76, BOB)), "a b a b a b"),
    "a voice of two windows": ({"noise_allowance": 0}, [(ANN, 0, 1), (ANN, 1, 1)], "a a"),
    "fillers": ({"minor_bonus": 0}, [(ANN, 0, 200), (like(ANN, 0.45, BOB), 0, 7)], "a a"),
    "a quick exchange": ({"local_speaker_weight": 0}, [(ANN, 0, 2), (like(ANN, 0.75, BOB), 1, 2)] * 2, "a b a b"),
    "an unclear window": (
        {"neighbour_weight": 0},
        [*talk(ANN, BOB), (ANN, 0, 3), (ANN + 1.1 * BOB, 0, 1), (ANN, 0, 3)],
        "a b a b a b a a a",
    ),
    "a back-channel": ({"overlap_penalty": 0}, [*talk(BOB, ANN), (ANN, 2, -1.4)], "a b a b a b a"),
    "a cough": ({"least_seconds": (0, 0)}, [*talk(ANN, BOB), (CY, 1, 1)], "a b a b a b b"),
}


@pytest.mark.parametrize(("left_out", "turns", "expected"), CASES.values(), ids=CASES)
def test_each_part_is_needed(left_out, turns, expected):
    windows = windows_of(turns)
    assert speakers_of_turns(windows, CentroidSettings()) == expected
    assert speakers_of_turns(windows, replace(CentroidSettings(), **left_out)) != expected


def test_someone_who_never_speaks_alone_is_a_speaker_but_a_blip_is_not():
    assert speakers_of_turns(windows_of([(ANN, 0, 10), (ANN, 1, -2)]), CentroidSettings()) == "a b"
    assert speakers_of_turns(windows_of([(ANN, 0, 10), (ANN, 1, -0.4)]), CentroidSettings()) == "a a"
