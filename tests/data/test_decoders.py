"""Audio as recorders, phones and other toolkits write it."""

import io
import os
import struct
import subprocess
import sys
import threading
from pathlib import Path

import av
import kaldiio
import numpy as np
import pytest
import soxr

from pyspk.data import recording
from pyspk.data.audio import AudioError, AudioLoader, open_audio
from pyspk.data.audio_files import audio_files
from pyspk.data.corpora import voxceleb
from pyspk.data.folder import scan_folder
from pyspk.kaldi.text_tables import read_table
from tests.helpers import ROOT, relative_error, speech_like, wav, write, write_m4a

SECONDS = 3
SPEECH = speech_like(SECONDS)
VARIABLE_BIT_RATE = {"flags": "+qscale", "global_quality": "472"}
CODINGS = [
    *[(container, "pcm_s16le") for container in ("wav", "w64", "caf")],
    *[(container, "pcm_s16be") for container in ("aiff", "au")],
    *[(container, "flac") for container in ("flac", "ogg", "matroska")],
    *[(container, "libopus") for container in ("ogg", "webm")],
    *[(container, "libmp3lame") for container in ("mp3", "wav")],
    *[(container, "aac") for container in ("adts", "mp4", "3gp", "mov", "flv")],
    ("wv", "wavpack"),
]


class Unseekable:
    def __init__(self, target):
        self.write = target.write


