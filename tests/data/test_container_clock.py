"""Videos whose sound starts late, has gaps, or lies on several tracks."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from pyspk.data.audio import AudioError, AudioLoader, open_audio

RATE = 16000


def beep_at(second, seconds=6):
    time = np.arange(seconds * RATE) / RATE
    return (0.5 * np.sin(2000 * time) * (time >= second) * (time < second + 0.5)).astype(np.float32)


def video(name, waves, codec="aac", retime=lambda time: time, languages=(), picture_start=0):
    """`retime` gives a sound packet's time in the container, or None to lose it."""
    with av.open(name, "w") as out:
        picture, packets = out.add_stream("mpeg4", rate=5, width=16, height=16), []
        tracks = [out.add_stream(codec, rate=RATE, layout="mono", bit_rate=32000) for _ in waves]
        for track, language in zip(tracks, languages, strict=False):
            track.metadata["language"] = language
        for number in range(10):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts = 5 * picture_start + number
            packets += picture.encode(frame)
        for track, wave in zip(tracks, waves, strict=True):
            frame = av.AudioFrame.from_ndarray(wave[None], format="fltp", layout="mono")
            frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), 0
            for packet in [*track.encode(frame), *track.encode(None)]:
                if (time := retime(packet.pts * packet.time_base)) is not None:
                    packet.pts = packet.dts = round(time / packet.time_base)
                    packets.append(packet)
        out.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return Path(name)


def onset(wave):
    return np.argmax(np.abs(wave) > 8000) / RATE


@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "aac"), ("mkv", "aac"), ("ts", "aac"), ("asf", "wmav2")])
@pytest.mark.parametrize(
    ("retime", "expected"),
    [
        (lambda time: time, 4),
        (lambda time: time + 3, 7),
        (lambda time: None if 1 < time < 3 else time, 4),
        (lambda time: time * 0.9, 3.6),
    ],
    ids=["plain", "late", "lost packets", "fast sound card"],
)
def test_sound_is_where_a_player_has_it(suffix, codec, retime, expected):
    path = video(f"a.{suffix}", [beep_at(4)], codec, retime)
    assert onset(AudioLoader(RATE).load(path)) == pytest.approx(expected, abs=0.15)


def test_a_broadcast_counts_from_its_start_and_through_a_reset():
    path = video("a.ts", [beep_at(4)], retime=lambda time: time + (500 if time < 2 else 900), picture_start=499)
    assert onset(AudioLoader(RATE).load(path)) == pytest.approx(5, abs=0.15)


def test_a_gap_of_days_is_refused():
    with pytest.raises(AudioError, match="over 48 hours"):
        AudioLoader(RATE).load(video("a.mkv", [beep_at(4)], retime=lambda time: time + 1e6 * (time > 2)))


def test_further_tracks_become_channels_unless_they_are_dubs():
    path = video("a.mkv", [beep_at(1, 3), beep_at(2), beep_at(4)], languages=["eng", "fra", "eng"])
    with open_audio(path, all_tracks=True) as recording:
        samples = np.concatenate(list(recording.blocks))
    assert list(map(onset, samples.T)) == pytest.approx([1, 4], abs=0.15) and recording.unread_tracks == ("fra",)
    loader = AudioLoader(RATE)
    assert len(loader.load(path)) < 3.2 * RATE and "further sound tracks" in str(loader.notes)
