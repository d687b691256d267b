"""Reading the recordings that augmentation draws on."""

import math
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import soundfile

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.recording import INT16_SCALE
from pyspk.util.arrays import Array

_LONG_CLIP_SECONDS = 10
_KEPT_CLIPS = 64


def _is_long_and_seekable(path: Path) -> bool:
    try:
        with soundfile.SoundFile(path) as sound:
            return sound.subtype.startswith("PCM") and sound.frames > _LONG_CLIP_SECONDS * sound.samplerate
    except soundfile.LibsndfileError:  # Another decoder may know it.
        return False


class Clips:
    """MUSAN's recordings last minutes, and a crop needs seconds. So of a long WAV or FLAC file only those are read."""

    def __init__(self, rate: int) -> None:
        self._loader = AudioLoader(rate)
        self.load = lru_cache(maxsize=_KEPT_CLIPS)(self._loader.load)
        self._is_read_in_parts = cache(_is_long_and_seekable)

    def _part(self, path: Path, samples: int, rng: np.random.Generator) -> Array | None:
        """None if the file is shorter."""
        try:
            with soundfile.SoundFile(path) as sound:
                needed = math.ceil(samples * sound.samplerate / self._loader.rate)
                if sound.frames < needed:
                    return None
                sound.seek(int(rng.integers(sound.frames - needed + 1)))
                part = sound.read(needed, "float32", always_2d=True)[:, 0] * np.float32(INT16_SCALE)
                return np.resize(self._loader.resample(part, sound.samplerate), samples)
        except soundfile.LibsndfileError as error:
            raise AudioError(f"{path}: corrupt ({error.error_string})") from None

    def excerpt(self, path: Path, samples: int, rng: np.random.Generator) -> Array:
        """From a random place. A clip that is too short repeats."""
        if self._is_read_in_parts(path) and (part := self._part(path, samples, rng)) is not None:
            return part
        clip = self.load(path)
        start = rng.integers(len(clip) - samples + 1 if len(clip) >= samples else len(clip))
        return clip.take(np.arange(start, start + samples), mode="wrap")
