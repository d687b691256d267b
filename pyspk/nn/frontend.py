"""Features, CMN and feature augmentation in torch. Training and the ONNX export share the features and CMN."""

import numpy as np
import torch
from torch import Tensor, nn

from pyspk.features import decibels
from pyspk.features.matrices import LOG_FLOOR
from pyspk.features.options import (
    DecibelFbankOptions,
    FbankOptions,
    FeatureOptions,
    MfccOptions,
    SampleOptions,
    SpectralOptions,
)
from pyspk.util.errors import UserError

_CHANNEL_TERMS = 8


def length_of(values: Tensor) -> Tensor:
    """Of a vector. Unlike `len`, it stays a variable in a trace."""
    return torch.ones_like(values, dtype=torch.long).sum()


def running_sums(values: Tensor) -> Tensor:
    """(n, ...) -> (n + 1, ...): the sum of what comes before each position."""
    return torch.cat([torch.zeros_like(values[:1]), values.cumsum(dim=0)])


def sliding_cmn(features: Tensor, window: int) -> Tensor:
    """(batch, frames, dim), less the mean of a centred window that shifts inwards at the edges."""
    frames = length_of(features[0, :, 0])
    width = frames.clamp_max(window)
    centred = torch.arange(features.shape[1], device=features.device) - width // 2
    start = torch.minimum(centred.clamp_min(0), frames - width)
    sums = running_sums(features.transpose(0, 1).double())
    return features - (sums[start + width] - sums[start]).transpose(0, 1).float() / width


def _log_energy(frames: Tensor, floor: float = 0.0) -> Tensor:
    return frames.square().sum(dim=2).clamp_min(max(floor, LOG_FLOOR)).log()


class _MelFeatures(nn.Module):
    """Frames (batch, frames, samples) on the int16 scale -> features (batch, frames, dim), and their log energies."""

    window: Tensor
    banks: Tensor

    def __init__(self, options: SpectralOptions | DecibelFbankOptions) -> None:
        super().__init__()
        self._fft_size = options.fft_size
        self.register_buffer("window", torch.from_numpy(options.window()), persistent=False)
        self.register_buffer("banks", torch.from_numpy(options.mel_banks()), persistent=False)

    def power_spectrum(self, frames: Tensor) -> Tensor:
        if torch.jit.is_tracing():  # The exporter has no FFT, so the transform becomes two matrices.
            fourier = np.fft.rfft(np.eye(int(self.window.shape[0])), self._fft_size)
            real, imaginary = (
                frames @ torch.from_numpy(part.astype(np.float32)) for part in (fourier.real, fourier.imag)
            )
        else:
            spectrum = torch.fft.rfft(frames, self._fft_size)
            real, imaginary = spectrum.real, spectrum.imag
        return real.square() + imaginary.square()


class _KaldiFeatures(_MelFeatures):
    cepstra: Tensor | None

    def __init__(self, options: SpectralOptions) -> None:
        super().__init__(options)
        self._options = options
        cepstra = torch.from_numpy(options.cepstral_transform()) if isinstance(options, MfccOptions) else None
        self.register_buffer("cepstra", cepstra, persistent=False)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        options = self._options
        if options.remove_dc_offset:
            frames = frames - frames.mean(dim=2, keepdim=True)
        previous = torch.cat([frames[:, :, :1], frames[:, :, :-1]], dim=2)
        windowed = (frames - options.preemphasis_coefficient * previous) * self.window
        energy = _log_energy(frames if options.raw_energy else windowed, options.energy_floor)
        spectrum = self.power_spectrum(windowed)
        if isinstance(options, FbankOptions) and not options.use_power:
            spectrum = spectrum.sqrt()
        features = spectrum @ self.banks
        if not isinstance(options, FbankOptions) or options.use_log_fbank:
            features = features.clamp_min(LOG_FLOOR).log()
        if self.cepstra is not None:
            cepstra = features @ self.cepstra
            energy, features = energy if options.use_energy else cepstra[:, :, 0], cepstra[:, :, 1:]
        if options.use_energy or self.cepstra is not None:
            parts = [energy.unsqueeze(2), features]
            features = torch.cat(parts[::-1] if options.htk_compat else parts, dim=2)
        return features, energy


