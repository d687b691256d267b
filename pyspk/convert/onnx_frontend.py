"""A model's front end in operations that trace into ONNX: one whole recording, and no branch on its length."""

import numpy as np
import torch
from torch import Tensor, nn

from pyspk.features import decibels, matrices
from pyspk.features.options import DecibelFbankOptions, FbankOptions, MfccOptions, SpectralOptions, VadOptions
from pyspk.features.spectral import dither_noise
from pyspk.util.arrays import Array


def length_of(values: Tensor) -> Tensor:
    """Unlike `len`, it stays a variable in a trace."""
    return torch.ones_like(values, dtype=torch.long).sum()


def windows_of(frames: Tensor, shift: int, width: int) -> Tensor:
    """The positions (frames, width) of each frame's samples. There is always one frame, since ONNX minds empty sums."""
    return torch.arange(frames.clamp_min(1))[:, None] * shift + torch.arange(width)  # type: ignore[call-overload]


def running_sums(values: Tensor) -> Tensor:
    """(n, ...) -> (n + 1, ...): the sum of what comes before each position."""
    return torch.cat([torch.zeros_like(values[:1]), values.cumsum(dim=0)])


def _fourier(frames: Array, size: int) -> Tensor:
    """What a frame is multiplied by for the real and the imaginary parts of its spectrum, after the map `frames`."""
    spectra = np.fft.rfft(frames.astype(float), size)
    return torch.from_numpy(np.hstack([spectra.real, spectra.imag])).float()


def _power(frames: Tensor, fourier: Tensor) -> Tensor:
    real, imaginary = (frames @ fourier).chunk(2, dim=1)
    return real * real + imaginary * imaginary


def _log_energy(frames: Tensor, floor: float = 0.0) -> Tensor:
    return (frames * frames).sum(dim=1).clamp_min(max(floor, matrices.LOG_FLOOR)).log()


class KaldiFeatures(nn.Module):
    def __init__(self, options: SpectralOptions) -> None:
        super().__init__()
        self._options = options
        emphasis = np.eye(options.window_samples) - options.preemphasis_coefficient * np.eye(
            options.window_samples, k=1
        )
        emphasis[0, 0] -= options.preemphasis_coefficient
        taper = emphasis * matrices.window(options)
        self._taper, self._fourier = torch.from_numpy(taper).float(), _fourier(taper, options.fft_size)

    def _frames(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        options, total = self._options, length_of(samples)
        length, shift = options.window_samples, options.shift_samples
        count = (total + (shift - length if options.snip_edges else shift // 2)).clamp_min(0) // shift
        positions = windows_of(count, shift, length)
        left = 0 if options.snip_edges else length // 2 - shift // 2
        folded = (positions - left) % (2 * total)
        frames = samples[torch.minimum(folded, 2 * total - 1 - folded)]
        if options.dither:
            noise = torch.from_numpy(dither_noise(options))
            frames = frames + noise[positions % len(noise)]
        return frames - frames.mean(dim=1, keepdim=True) if options.remove_dc_offset else frames, count

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(samples,) on the int16 scale -> features (frames, dim), log energy (frames,), and how many are real"""
        options = self._options
        frames, count = self._frames(samples)
        energy = _log_energy(frames if options.raw_energy else frames @ self._taper, options.energy_floor)
        spectrum = _power(frames, self._fourier)
        if isinstance(options, FbankOptions) and not options.use_power:
            spectrum = spectrum.sqrt()
        features = spectrum @ torch.from_numpy(matrices.mel_banks(options))
        if not isinstance(options, FbankOptions) or options.use_log_fbank:
            features = features.clamp_min(matrices.LOG_FLOOR).log()
        if isinstance(options, MfccOptions):
            features = features @ torch.from_numpy(matrices.cepstral_transform(options))
            energy, features = energy if options.use_energy else features[:, 0], features[:, 1:]
        if options.use_energy or isinstance(options, MfccOptions):
            parts = [energy[:, None], features]
            features = torch.cat(parts[::-1] if options.htk_compat else parts, dim=1)
        return features, energy, count


class DecibelFeatures(nn.Module):
    def __init__(self, options: DecibelFbankOptions) -> None:
        super().__init__()
        self._options = options
        self._fourier = _fourier(np.diag(decibels.window(options)), options.fft_size)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `KaldiFeatures`."""
        size, shift = self._options.fft_size, self._options.shift_samples
        padded = torch.cat([torch.zeros(size // 2), samples, torch.zeros(size // 2)])
        count = (length_of(padded) - size) // shift + 1
        frames = padded[windows_of(count, shift, size)]
        power = _power(frames, self._fourier) @ torch.from_numpy(decibels.mel_banks(self._options))
        levels = 10 * power.clamp_min(decibels.POWER_FLOOR).log10()
        energy = _log_energy(frames - frames.mean(dim=1, keepdim=True))
        return levels.maximum(levels.max() - decibels.RANGE_DB), energy, count


def energy_speech(options: VadOptions, energy: Tensor) -> Tensor:
    """(frames,) -> whether each frame is speech"""
    threshold = options.vad_energy_threshold + options.vad_energy_mean_scale * energy.double().mean()
    loud_before = running_sums((energy > threshold.float()).long())
    frame = torch.arange(energy.shape[0])
    start = (frame - options.vad_frames_context).clamp_min(0)
    end = torch.minimum(frame + options.vad_frames_context + 1, length_of(energy))
    return (loud_before[end] - loud_before[start]).float() >= (end - start).float() * options.vad_proportion_threshold


def sliding_cmn(features: Tensor, window: int) -> Tensor:
    frames = length_of(features[:, 0])
    width = frames.clamp_max(window)
    start = torch.minimum((torch.arange(features.shape[0]) - width // 2).clamp_min(0), frames - width)
    sums = running_sums(features.double())
    return features - (sums[start + width] - sums[start]).float() / width