def encoded(container, codec, samples=SPEECH, streamed=False, rate=16000, video_seconds=0):
    content, options = io.BytesIO(), {}
    if container in ("mp4", "3gp", "mov"):
        options = {"movflags": "empty_moov", "frag_duration": "500000"} if streamed else {"movflags": "faststart"}
    target = Unseekable(content) if streamed else "encoded"
    with av.open(target, "w", format=container, options=options) as output:
        settings = VARIABLE_BIT_RATE if codec == "libmp3lame" else {}
        stream = output.add_stream(codec, rate=rate, layout="mono", options=settings)
        if video_seconds:
            video = output.add_stream("mpeg4", rate=1, width=16, height=16)
            for _ in range(video_seconds):
                output.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        frame = av.AudioFrame.from_ndarray(soxr.resample(samples, 16000, rate)[None], format="s16", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue() if streamed else Path("encoded").read_bytes()


def load(content, name="audio"):
    return AudioLoader(16000).load(write(name, bytes(content)))


def assert_lasts(samples, seconds):
    """Encoders add a frame or two."""
    assert seconds - 0.01 <= len(samples) / 16000 <= seconds + 0.3


def in_format(samples=SPEECH, rate=16000, **options):
    return bytearray(wav("plain", samples, rate, **{"format": "WAV"} | options).read_bytes())


@pytest.mark.parametrize(("container", "codec"), CODINGS)
def test_the_content_chooses_the_decoder_and_streams_are_read_to_their_end(container, codec):
    for streamed in (False, True):
        content = encoded(container, codec, streamed=streamed)
        for name in ("audio", "audio.wav", "audio.aac", "audio.raw"):
            samples = load(content, name)
            assert_lasts(samples, SECONDS)
            assert samples.std() == pytest.approx(SPEECH.std(), rel=0.2)


@pytest.mark.parametrize(("container", "codec"), CODINGS)
def test_half_a_file_is_truncated(container, codec):
    content = encoded(container, codec)
    with pytest.raises(AudioError, match=r"truncated|no samples"):
        load(content[: len(content) // 2 + 1])


@pytest.mark.parametrize("name", ["NIST", "RF64"])
def test_half_a_file_that_ffmpeg_cannot_write(name):
    content = in_format(format=name)
    assert np.array_equal(load(content), SPEECH)
    with pytest.raises(AudioError, match="truncated"):
        load(content[: len(content) // 2])


@pytest.mark.parametrize("silence_first", [True, False])
def test_an_mp3_whose_first_frames_misstate_its_bit_rate(silence_first):
    parts = [np.zeros(4 * 16000, np.int16), SPEECH]
    content = encoded("mp3", "libmp3lame", np.concatenate(parts[:: 1 if silence_first else -1]), True, 44100)
    assert_lasts(load(content), SECONDS + 4)
    assert_lasts(load(content + b"APETAGEX" + bytes(200)), SECONDS + 4)


def test_a_stream_whose_rate_changes():
    first, second = (encoded("mp3", "libmp3lame", streamed=True, rate=rate) for rate in (44100, 32000))
    assert_lasts(load(first + second), 2 * SECONDS)


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_video_may_outlast_its_sound(container):
    assert_lasts(load(encoded(container, "aac", video_seconds=2 * SECONDS)), SECONDS)


@pytest.mark.parametrize("size", [0, 2, 4096, 0x7FFFFFFF, 0x80000000])
def test_a_wav_header_that_was_never_brought_up_to_date(size):
    content = in_format()
    content[4:8], content[40:44] = struct.pack("<I", size + 36), struct.pack("<I", size)
    assert np.array_equal(load(content), SPEECH)


@pytest.mark.parametrize("trailer", [b"LIST" + struct.pack("<I", 900) + b"x" * 900, b"ID3\3" + b"x" * 900, b"\0"])
def test_what_follows_the_samples_of_a_wav_is_not_audio(trailer):
    assert np.array_equal(load(in_format() + trailer), SPEECH)


def test_wav_files_joined_with_cat_are_refused():
    with pytest.raises(AudioError, match="several WAV files"):
        load(in_format() * 2)


def flac_claiming(samples, checksum):
    content = in_format(format="FLAC")
    content[18:26] = (int.from_bytes(content[18:26]) >> 36 << 36 | samples).to_bytes(8)
    content[26:42] = content[26:42] if checksum else bytes(16)
    return content


@pytest.mark.parametrize("claimed", [0, 5000, 0x7FFFF000 // 2])
def test_flac_from_a_pipe(claimed):
    assert np.array_equal(load(flac_claiming(claimed, checksum=False)), SPEECH)


def ogg_checksum(page):
    value = 0
    for byte in page:
        value ^= byte << 24
        for _ in range(8):
            value = value << 1 ^ 0x104C11DB7 if value >> 31 else value << 1
    return struct.pack("<I", value)


@pytest.mark.parametrize("codec", ["VORBIS", "OPUS"])
def test_ogg_with_no_end_mark_or_with_several_streams(codec):
    whole = in_format(format="OGG", subtype=codec)
    start = whole.rfind(b"OggS\0")
    page = whole[start:]
    page[5], page[22:26] = page[5] & ~4, bytes(4)
    page[22:26] = ogg_checksum(page)
    assert_lasts(load(whole[:start] + page), SECONDS)
    assert_lasts(load(whole + in_format(format="OGG", subtype=codec)), 2 * SECONDS)


def test_a_named_pipe():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[in_format()], daemon=True).start()
    assert np.array_equal(AudioLoader(16000).load(Path("pipe")), SPEECH)


def shorten_sphere(samples):
    """As on LDC's discs: blocks of 256 first differences, in Rice codes."""
    bits = []

    def add(value, low_bits):
        bits.append("0" * (value >> low_bits) + bin(value % (1 << low_bits) + (1 << low_bits))[2:])

    signed_16_bits, first_differences, end = 5, 1, 4
    for field in (signed_16_bits, 1, 256, 0, 0, 0):
        add(field.bit_length(), 2)
        add(field, field.bit_length())
    for block in np.diff(samples.astype(int), prepend=0).reshape(-1, 256).tolist():
        add(first_differences, 2)
        add(10, 3)
        for step in block:
            add(abs(2 * step) - (step < 0), 11)
    add(end, 2)
    stream = np.packbits(np.array(list("".join(bits)), np.uint8)).tobytes()
    fields = [f"sample_count -i {len(samples)}", "channel_count -i 1", "sample_rate -i 16000", "sample_n_bytes -i 2"]
    lines = ["NIST_1A", "   1024", *fields, "sample_coding -s26 pcm,embedded-shorten-v2.00", "end_head", ""]
    return "\n".join(lines).encode().ljust(1024) + b"ajkg\2" + stream + bytes(-len(stream) % 4)


def test_shorten_sphere():
    samples = SPEECH[: 256 * 150]
    content = shorten_sphere(samples)
    assert np.array_equal(load(content, "a.sph"), samples)
    with pytest.raises(AudioError, match="truncated"):
        load(content[: len(content) // 2], "a.sph")


@pytest.mark.parametrize("kind", ["wav", "flac"])
def test_espnets_archives(kind):
    records = {"a": (SPEECH, 16000), "b": (SPEECH[::-1], 16000)}
    kaldiio.save_ark("a.ark", records, scp="wav.scp", write_function="soundfile", write_kwargs={"format": kind})
    entries, loader = read_table(Path("wav.scp")), AudioLoader(16000)
    assert all(np.array_equal(loader.load(entries[key]), samples) for key, (samples, _) in records.items())
    os.truncate("a.ark", Path("a.ark").stat().st_size - 10)
    with pytest.raises(AudioError, match="truncated"):
        loader.load(entries["b"])
    with pytest.raises(AudioError, match="no audio starts"):
        loader.load("a.ark:1")


@pytest.mark.parametrize("subtype", ["FLOAT", "DOUBLE"])
def test_floats_on_the_int16_scale(subtype):
    late = np.concatenate([np.ones(recording.BLOCK_VALUES), SPEECH])
    assert np.array_equal(load(in_format(late, subtype=subtype)), late)
    assert relative_error(load(in_format(SPEECH / 2000, subtype=subtype)), SPEECH * 32768.0 / 2000) < 1e-6
    for unknown in (SPEECH * 65536.0, np.append(SPEECH / 32768, 40)):
        with pytest.raises(AudioError, match="scale is unknown"):
            load(in_format(unknown, subtype=subtype))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: in_format(rate=1), "sample rate is 1 Hz"),
        (lambda: in_format(rate=2_000_000_000), "sample rate"),
        (lambda: in_format(rate=1, format="CAF"), "sample rate is 1 Hz"),
        (lambda: in_format(SPEECH.reshape(-1, 1000)), "1000 channels"),
        (lambda: flac_claiming((1 << 36) - 1, checksum=True), "48 hours"),
    ],
)
def test_what_no_recording_is_like_is_refused_on_opening(content, words):
    with pytest.raises(AudioError, match=words), open_audio(write("a.wav", bytes(content()))):
        pass


def test_a_length_that_no_header_gives_is_limited_too(monkeypatch):
    monkeypatch.setattr(recording, "MAX_HOURS", 1 / 3600)
    with pytest.raises(AudioError, match="limit"):
        load(encoded("webm", "libopus", streamed=True))


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.aac\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.aac\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.wav", "list.m3u8"])
def test_a_file_cannot_make_the_decoder_open_another(playlist, name):
    write("other.aac", encoded("adts", "aac"))
    with pytest.raises(AudioError, match="not audio"):
        load(playlist.encode(), name)


@pytest.mark.parametrize(("container", "codec"), CODINGS)
def test_damaged_audio_is_read_or_refused_and_leaves_nothing_open(container, codec):
    content, rng, refused = encoded(container, codec, SPEECH[:8000]), np.random.default_rng(0), 0
    open_files = len(os.listdir("/dev/fd"))  # noqa: PTH208
    for _ in range(50):
        damaged = bytearray(content[: rng.integers(1, len(content))] if rng.random() < 0.3 else content)
        for position in rng.integers(min(len(damaged), rng.choice([50, 1000, 99999])), size=3):
            damaged[position] = rng.choice([0, 127, 255, rng.integers(256)])
        try:
            assert np.isfinite(load(damaged)).all()
        except AudioError:
            refused += 1
    assert refused and len(os.listdir("/dev/fd")) == open_files  # noqa: PTH208


def test_plain_formats_do_not_import_ffmpeg():
    files = [str(wav(f"a.{suffix}")) for suffix in ("wav", "flac", "ogg")]
    code = f"import sys, pyspk.data.audio as a; [*map(a.AudioLoader(16000).load, {files})]; print('av' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"


def test_a_folder_gives_all_its_audio_and_names_what_it_leaves_out(caplog):
    phone = encoded("3gp", "aac")
    used = [write(f"in/{name}", phone) for name in ("a.3gp", "b.MOV", "memo", "take.2")]
    left_out = [write(f"in/{name}", phone) for name in (".hidden.m4a", "a.3gp.bak", "x|")]
    left_out.append(write("in/headerless.pcm", SPEECH.tobytes()))
    for name in ("README", "notes.trs", "._a.3gp"):
        write(f"in/{name}", "text")
    write("in/cover.jpg", bytes(99))
    assert list(audio_files(Path("in"))) == [path.absolute() for path in used]
    named = [Path(record.args[0]) for record in caplog.records if record.name.startswith("pyspk")]
    assert sorted(named) == sorted(path.absolute() for path in left_out)


@pytest.mark.parametrize("copies", ["dev/aac", "dev/wav"])
def test_voxceleb2_with_wav_copies_gives_each_utterance_once(copies):
    originals = [write_m4a(f"vox/dev/aac/id00012/video/0000{n}.m4a", SPEECH / 32768) for n in (1, 2)]
    copy = wav(f"vox/{copies}/id00012/video/00001.wav")
    expected = {"id00012-video-00001": str(copy), "id00012-video-00002": str(originals[1])}
    assert voxceleb(Path("vox"))["wav.scp"] == expected
    if copies == "dev/aac":  # It can then be given as a plain folder too.
        assert scan_folder(Path("vox/dev/aac"))["wav.scp"] == expected