class _DecibelFeatures(_MelFeatures):
    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        mel_energies = self.power_spectrum(frames * self.window) @ self.banks
        levels = 10 * mel_energies.clamp_min(decibels.POWER_FLOOR).log10()
        floor = levels.amax(dim=(1, 2), keepdim=True) - decibels.RANGE_DB
        return levels.maximum(floor), _log_energy(frames - frames.mean(dim=2, keepdim=True))


class _Samples(nn.Module):
    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        return frames, _log_energy(frames)


def frame_features(options: FeatureOptions) -> nn.Module | None:
    """The module from frames of samples to features and log energies. None for a user's own kind."""
    if isinstance(options, SpectralOptions):
        return _KaldiFeatures(options)
    if isinstance(options, DecibelFbankOptions):
        return _DecibelFeatures(options)
    return _Samples() if isinstance(options, SampleOptions) else None


class BatchFeatures(nn.Module):
    """Features and CMN. Crops have no true edges, so frames are snipped whatever the options say."""

    def __init__(self, options: FeatureOptions, cmn_window: int) -> None:
        super().__init__()
        if (compute := frame_features(options)) is None:
            raise UserError("your own features cannot be computed during training. Set egs.source to features.")
        self.options, self.cmn_window, self.compute = options, cmn_window, compute

    def forward(self, waves: Tensor) -> Tensor:
        """(batch, samples) on the int16 scale -> (batch, frames, dim)"""
        options = self.options
        if isinstance(options, SpectralOptions) and options.dither:
            waves = waves + options.dither * torch.randn_like(waves)
        features, _ = self.compute(waves.unfold(1, options.window_samples, options.shift_samples))
        if features.shape[1] <= self.cmn_window:
            return features - features.mean(dim=1, keepdim=True)
        return sliding_cmn(features, self.cmn_window) if self.cmn_window else features


def channel_basis(options: SpectralOptions | DecibelFbankOptions, smooth: float, ripple: float) -> Tensor:
    """(terms, dim): what other microphones and rooms add to a frame of features, one deviation a term.

    `smooth` scales a change of gain and smooth frequency responses; `ripple` scales a change in each mel bin alone.
    """
    order, bins = np.arange(_CHANNEL_TERMS)[:, None], options.num_mel_bins
    curves = np.cos(order * np.linspace(0, np.pi, bins)) / (0.5 + 0.35 * order)
    log_mel = np.vstack([smooth * curves, ripple * np.eye(bins)])
    if isinstance(options, DecibelFbankOptions):
        return torch.from_numpy(log_mel * 10 / np.log(10)).float()
    energy = log_mel[:, : bins // 2].mean(axis=1, keepdims=True)  # Speech has its power in the low bins.
    if isinstance(options, MfccOptions):
        log_mel = (log_mel @ options.cepstral_transform())[:, options.use_energy :]
    return torch.from_numpy(np.hstack([energy, log_mel]) if options.use_energy else log_mel).float()


def random_channel(features: Tensor, basis: Tensor) -> Tensor:
    """Pass each chunk of (batch, time, dim) through another microphone."""
    return features + (torch.randn(len(features), len(basis), device=basis.device) @ basis).unsqueeze(1)


def mask_bands(features: Tensor, axis: int, max_width: int, fill: Tensor) -> Tensor:
    """SpecAugment: replace one random band of time (`axis` 1) or frequency (2) in each chunk."""
    batch, size, device = len(features), features.shape[axis], features.device
    width = torch.randint(min(max_width, size) + 1, (batch, 1), device=device)
    start = (torch.rand(batch, 1, device=device) * (size - width + 1)).long()
    position = torch.arange(size, device=device)
    return torch.where(((position >= start) & (position < start + width)).unsqueeze(3 - axis), fill, features)
