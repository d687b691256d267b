"""The forms in which a caller gives audio: a path, the bytes of a file, an open file, or samples."""

import io
import logging
import numbers
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.samples import on_int16_scale
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
Audio = str | os.PathLike[str] | bytes | IO[bytes] | Array
_BYTES = (bytes, bytearray, memoryview)
# Microphones that record one scene correlate at least this much; separate recordings hardly at all.
_LEAST_CHANNEL_CORRELATION = 0.3


def name_of(audio: Audio) -> str:
    return str(audio) if isinstance(audio, str | os.PathLike) else "the audio"


def log_notes(audio: Audio, loader: AudioLoader) -> None:
    for note in loader.notes:
        log.info("%s: %s", name_of(audio), note)


def no_speech(audio: Audio) -> AudioError:
    return AudioError(f"{name_of(audio)}: no speech. It is silent or too short, or holds only other sounds.")


def rereadable(audio: Audio) -> Audio:
    """A pipe gives its bytes only once, so they are kept."""
    if isinstance(audio, str | os.PathLike):
        return Path(audio).read_bytes() if Path(audio).is_fifo() else audio
    is_stream = hasattr(audio, "read") and not isinstance(audio, io.TextIOBase) and not _is_seekable(audio)
    return audio.read() if is_stream else audio  # type: ignore[union-attr]


def _is_seekable(file: Any) -> bool:
    return hasattr(file, "seekable") and file.seekable()


def _as_array(audio: Any) -> Array:
    if hasattr(audio, "detach"):  # A torch tensor, which may be on a GPU, have a gradient, or be of a type NumPy lacks.
        audio = audio.detach().cpu()
        audio = audio.float() if audio.is_floating_point() else audio
    if (array := np.asarray(audio)).ndim == 0:
        raise UserError(f"audio is a path, the bytes of a file, an open file or samples, not a {type(audio).__name__}.")
    return array


def is_list_of_recordings(audio: Audio | Sequence[Audio]) -> bool:
    return isinstance(audio, list | tuple) and not (audio and isinstance(audio[0], numbers.Number))


def _might_be_a_batch(audio: Any) -> bool:
    """Whether (rows, samples) could be anything but stereo. Its first row alone would be used."""
    if getattr(audio, "ndim", 1) != 2 or not 1 < audio.shape[0] < audio.shape[1]:
        return False
    if audio.shape[0] > 2:
        return True
    left, right = _as_array(audio).astype(np.float64)
    return bool(abs(left @ right) < _LEAST_CHANNEL_CORRELATION * np.linalg.norm(left) * np.linalg.norm(right))


def as_recordings(audio: Audio | Sequence[Audio], channel_is_chosen: bool) -> list[Audio]:
    if is_list_of_recordings(audio):
        if not audio:
            raise UserError("no audio was given.")
        return list(audio)  # type: ignore[arg-type]
    if not channel_is_chosen and _might_be_a_batch(audio):
        raise UserError(
            "this array has several rows. If they are a batch, pass list(audio). If they are channels, "
            "pass the row that you mean, or load the model with channel=N."
        )
    return [audio]  # type: ignore[list-item]


def _blocks_of_open_file(file: IO[bytes], loader: AudioLoader) -> Iterator[Array]:
    if isinstance(file, io.TextIOBase):
        raise UserError("the audio file is open as text. Open it with 'rb'.")
    if _is_seekable(file):  # Whoever wrote or checked an upload has left it at its end.
        file.seek(0)
    with tempfile.TemporaryFile() as copy:  # It has no name, so not even a killed process leaves it behind.
        shutil.copyfileobj(file, copy)
        copy.flush()
        path = Path(f"/dev/fd/{copy.fileno()}")
        try:
            yield from loader.stream(path)
        except AudioError as error:
            raise AudioError(str(error).replace(str(path), "the audio")) from None


def sample_blocks(audio: Audio, sample_rate: int | None, loader: AudioLoader) -> Iterator[Array]:
    """One channel at the loader's rate, on the int16 scale. `sample_rate` is that of samples in an array."""
    if isinstance(audio, str | os.PathLike):
        return loader.stream(Path(audio))
    if isinstance(audio, _BYTES):
        return _blocks_of_open_file(io.BytesIO(audio), loader)
    if hasattr(audio, "read"):
        return _blocks_of_open_file(audio, loader)  # type: ignore[arg-type]
    samples, rate = on_int16_scale(_as_array(audio)), sample_rate or loader.rate
    loader.note_conversions(rate, samples.shape[1])
    return iter([loader.resample(loader.pick_channel(samples), rate)])
