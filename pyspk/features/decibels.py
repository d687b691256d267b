"""SpeechBrain's fbanks, computed in blocks of frames."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pyspk.data.recording import INT16_SCALE
from pyspk.features.fourier import magnitudes
from pyspk.features.matrices import LOG_FLOOR
from pyspk.features.options import DecibelFbankOptions
from pyspk.util.arrays import Array

POWER_FLOOR = 1e-10
# Levels are raised to this far below the utterance's peak.
RANGE_DB = 80
_BLOCK_FRAMES = 256


def window(options: DecibelFbankOptions) -> Array:
    """A periodic Hamming window, (fft_size,), that also takes samples from the int16 scale to ±1."""
    hamming = np.hamming(options.tapered_samples + 1)[:-1] / INT16_SCALE
    spare = options.fft_size - len(hamming)
    return np.pad(hamming, (spare // 2, spare - spare // 2)).astype(np.float32)


def mel_banks(options: DecibelFbankOptions) -> Array:
    """(fft_size // 2 + 1, bins). Unlike Kaldi's, a triangle is symmetric in Hz: it reaches down to the last centre."""
    points = np.geomspace(700 + options.low_freq, 700 + options.high_freq, options.num_mel_bins + 2) - 700
    centres, half_widths = points[1:-1], np.diff(points)[:-1]
    frequencies = np.linspace(0, options.rate // 2, options.fft_size // 2 + 1)
    return np.maximum(0, 1 - np.abs(frequencies[:, None] - centres) / half_widths).astype(np.float32)


class DecibelExtractor:
    def __init__(self, options: DecibelFbankOptions) -> None:
        self._options, self._window, self._banks = options, window(options), mel_banks(options)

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
