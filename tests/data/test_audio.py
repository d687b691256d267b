import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soxr

from pyspk.data import utterances
from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.datadir import DataDir
from pyspk.kaldi.text_tables import read_table
from tests.helpers import data_dir, relative_error, speech_like, table, wav, write, write_m4a

TONE = 0.5 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)


def load(entry):
    return AudioLoader(16000).load(entry)


@pytest.mark.parametrize(
    "name",
    [
        "PCM_U8.wav",
        "PCM_24.wav",
        "PCM_32.wav",
        "FLOAT.wav",
        "PCM_16.WAV",
        "PCM_16.flac",
        "VORBIS.ogg",
        "MPEG_LAYER_III.mp3",
        "a.m4a",
    ],
)
def test_every_format_is_on_one_scale(name):
    path = write_m4a(name, TONE) if name.endswith("m4a") else wav(name, TONE, subtype=name.split(".")[0])
    assert load(path)[2000:14000].std() == pytest.approx(32768 * TONE.std(), rel=0.06)


def test_other_rates_and_channels_are_converted_and_counted(cli):
    files = {str(rate): wav(f"{rate}.wav", soxr.resample(TONE, 16000, rate), rate) for rate in (8000, 44100, 48000)}
    files["stereo"] = wav("stereo.wav", np.column_stack([TONE, -TONE / 2]))
    assert all(relative_error(load(path)[200:15800], 32768 * TONE[200:15800]) < 0.01 for path in files.values())
    assert relative_error(AudioLoader(16000, channel=1).load(files["stereo"]), -16384 * TONE) < 0.001
    cli("make-mfcc", data_dir("d", wav_scp=files))
    for note in (
        "Warning: 1 utterances upsampled from 8000",
        "1 utterances resampled from 44100",
        "channel 0 was used",
    ):
        assert note in cli.log


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_streamed_wav_is_read_to_its_end(size):
    content = bytearray(wav("a.wav").read_bytes())
    content[4:8] = content[40:44] = struct.pack("<I", size)
    write("streamed.wav", bytes(content))
    assert np.array_equal(load("cat streamed.wav |"), speech_like()) and np.array_equal(
        load("streamed.wav"), speech_like()
    )


def test_kaldis_flac_entry_needs_no_flac_program(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    cli("make-mfcc", data_dir("d", wav_scp={"a": f"flac -c -d -s {wav('a.flac')} |", "b": wav("a.wav")}))
    assert np.array_equal(*table("d/feats.scp").values())


def test_wav_archives_of_kaldi(kaldi):
    data_dir("d", wav_scp={"a": wav("a.wav", speech_like(seed=1)), "b": wav("b.wav")})
    kaldi("wav-copy scp:d/wav.scp ark,scp:w.ark,w.scp")
    assert np.array_equal(load(read_table(Path("w.scp"))["b"]), speech_like())


def damaged_files():
    halved = {}
    for suffix in ("wav", "flac", "ogg", "mp3"):
        content = wav(f"whole.{suffix}", speech_like(5)).read_bytes()
        halved[f"truncated-{suffix}"] = write(f"half.{suffix}", content[: len(content) // 2])
    return halved | {
        "empty": write("empty.wav", ""),
        "no-samples": wav("none.wav", np.zeros(0)),
        "corrupt": write("corrupt.wav", "not audio at all"),
        "corrupt-m4a": write("corrupt.m4a", "not audio at all"),
        "nan": wav("nan.wav", np.array([0, np.nan] * 800), subtype="FLOAT"),
        "missing": Path("missing.wav").absolute(),
        "pipe": "echo own words >&2; false |",
        "no-program": "absent-program a.sph |",
    }


def test_bad_audio_is_skipped_listed_and_counted(cli):
    bad, good = damaged_files(), wav("good.wav", speech_like(0.1))
    cli("make-mfcc", data_dir("d", wav_scp=bad | {f"good{n}": good for n in range(250)}), "log", "mfcc")
    skipped = read_table(Path("mfcc/raw_mfcc_d.skipped"))
    assert set(skipped) == set(bad) and "own words" in skipped["pipe"]
    assert "absent-program: command not found" in skipped["no-program"]
    assert "Skipped 12 of 262" in cli.log and len(table("d/feats.scp")) == 250


def test_losing_over_a_twentieth_stops_the_step_until_it_is_mended(cli):
    data_dir("d", wav_scp={"a": wav("a.wav"), "b": "cat name | xargs cat |"}, feats_scp="earlier x\n")
    cli.refuses("make-mfcc", "d", saying=["1 of 2", "'b'", "No such file"])
    assert Path("d/feats.scp").read_text() == "earlier x\n"
    write("name", "a.wav")
    cli("make-mfcc", "d")
    assert list(table("d/feats.scp")) == ["a", "b"]


def test_a_recording_is_decoded_once_for_all_its_segments(cli, monkeypatch):
    opened, original = [], utterances.open_audio
    monkeypatch.setattr(utterances, "open_audio", lambda entry: opened.append(entry) or original(entry))
    segments = {f"u{n:02d}": f"r{n % 2} {n / 10} {n / 10 + 0.5}" for n in range(30)} | {"far": "r0 3 9"}
    cli(
        "make-mfcc",
        data_dir("d", wav_scp={f"r{n}": wav(f"{n}.wav", speech_like(4)) for n in (0, 1)}, segments=segments),
    )
    assert len(opened) == 2 and len(table("d/feats.scp")) == 30
    assert "outside its recording" in Path("d/data/raw_mfcc_d.skipped").read_text()


def test_segments_of_a_long_recording_are_cut_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(utterances, "_MAX_HELD_BYTES", 1 << 20)
    left = np.tile(speech_like(60), 10)
    data_dir("d", wav_scp={"r": wav("r.wav", np.column_stack([left, -left]))}, segments="all r 0 -1\nb r 30 130 1\n")
    tracemalloc.start()
    audio = dict(utterances.utterance_audio(DataDir.read(Path("d")), AudioLoader(16000)))
    assert sum(map(len, audio["all"]())) == len(left)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(left) and np.array_equal(np.concatenate(list(audio["b"]())), -left[480_000:2_080_000])


def test_a_path_is_never_run():
    with pytest.raises(AudioError, match="No such file"):
        load(Path("touch ran |"))
    assert not Path("ran").exists()
