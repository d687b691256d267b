"""MFCC and fbank features, computed in blocks of frames that fit the processor's cache."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from pyspk.features import matrices
from pyspk.features.fourier import magnitudes
from pyspk.features.options import FbankOptions, FeatureFunction, FeatureOptions, MfccOptions, SpectralOptions
from pyspk.util.arrays import Array

_BLOCK_FRAMES = 256
_BANKS_PER_BAND = 16
_DITHER_PERIOD = 1 << 18


def dither_noise(options: SpectralOptions) -> Array:
    """One period of it. RandomState's stream is frozen across NumPy versions."""
    return np.random.RandomState(0).standard_normal(_DITHER_PERIOD).astype(np.float32) * options.dither


class _MelBanks:
    """Most of the banks' matrix is zero, so it is applied a band at a time."""

    def __init__(self, options: SpectralOptions) -> None:
        banks, self._bins = matrices.mel_banks(options), options.num_mel_bins
        self._bands = []
        for first in range(0, self._bins, _BANKS_PER_BAND):
            columns = slice(first, first + _BANKS_PER_BAND)
            used = np.flatnonzero(banks[:, columns].any(axis=1))
            rows = slice(used[0], used[-1] + 1)
            self._bands.append((rows, columns, banks[rows, columns].copy()))

    def __call__(self, spectra: Array) -> Array:
        """(frames, frequencies) -> (frames, bins)"""
        energies = np.empty((len(spectra), self._bins), np.float32)
        for rows, columns, weights in self._bands:
            np.matmul(spectra[:, rows], weights, out=energies[:, columns])
        return energies


class FeatureExtractor:
    """Turns samples on the int16 scale into features.

    Dither is one fixed noise sequence that starts with each utterance, so the same audio always gives the same result.
    """

    def __init__(self, options: SpectralOptions) -> None:
        self.options = options
        self._window = matrices.window(options)
        self._averaging = np.full(options.window_samples, options.remove_dc_offset / options.window_samples)
        self._banks = _MelBanks(options)
        self._cepstra = matrices.cepstral_transform(options) if isinstance(options, MfccOptions) else None
        if options.dither:
            block_samples = _BLOCK_FRAMES * options.shift_samples + options.window_samples
            self._noise = np.resize(dither_noise(options), _DITHER_PERIOD + block_samples)

    def __call__(self, blocks: Iterable[Array]) -> tuple[Array, Array]:
        """From consecutive blocks of samples: features (frames, dim), and the energy (frames,) that VAD goes by."""
        options, done = self.options, 0
        features, energies = [np.zeros((0, options.dim), np.float32)], [np.zeros(0, np.float32)]
        padded = np.zeros((_BLOCK_FRAMES, options.fft_size), np.float32)
        for samples, count in self._whole_frames(blocks):
            if options.dither:
                phase = done * options.shift_samples % _DITHER_PERIOD
                samples = samples + self._noise[phase : phase + len(samples)]
            block, energy = self._compute(samples, padded[:count])
            features.append(block)
            energies.append(energy)
            done += count
        return np.concatenate(features), np.concatenate(energies)

    def _mirrored(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """The samples with the mirrored edges that --snip-edges=false implies."""
        length, shift = self.options.window_samples, self.options.shift_samples
        left = length // 2 - shift // 2
        held, total, started = np.zeros(0, np.float32), 0, False
        for block in blocks:
            total += len(block)
            held = np.concatenate([held, block]) if len(held) else block
            if len(held) > 2 * (length + shift):
                if not started:
                    yield held[:left][::-1] if left > 0 else held[:0]
                    held, started = held[max(0, -left) :], True
                yield held[:-length]
                held = held[-length:]
        if frames := (total + shift // 2) // shift:
            right = (frames - 1) * shift + length - left - total
            ends = np.pad(held, (0 if started else max(0, left), max(0, right)), "symmetric")
            yield ends[0 if started else max(0, -left) : len(ends) + min(0, right)]

    def _whole_frames(self, blocks: Iterable[Array]) -> Iterator[tuple[Array, int]]:
        """Yield (samples, frame count) for runs of up to _BLOCK_FRAMES frames."""
        length, shift = self.options.window_samples, self.options.shift_samples
        pending, start = np.zeros(0, np.float32), 0

        def take(at_least: int) -> Iterator[tuple[Array, int]]:
            nonlocal start
            while (count := min((len(pending) - start - length) // shift + 1, _BLOCK_FRAMES)) >= at_least:
                yield pending[start : start + (count - 1) * shift + length], count
                start += count * shift

        for block in blocks if self.options.snip_edges else self._mirrored(blocks):
            pending, start = np.concatenate([pending[start:], block], dtype=np.float32), max(0, start - len(pending))
            yield from take(_BLOCK_FRAMES)
        yield from take(1)

    def _compute(self, samples: Array, padded: Array) -> tuple[Array, Array]:
        options = self.options
        length, shift, emphasis = options.window_samples, options.shift_samples, options.preemphasis_coefficient

        def framed(signal: Array) -> Array:
            return np.ndarray(
                (len(padded), length), signal.dtype, signal, 0, (shift * signal.itemsize, signal.itemsize)
            )

        # Frames overlap, so whatever can be done once on the waveform is. Energy is a difference: it needs float64.
        precise = framed(samples.astype(np.float64))
        mean = np.vecdot(precise, self._averaging)
        emphasised = samples.copy()
        emphasised[1:] -= np.float32(emphasis) * samples[:-1]
        windowed = padded[:, :length]
        with np.errstate():  # It also restores the buffer size.
            np.setbufsize(16)  # NumPy then works on the rows where they are, and does not gather them first.
            np.subtract(framed(emphasised), ((1 - emphasis) * mean).astype(np.float32)[:, None], out=windowed)
            windowed[:, 0] = (1 - emphasis) * (precise[:, 0] - mean)
            windowed *= self._window
        power = np.vecdot(precise, precise) - length * mean**2 if options.raw_energy else np.vecdot(windowed, windowed)
        energy = np.log(np.maximum(power, max(options.energy_floor, matrices.LOG_FLOOR))).astype(np.float32)

        spectrum = magnitudes(padded, options.fft_size)
        if not isinstance(options, FbankOptions) or options.use_power:
            spectrum *= spectrum
        features = self._banks(spectrum)
        if not isinstance(options, FbankOptions) or options.use_log_fbank:
            np.log(np.maximum(features, matrices.LOG_FLOOR, out=features), out=features)
        if self._cepstra is not None:
            features = features @ self._cepstra
            if options.use_energy:
                features[:, 0] = energy
            energy = features[:, 0].copy()
        elif options.use_energy:
            features = np.column_stack([energy, features])
        if options.htk_compat and (options.use_energy or self._cepstra is not None):
            features = np.roll(features, -1, axis=1)
        return features, energy


@cache
def extractor_for(options: FeatureOptions) -> FeatureFunction:
    return options.extractor()
