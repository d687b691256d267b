"""Decoding audio files and wav.scp commands to float32 samples on the int16 scale, as Kaldi has them."""

import io
import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import soundfile
import soxr

from pyspk.data import libsndfile
from pyspk.data.recording import INT16_SCALE, AudioError, Recording, check_rate, resampled, within_limits
from pyspk.data.tracks import with_other_tracks
from pyspk.kaldi.streams import as_file, open_input, split_offset
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import write_bytes

# These say that a file is meant to hold audio. What decodes it depends on its content alone.
AUDIO_SUFFIXES = {
    *(".wav", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".wv"),
    *(".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aac", ".amr", ".wma", ".mka"),
    *(".mp4", ".webm", ".3gp", ".mov", ".mkv", ".avi"),
}
_COPY_BYTES = 1 << 20
_PLAIN_FLAC = re.compile(r"""flac(?:\s+-[cds]+)+\s+('[^']*'|[^\s|;&$`<>()*?~"'\\]+)\s*\|""")


def plain_file(entry: str) -> str | None:
    """The file behind a wav.scp value, if no command has to run: a path, or `flac -c -d -s FILE |`."""
    if not entry.endswith("|"):
        return entry
    match = _PLAIN_FLAC.fullmatch(entry)
    return shlex.split(match[1])[0] if match else None


def _copy_record(archive: IO[bytes], target: IO[bytes]) -> None:
    """Kaldi's archives hold WAV files as they are. ESPnet's put AUDIO and a size before a file of any format."""
    mark = archive.read(4)
    if mark == b"RIFF":
        size = archive.read(4)
        target.write(mark + size)
    elif mark + archive.read(1) == b"AUDIO":
        size = archive.read(int.from_bytes(archive.read(1)))
    else:
        raise AudioError("no audio starts at this place in the archive")
    missing = int.from_bytes(size, "little")
    while missing:
        if not (part := archive.read(min(missing, _COPY_BYTES))):
            raise AudioError("truncated: the archive ends within this recording")
        missing -= target.write(part)
    target.flush()


def _locate(entry: str | Path, stack: ExitStack) -> tuple[Path, bool]:
    """A plain file with the audio of `entry`, and whether a command wrote it."""
    name = str(entry) if isinstance(entry, Path) else plain_file(entry)
    if name is None:
        return stack.enter_context(as_file(entry)), True
    if Path(name).is_fifo():
        return stack.enter_context(as_file(Path(name))), True
    if isinstance(entry, str) and split_offset(name)[1] and not Path(name).exists():
        record = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        with open_input(name) as archive:
            _copy_record(archive, record)
        return Path(record.name), False
    return Path(name), False


def _decode(path: Path, from_command: bool, stack: ExitStack, track: int = 0) -> Recording:
    file = stack.enter_context(path.open("rb", buffering=0))
    outruns_header = libsndfile.wav_outruns_its_header(file, from_command)
    if not outruns_header and (recording := libsndfile.decode(file, stack, from_command)):
        return within_limits(recording)

    from pyspk.data import ffmpeg  # Slow to import, and most corpora never need it.

    return within_limits(ffmpeg.decode(file, stack, outruns_header, track))


@contextmanager
def open_audio(entry: str | Path, all_tracks: bool = False) -> Iterator[Recording]:
    """Open a wav.scp value or, as a `Path`, a file whose name is never run.

    With `all_tracks`, the channels of further sound tracks follow those of the first.
    """
    with ExitStack() as stack:
        try:
            decode = partial(_decode, *_locate(entry, stack), stack)
            recording = decode()
            if all_tracks:
                recording = with_other_tracks(recording, decode)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise AudioError(f"{entry}: {error.strerror}") from None
        except UserError as error:
            raise AudioError(f"{entry}: {error}") from None
        try:
            yield recording
        except AudioError as error:
            raise AudioError(f"{entry}: {error}") from None


def starts_as_audio(entry: str | Path) -> bool:
    try:
        with open_audio(entry) as recording:
            next(recording.blocks)
    except AudioError:
        return False
    return True


@dataclass
class AudioLoader:
    """Gives one channel at one sample rate, and counts in `notes` the recordings that needed converting."""

    rate: int
    channel: int = 0
    notes: Counter[str] = field(default_factory=Counter)
    all_tracks: bool = False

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
        check_rate(rate)
        return wave if rate == self.rate else soxr.resample(wave, rate, self.rate)

    def convert(self, recording: Recording, channel: int | None = None) -> Iterator[Array]:
        """Yield blocks (samples,). `channel` is one that a segment names."""
        self.note_conversions(recording.rate, recording.channels, channel)
        if recording.unread_tracks:
            self.notes["with further sound tracks, which were not read"] += 1
        yield from resampled(
            (self.pick_channel(block, channel) for block in recording.blocks), recording.rate, self.rate
        )

    def stream(self, entry: str | Path) -> Iterator[Array]:
        """Yield the recording in blocks, so that its length does not matter."""
        with open_audio(entry, self.all_tracks) as recording:
            yield from self.convert(recording)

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
