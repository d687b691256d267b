"""SpeechBrain's fbanks, computed in blocks of frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pyspk.data.recording import INT16_SCALE
from pyspk.features.fourier import magnitudes
from pyspk.features.interfaces import FeatureFunction, FeatureOptions
from pyspk.features.matrices import LOG_FLOOR
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

POWER_FLOOR = 1e-10
# Levels are raised to this far below the utterance's peak.
RANGE_DB = 80
_BLOCK_FRAMES = 256


@dataclass(frozen=True)
class DecibelFbankOptions(FeatureOptions):
    """SpeechBrain's fbanks: decibels, from centred frames of samples between -1 and 1."""

    kind: ClassVar[str] = "fbank-speechbrain"
    sample_frequency: float = 16000.0
    frame_length: float = 25.0
    frame_shift: float = 10.0
    fft_size: int = 400
    num_mel_bins: int = 80
    low_freq: float = 0.0
    high_freq: float = 8000.0

    def __post_init__(self) -> None:
        if not 1 <= self.shift_samples <= self.tapered_samples <= self.fft_size <= 1 << 16:
            raise UserError("--frame-shift and --frame-length must be in order, and fit --fft-size, of up to 65536.")
        if not 0 <= self.low_freq < self.high_freq <= self.sample_frequency / 2:
            raise UserError("--low-freq and --high-freq must be in order, between 0 and half of --sample-frequency.")
        if not 3 <= self.num_mel_bins <= min(self.fft_size // 2, 1024):
            raise UserError(f"--num-mel-bins must be between 3 and {min(self.fft_size // 2, 1024)}.")

    @property
    def dim(self) -> int:
        return self.num_mel_bins

    @property
    def rate(self) -> int:
        return round(self.sample_frequency)

    @property
    def window_samples(self) -> int:
        return self.fft_size

    @property
    def tapered_samples(self) -> int:
        """The Hamming window's length. Zeros on both sides bring it to `fft_size`."""
        return round(self.sample_frequency / 1000 * self.frame_length)

    @property
    def shift_samples(self) -> int:
        return round(self.sample_frequency / 1000 * self.frame_shift)

    def window(self) -> Array:
        """A periodic Hamming window, (fft_size,), that also takes samples from the int16 scale to ±1."""
        hamming = np.hamming(self.tapered_samples + 1)[:-1] / INT16_SCALE
        spare = self.fft_size - len(hamming)
        return np.pad(hamming, (spare // 2, spare - spare // 2)).astype(np.float32)

    def mel_banks(self) -> Array:
        """(fft_size // 2 + 1, bins). Unlike Kaldi's, each triangle is symmetric in Hz."""
        points = np.geomspace(700 + self.low_freq, 700 + self.high_freq, self.num_mel_bins + 2) - 700
        centres, half_widths = points[1:-1], np.diff(points)[:-1]
        frequencies = np.linspace(0, self.rate // 2, self.fft_size // 2 + 1)
        return np.maximum(0, 1 - np.abs(frequencies[:, None] - centres) / half_widths).astype(np.float32)

    def extractor(self) -> FeatureFunction:
        return DecibelExtractor(self)


class DecibelExtractor:
    def __init__(self, options: DecibelFbankOptions) -> None:
        self._options, self._window, self._banks = options, options.window(), options.mel_banks()

    def _frames(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Runs of frames (count, fft_size), centred on the shifts, with zeros beyond the edges."""
        size, shift = self._options.fft_size, self._options.shift_samples
        pending = edge = np.zeros(size // 2, np.float32)
        is_empty = True
        for block in chain(blocks, [edge]):
            is_empty &= block is edge or not len(block)
            pending = np.concatenate([pending, block], dtype=np.float32)
            if len(pending) >= size and not is_empty:
                frames = sliding_window_view(pending, size)[::shift]
                yield from np.split(frames, range(_BLOCK_FRAMES, len(frames), _BLOCK_FRAMES))
                pending = pending[len(frames) * shift :]

    def __call__(self, blocks: Iterable[Array]) -> tuple[Array, Array]:
        """From consecutive blocks of samples: features (frames, dim), and the energy (frames,) that VAD goes by."""
        levels, energies = [np.zeros((0, self._options.dim), np.float32)], [np.zeros(0, np.float32)]
        for frames in self._frames(blocks):
            power = magnitudes(frames * self._window, self._options.fft_size) ** 2
            levels.append(10 * np.log10(np.maximum(power @ self._banks, POWER_FLOOR)))
            centred = frames - frames.mean(axis=1, keepdims=True)
            energies.append(np.log(np.maximum(np.vecdot(centred, centred), LOG_FLOOR)))
        features = np.concatenate(levels)
        np.maximum(features, features.max(initial=-np.inf) - RANGE_DB, out=features)
        return features, np.concatenate(energies)
