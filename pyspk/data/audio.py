"""Decoding audio files and wav.scp commands to float32 samples on the int16 scale, as Kaldi has them."""

import io
import re
import shlex
import shutil
import struct
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile
import soxr

from pyspk.kaldi.streams import as_file, open_input, split_offset
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import write_bytes

INT16_SCALE = 32768
_CONTAINER_SUFFIXES = {".m4a", ".mp4", ".aac", ".webm"}
AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".sph", ".aif", ".aiff", *_CONTAINER_SUFFIXES}
_BLOCK_SAMPLES = 1 << 20
# What programs put in a WAV header when they cannot know the length.
_STREAMED_SIZE_FROM = 0x7FFF0000
_PLAIN_FLAC = re.compile(r"""flac(?:\s+-[cds]+)+\s+('[^']*'|[^\s|;&$`<>()*?~"'\\]+)\s*\|""")


class AudioError(UserError):
    """One recording cannot be used. Steps over many recordings list it and go on."""


@dataclass
class Recording:
    """Open audio: `blocks` yields (samples, channels)."""

    rate: int
    channels: int
    blocks: Iterator[Array]


def plain_file(entry: str) -> str | None:
    """The file behind a wav.scp value, if no command has to run: a path, or `flac -c -d -s FILE |`."""
    if not entry.endswith("|"):
        return entry
    match = _PLAIN_FLAC.fullmatch(entry)
    return shlex.split(match[1])[0] if match else None


def _wav_data_chunk(path: Path) -> tuple[int, int] | None:
    """Of a WAV file: where its samples start, and the size that the header gives them."""
    with path.open("rb") as file:
        if file.read(12)[:4] != b"RIFF":
            return None
        while len(header := file.read(8)) == 8:
            name, size = struct.unpack("<4sI", header)
            if name == b"data":
                return file.tell(), size
            file.seek(size + size % 2, 1)
    return None


def _whole_wav(path: Path, stack: ExitStack, streamed: bool) -> Path:
    """libsndfile reads a truncated WAV without complaint, and nothing from one whose header gives size 0."""
    start, size = _wav_data_chunk(path) or (0, -1)
    available = path.stat().st_size - start
    if available < size < _STREAMED_SIZE_FROM and not streamed:
        raise AudioError(f"truncated: the header promises {size} bytes of audio, the file has {available}")
    if size != 0:
        return path
    patched = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
    shutil.copyfile(path, patched.name)
    patched.seek(start - 4)
    patched.write(struct.pack("<I", min(available, 0xFFFFFFFF)))
    patched.flush()
    return Path(patched.name)


def _check_ogg_ends(path: Path) -> None:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - (1 << 17)))
        tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise AudioError("truncated: the Ogg stream has no last page")


def _sound_blocks(sound: soundfile.SoundFile) -> Iterator[Array]:
    whole = sound.subtype == "PCM_16"  # Reading these as they are stored is several times faster.
    count = 0
    while len(block := sound.read(_BLOCK_SAMPLES, "int16" if whole else "float32", always_2d=True)):
        count += len(block)
        if not whole and not np.isfinite(block).all():
            raise AudioError("holds NaN or infinite samples")
        yield block.astype(np.float32) if whole else block * np.float32(INT16_SCALE)
    if not count:
        raise AudioError("holds no samples")
    # The length of an MP3 file may be only an estimate.
    if count < sound.frames * (0.9 if sound.format == "MP3" else 1):
        raise AudioError(f"truncated: {count} of {sound.frames} samples")


def _open_container(path: Path, stack: ExitStack) -> Recording:
    import av

    def blocks() -> Iterator[Array]:
        to_float = av.AudioResampler(format="fltp")
        try:
            for frame in container.decode(stream):
                for converted in to_float.resample(frame):
                    yield converted.to_ndarray().T * np.float32(INT16_SCALE)
        except av.FFmpegError as error:
            raise AudioError(f"corrupt: {error.strerror}") from None

    try:
        # Naming the format and passing an open file keeps FFmpeg from following playlists or URLs.
        kind = {".aac": "aac", ".webm": "matroska"}.get(path.suffix.lower(), "mov")
        container = stack.enter_context(av.open(stack.enter_context(path.open("rb")), "r", format=kind))
        stream = container.streams.audio[0]
    except (av.FFmpegError, IndexError):
        raise AudioError("not audio, or corrupt") from None
    return Recording(stream.rate, stream.channels, blocks())


