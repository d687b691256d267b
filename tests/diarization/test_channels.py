"""Telling the sides of a call from the channels of one scene, on bursts of noise."""

import numpy as np
import pytest

from pyspk.diarization.channels import ChannelSettings, split_sides
from pyspk.diarization.counts import SpeakerCount

RATE = 8000


def talker(*spans, seed):
    rng, time = np.random.default_rng(seed), np.arange(20 * RATE) / RATE
    talks = np.searchsorted(np.ravel(spans), time, "right") % 2
    return 3000 * talks * rng.standard_normal(len(time)) * (1.1 + np.sin((20 + seed) * time))


ANN, BOB, CY = talker((0, 5), (10, 14), seed=1), talker((4.5, 9), (15, 17), seed=2), talker((17.5, 20), seed=3)


def sides(*channels, most=None):
    samples = np.column_stack(channels) + np.random.default_rng(0).standard_normal((len(ANN), len(channels)))
    blocks = iter(np.array_split(samples.astype(np.float32), 3))
    return [np.concatenate(list(side)) for side in split_sides(blocks, RATE, ChannelSettings(), most)[0]]


def level(wave, start, end):
    return wave[int(start * RATE) : int(end * RATE)].std()


@pytest.mark.parametrize(("crosstalk", "delay", "gain"), [(0, 0, 1), (0.3, 0, 1), (0.1, 0.15, 1), (0.1, 0, 0.05)])
def test_each_side_of_a_call_keeps_only_its_own_speech(crosstalk, delay, gain):
    leaked_ann, leaked_bob = (crosstalk * np.roll(wave, int(delay * RATE)) for wave in (ANN, BOB))
    left, right = sides(ANN + leaked_bob, gain * (BOB + leaked_ann))
    assert level(left, 6, 8.5) < 5 and level(right, 10.5, 13.5) < 5 * gain + 1
    assert level(left, 0, 5) == pytest.approx(level(ANN, 0, 5), rel=0.05)
    assert level(right, 4.5, 9) == pytest.approx(gain * level(BOB, 4.5, 9), rel=0.05)


@pytest.mark.parametrize(
    "channels",
    [
        (ANN + BOB, ANN + BOB),
        (ANN + BOB, -ANN - BOB),
        (ANN + BOB, 0.05 * np.roll(ANN + BOB, 40)),
        (ANN + 0.8 * BOB, 0.8 * ANN + BOB),
        (ANN + CY, BOB + CY),
        (ANN + BOB, ANN, BOB),
        (ANN + BOB, -ANN - BOB) * 6,
    ],
    ids=["equal", "opposite", "a faint copy", "stereo", "a voice in the middle", "a mix and its parts", "an array"],
)
def test_one_scene_is_mixed_and_nobody_is_lost(channels):
    [mixed] = sides(*channels)
    assert level(mixed, 0, 4) > 0.45 * level(ANN, 0, 4) and level(mixed, 6, 9) > 0.45 * level(BOB, 6, 9)


@pytest.mark.parametrize("other", [50 * np.random.default_rng(4).standard_normal(len(ANN)), talker((0, 20), seed=5)])
def test_noise_or_music_on_the_other_channel_mutes_no_speech(other):
    time = np.arange(len(ANN)) / RATE
    speech = talker((0, 20), seed=1) * (np.sin(7 * time) > 0.3) * (1.2 + np.sin(1.3 * time))
    kept = sides(speech, other)[0] @ speech / (speech @ speech)
    assert kept == pytest.approx(1, abs=0.02) or kept == pytest.approx(0.5, abs=0.02)  # On its own side, or mixed.


def test_two_stereo_tracks_are_two_sides_unless_one_speaker_is_asked_for():
    assert len(sides(ANN, ANN, BOB, -BOB)) == 2 and len(sides(ANN, BOB, most=1)) == 1


@pytest.mark.parametrize(
    ("count", "expected"), [({}, [2, 2]), ({"exact": 2}, [1, 1]), ({"most": 3}, [1, 2]), ({"least": 5}, [3, 2])]
)
def test_a_count_is_shared_out_among_the_sides(count, expected):
    assert SpeakerCount.given(**count).shared_out([np.array([2, 90]), np.array([30, 10])]) == expected
