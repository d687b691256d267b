"""Kaldi's MFCC and fbank features: their options, with Kaldi's names and defaults, and their computation in NumPy."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from pyspk.data.recording import INT16_SCALE, MAX_RATE
from pyspk.features import matrices
from pyspk.features.fourier import magnitudes
from pyspk.features.interfaces import FeatureFunction, FeatureOptions
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

WINDOW_TYPES = ("povey", "hamming", "hanning", "rectangular", "sine", "blackman")
_BLOCK_FRAMES = 512  # They fit the processor's cache.
_BANKS_PER_BAND = 8
_DITHER_PERIOD = 1 << 18


@dataclass(frozen=True)
class SpectralOptions(FeatureOptions):
    """What compute-mfcc-feats and compute-fbank-feats share."""

    sample_frequency: float = 16000.0
    frame_length: float = 25.0
    frame_shift: float = 10.0
    dither: float = 1.0
    preemphasis_coefficient: float = 0.97
    remove_dc_offset: bool = True
    window_type: str = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    snip_edges: bool = True
    num_mel_bins: int = 23
    low_freq: float = 20.0
    high_freq: float = 0.0
    use_energy: bool = False
    energy_floor: float = 0.0
    raw_energy: bool = True
    htk_compat: bool = False
    # Accepted for Kaldi's sake: pyspk always resamples.
    allow_downsample: bool = dataclasses.field(default=False, compare=False)
    allow_upsample: bool = dataclasses.field(default=False, compare=False)

    def __post_init__(self) -> None:
        if self.window_type not in WINDOW_TYPES:
            raise UserError(f"--window-type is '{self.window_type}'; choose from {', '.join(WINDOW_TYPES)}.")
        if self.sample_frequency > MAX_RATE:
            raise UserError(f"--sample-frequency is at most {MAX_RATE}.")
        if self.shift_samples < 1 or not 2 <= self.window_samples <= 1 << 16:
            raise UserError("--frame-length and --frame-shift are in milliseconds, and --sample-frequency in Hz.")
        if not 0 <= self.low_freq < self.top_freq <= self.sample_frequency / 2:
            raise UserError(
                f"--low-freq={self.low_freq:g} and --high-freq={self.high_freq:g} must be in order, "
                f"between 0 and half of --sample-frequency={self.sample_frequency:g}."
            )
        if not 3 <= self.num_mel_bins <= self.fft_size // 2:
            raise UserError(f"--num-mel-bins must be between 3 and {self.fft_size // 2}.")

    @property
    def rate(self) -> int:
        return round(self.sample_frequency)

    @property
    def window_samples(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_length)

    @property
    def shift_samples(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_shift)

    @property
    def fft_size(self) -> int:
        return 1 << (self.window_samples - 1).bit_length() if self.round_to_power_of_two else self.window_samples

    @property
    def top_freq(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    def window(self) -> Array:
        return matrices.window(self.window_type, self.window_samples, self.blackman_coeff)

    def mel_banks(self) -> Array:
        """(fft_size // 2 + 1, bins), for the spectrum of samples on the int16 scale."""
        frequencies = np.fft.rfftfreq(self.fft_size, 1 / self.sample_frequency)
        return matrices.mel_banks(frequencies, self.low_freq, self.top_freq, self.num_mel_bins)

    def dither_noise(self) -> Array:
        """One period of it. RandomState's stream is frozen across NumPy versions."""
        return np.random.RandomState(0).standard_normal(_DITHER_PERIOD).astype(np.float32) * self.dither

    def extractor(self) -> FeatureFunction:
        return FeatureExtractor(self)


@dataclass(frozen=True)
class MfccOptions(SpectralOptions):
    kind: ClassVar[str] = "mfcc"
    default_conf: ClassVar[str | None] = "mfcc.conf"
    use_energy: bool = True
    num_ceps: int = 13
    cepstral_lifter: float = 22.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.num_ceps <= self.num_mel_bins:
            raise UserError(f"--num-ceps={self.num_ceps} must be between 1 and --num-mel-bins={self.num_mel_bins}.")

    @property
    def dim(self) -> int:
        return self.num_ceps

    @property
    def starts_with_energy(self) -> bool:
        return not self.htk_compat

    def cepstral_transform(self) -> Array:
        return matrices.cepstral_transform(self.num_mel_bins, self.num_ceps, self.cepstral_lifter, self.htk_compat)


@dataclass(frozen=True)
class FbankOptions(SpectralOptions):
    kind: ClassVar[str] = "fbank"
    default_conf: ClassVar[str | None] = "fbank.conf"
    use_log_fbank: bool = True
    use_power: bool = True

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy

    @property
    def starts_with_energy(self) -> bool:
        return self.use_energy and not self.htk_compat


@dataclass(frozen=True)
class UnitFbankOptions(FbankOptions):
    """Kaldi's fbanks of samples between -1 and 1, whose quietest bins reach the floor of the logarithm."""

    kind: ClassVar[str] = "fbank-unit"
    default_conf: ClassVar[str | None] = None
    dither: float = 0.0
    num_mel_bins: int = 80

    def mel_banks(self) -> Array:
        return super().mel_banks() * np.float32(INT16_SCALE ** (-2.0 if self.use_power else -1.0))


class _MelBanks:
    """Most of the banks' matrix is zero, so it is applied a band at a time."""

    def __init__(self, options: SpectralOptions) -> None:
        banks, self._bins = options.mel_banks(), options.num_mel_bins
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
        self._window = options.window()
        self._averaging = np.full(options.window_samples, options.remove_dc_offset / options.window_samples)
        self._banks = _MelBanks(options)
        self._cepstra = options.cepstral_transform() if isinstance(options, MfccOptions) else None
        if options.dither:
            block_samples = _BLOCK_FRAMES * options.shift_samples + options.window_samples
            self._noise = np.resize(options.dither_noise(), _DITHER_PERIOD + block_samples)

    def __call__(self, blocks: Iterable[Array]) -> tuple[Array, Array]:
        """From consecutive blocks of samples: features (frames, dim), and the energy (frames,) that VAD goes by."""
        options, done = self.options, 0
        features, energies = [np.zeros((0, options.dim), np.float32)], [np.zeros(0, np.float32)]
        padded = np.zeros((_BLOCK_FRAMES, options.fft_size), np.float32)
        for samples, count in self._complete_frames(blocks):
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

    def _complete_frames(self, blocks: Iterable[Array]) -> Iterator[tuple[Array, int]]:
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