def _locate(entry: str | Path, stack: ExitStack) -> Path:
    """A whole, plain file with the audio of `entry`."""
    name = str(entry) if isinstance(entry, Path) else plain_file(entry)
    if name is None:
        return _whole_wav(stack.enter_context(as_file(entry)), stack, streamed=True)
    if isinstance(entry, str) and split_offset(name)[1] and not Path(name).exists():  # A record of a WAV archive.
        record = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        with open_input(name) as archive:
            header = archive.read(8)
            record.write(header + archive.read(int.from_bytes(header[4:], "little") if header[:4] == b"RIFF" else 0))
        record.flush()
        name = record.name
    return _whole_wav(Path(name), stack, streamed=False)


@contextmanager
def open_audio(entry: str | Path) -> Iterator[Recording]:
    """Open a wav.scp value or, as a `Path`, a file whose name is never run."""
    with ExitStack() as stack:
        try:
            path = _locate(entry, stack)
            if path.suffix.lower() in _CONTAINER_SUFFIXES:
                recording = _open_container(path, stack)
            else:
                sound = stack.enter_context(soundfile.SoundFile(path))
                if sound.format == "OGG":
                    _check_ogg_ends(path)
                recording = Recording(sound.samplerate, sound.channels, _sound_blocks(sound))
        except soundfile.LibsndfileError as error:
            raise AudioError(f"{entry}: empty, corrupt or not audio ({error.error_string})") from None
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise AudioError(f"{entry}: {error.strerror}") from None
        except UserError as error:
            raise AudioError(f"{entry}: {error}") from None
        try:
            yield recording
        except (soundfile.LibsndfileError, AudioError) as error:
            raise AudioError(f"{entry}: {error}") from None


@dataclass
class AudioLoader:
    """Gives one channel at one sample rate, and counts in `notes` the recordings that needed converting."""

    rate: int
    channel: int = 0
    notes: Counter[str] = field(default_factory=Counter)

    def note_conversions(self, rate: int, channels: int, channel: int | None = None) -> None:
        if rate > self.rate:
            self.notes[f"resampled from {rate} Hz to {self.rate} Hz"] += 1
        elif rate < self.rate:
            self.notes[f"upsampled from {rate} Hz to {self.rate} Hz, with nothing above {rate // 2} Hz"] += 1
        if channels > 1 and channel is None:
            self.notes[f"with several channels, of which channel {self.channel} was used"] += 1

    def pick_channel(self, samples: Array, channel: int | None = None) -> Array:
        """From (samples, channels). The loader's own channel choice does not apply to mono audio."""
        if channel is None:
            channel = self.channel if samples.shape[1] > 1 else 0
        if channel >= samples.shape[1]:
            raise AudioError(f"has no channel {channel}, only {samples.shape[1]} (the first is 0)")
        return np.ascontiguousarray(samples[:, channel])

    def resample(self, wave: Array, rate: int) -> Array:
        return wave if rate == self.rate else soxr.resample(wave, rate, self.rate)

    def stream(self, entry: str | Path) -> Iterator[Array]:
        """Yield the recording in blocks, so that its length does not matter."""
        with open_audio(entry) as recording:
            self.note_conversions(recording.rate, recording.channels)
            blocks = (self.pick_channel(block) for block in recording.blocks)
            if recording.rate == self.rate:
                yield from blocks
            else:
                resampler = soxr.ResampleStream(recording.rate, self.rate, 1)
                yield from map(resampler.resample_chunk, blocks)
                yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def load(self, entry: str | Path) -> Array:
        return join_blocks(self.stream(entry))


def join_blocks(blocks: Iterator[Array]) -> Array:
    parts = list(blocks)
    if not sum(map(len, parts)):
        raise AudioError("holds no samples")
    return np.concatenate(parts)


def as_int16(wave: Array) -> Array:
    """Rounded, and turned down if it would clip."""
    peak = float(np.abs(wave).max())
    scaled = wave if peak <= INT16_SCALE else wave * (INT16_SCALE / peak)
    return np.minimum(np.round(scaled), INT16_SCALE - 1).astype(np.int16)


def write_audio(path: Path, wave: Array, rate: int) -> None:
    """Write 16-bit WAV."""
    content = io.BytesIO()
    soundfile.write(content, as_int16(wave), rate, format="WAV")
    write_bytes(path, content.getvalue())
