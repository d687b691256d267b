"""Features and feature augmentation for whole batches, on the training device."""

import numpy as np
import torch
from torch import Tensor, nn

from pyspk.features import decibels, matrices
from pyspk.features.frontend import cmn_window_starts
from pyspk.features.options import DecibelFbankOptions, FbankOptions, FeatureOptions, MfccOptions, SpectralOptions
from pyspk.util.errors import UserError

_CHANNEL_TERMS = 8


class KaldiFeatures(nn.Module):
    window: Tensor
    banks: Tensor
    cepstra: Tensor | None

    def __init__(self, options: SpectralOptions) -> None:
        super().__init__()
        if options.htk_compat or not options.raw_energy:
            raise UserError("training from waveforms supports neither --htk-compat=true nor --raw-energy=false.")
        self.options = options
        cepstra = torch.from_numpy(matrices.cepstral_transform(options)) if isinstance(options, MfccOptions) else None
        self.register_buffer("window", torch.from_numpy(matrices.window(options)), persistent=False)
        self.register_buffer("banks", torch.from_numpy(matrices.mel_banks(options)), persistent=False)
        self.register_buffer("cepstra", cepstra, persistent=False)

    def forward(self, waves: Tensor) -> Tensor:
        """(batch, samples) on the int16 scale -> (batch, frames, dim)"""
        options = self.options
        if options.dither:
            waves = waves + options.dither * torch.randn_like(waves)
        frames = waves.unfold(1, options.window_samples, options.shift_samples)
        if options.remove_dc_offset:
            frames = frames - frames.mean(dim=2, keepdim=True)
        energy = frames.square().sum(dim=2, keepdim=True).clamp_min(max(options.energy_floor, matrices.LOG_FLOOR)).log()
        frames = frames - options.preemphasis_coefficient * torch.cat([frames[..., :1], frames[..., :-1]], dim=2)
        spectrum = torch.fft.rfft(frames * self.window, options.fft_size)
        power = spectrum.real.square() + spectrum.imag.square()
        features = (power.sqrt() if isinstance(options, FbankOptions) and not options.use_power else power) @ self.banks
        if not isinstance(options, FbankOptions) or options.use_log_fbank:
            features = features.clamp_min(matrices.LOG_FLOOR).log()
        if self.cepstra is not None:
            features = (features @ self.cepstra)[..., options.use_energy :]
        if options.use_energy:
            features = torch.cat([energy, features], dim=2)
        return features


class DecibelFeatures(nn.Module):
    window: Tensor
    banks: Tensor

    def __init__(self, options: DecibelFbankOptions) -> None:
        super().__init__()
        self.options = options
        self.register_buffer("window", torch.from_numpy(decibels.window(options)), persistent=False)
        self.register_buffer("banks", torch.from_numpy(decibels.mel_banks(options)), persistent=False)

    def forward(self, waves: Tensor) -> Tensor:
        """(batch, samples) on the int16 scale -> (batch, frames, dim)"""
        spectrum = torch.fft.rfft(waves.unfold(1, self.options.fft_size, self.options.shift_samples) * self.window)
        power = spectrum.real.square() + spectrum.imag.square()
        levels = 10 * (power @ self.banks).clamp_min(decibels.POWER_FLOOR).log10()
        return levels.maximum(levels.amax(dim=(1, 2), keepdim=True) - decibels.RANGE_DB)


class BatchFeatures(nn.Module):
    """Features and CMN. Crops have no true edges, so frames are snipped whatever the options say."""

    def __init__(self, options: FeatureOptions, cmn_window: int) -> None:
        super().__init__()
        self.options, self.cmn_window = options, cmn_window
        self.compute: nn.Module
        if isinstance(options, SpectralOptions):
            self.compute = KaldiFeatures(options)
        elif isinstance(options, DecibelFbankOptions):
            self.compute = DecibelFeatures(options)
        else:
            raise UserError("your own features cannot be computed during training. Set egs.source to features.")

    def forward(self, waves: Tensor) -> Tensor:
        """(batch, samples) on the int16 scale -> (batch, frames, dim)"""
        features = self.compute(waves)
        return self._subtract_sliding_mean(features) if self.cmn_window else features

    def _subtract_sliding_mean(self, features: Tensor) -> Tensor:
        features = features - features.mean(dim=1, keepdim=True)
        if features.shape[1] <= self.cmn_window:
            return features
        sums = nn.functional.pad(features.cumsum(dim=1), (0, 0, 1, 0))
        starts = torch.from_numpy(cmn_window_starts(features.shape[1], self.cmn_window))
        starts = starts.to(features.device, non_blocking=True)  # A plain copy would wait for the GPU's queue.
        return features - (sums[:, starts + self.cmn_window] - sums[:, starts]) / self.cmn_window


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
        log_mel = (log_mel @ matrices.cepstral_transform(options))[:, options.use_energy :]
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
