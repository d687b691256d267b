"""From frames (batch, time, channels) to one vector an utterance, always in float32."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from pyspk.nn import poolings

VARIANCE_FLOOR = poolings.KALDI_VARIANCE_FLOOR


def _joined(mean: Tensor, variance: Tensor, settings: poolings.Statistics) -> Tensor:
    return torch.cat([mean, variance.clamp_min(settings.variance_floor).sqrt()], dim=1)


def _corrected(variance: Tensor, frames: Tensor, mask: Tensor | None, settings: poolings.Statistics) -> Tensor:
    """The biased `variance` (batch, channels) of `frames`, as the settings want it."""
    if settings.unbiased:
        is_real = torch.ones_like(frames[:, :, :1], dtype=torch.bool) if mask is None else mask
        count = is_real.to(variance.dtype).sum(dim=1)
        variance = variance * (count / (count - 1).clamp_min(1))
    return variance + settings.variance_epsilon if settings.variance_epsilon else variance


def _weighted_moments(frames: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and biased variance under weights that sum to 1 over time."""
    mean = (frames * weights).sum(dim=1)
    return mean, ((frames - mean.unsqueeze(1)).square() * weights).sum(dim=1)


def _uniform_weights(frames: Tensor, mask: Tensor | None) -> Tensor:
    weights = torch.ones_like(frames[:, :, :1]) if mask is None else mask.to(frames.dtype)
    return weights / weights.sum(dim=1, keepdim=True)


def _moments(frames: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Mean and biased variance over time, worked out in place on one copy."""
    copy = frames.to(torch.promote_types(frames.dtype, torch.float32), copy=True)
    if mask is None:
        mean = copy.mean(dim=1)
        return mean, copy.sub_(mean.unsqueeze(1)).square_().mean(dim=1)
    weights = _uniform_weights(copy, mask).mT
    with torch.autocast(frames.device.type, enabled=False):
        mean = weights @ copy
        return mean.squeeze(1), (weights @ copy.sub_(mean).square_()).squeeze(1)


class _Moments(torch.autograd.Function):
    """Autograd would pass over the frames several times where one pass does."""

    @staticmethod
    def forward(context: Any, frames: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = _moments(frames, None)
        context.save_for_backward(frames, mean)
        return mean, variance

    @staticmethod
    def backward(context: Any, of_mean: Tensor, of_variance: Tensor) -> Tensor:
        frames, mean = context.saved_tensors
        slope = 2 * of_variance / frames.shape[1]
        offset = of_mean / frames.shape[1] - slope * mean
        if frames.dtype == torch.bfloat16:  # Unlike float16, it has the range for the slope of a quiet channel.
            offset, slope = offset.bfloat16(), slope.bfloat16()
        return torch.addcmul(offset.unsqueeze(1), frames, slope.unsqueeze(1)).to(frames.dtype)


def _normalised_moments(mean: Tensor, variance: Tensor, frames: int, norm: nn.BatchNorm1d) -> tuple[Tensor, Tensor]:
    """The moments that the frames would have had after `norm`, whose running statistics are kept up as by itself."""
    centre, spread = cast(Tensor, norm.running_mean), cast(Tensor, norm.running_var)
    if norm.training:
        running, count = (centre, spread), len(mean) * frames
        centre, spread = mean.mean(dim=0), variance.mean(dim=0) + mean.var(dim=0, correction=0)
        for kept, seen in zip(running, (centre, spread * count / max(count - 1, 1)), strict=True):
            kept.lerp_(seen.detach(), cast(float, norm.momentum))
        cast(Tensor, norm.num_batches_tracked).add_(1)
    precision = 1 / (spread + norm.eps)
    return (mean - centre) * precision.sqrt(), variance * precision


class StatisticsPooling(nn.Module):
    def __init__(self, channels: int, settings: poolings.Statistics) -> None:
        super().__init__()
        self.output_dim, self._settings = 2 * channels, settings

    def forward(self, frames: Tensor, mask: Tensor | None, norm: nn.BatchNorm1d | None = None) -> Tensor:
        """`mask` (batch, time, 1) is true for real frames; training has none.

        `norm` is a batch norm without scale or shift that the frames are due. It costs far less after pooling.
        """
        mean, variance = _Moments.apply(frames) if frames.requires_grad and mask is None else _moments(frames, mask)
        if norm is not None:
            mean, variance = _normalised_moments(mean, variance, frames.shape[1], norm)
        return _joined(mean, _corrected(variance, frames, mask, self._settings), self._settings)


class MeanPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.output_dim = channels

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        return (frames.float() * _uniform_weights(frames.float(), mask)).sum(dim=1)


class AttentivePooling(nn.Module):
    """ECAPA's form: a weight for each frame and channel, which also sees the utterance's statistics."""

    def __init__(self, channels: int, settings: poolings.Attentive) -> None:
        super().__init__()
        self.output_dim, self._settings = 2 * channels, settings
        width = settings.attention_channels
        self.from_frame = nn.Linear(channels, width)
        self.from_context = nn.Linear(2 * channels, width, bias=False) if settings.global_context else None
        self.attention_norm = nn.BatchNorm1d(width) if settings.attention_norm else None
        self.to_weights = nn.Linear(width, channels)
        self.norm = nn.BatchNorm1d(2 * channels)

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        precise, settings = frames.float(), self._settings
        hidden = self.from_frame(frames)
        if self.from_context is not None:
            mean, variance = _weighted_moments(precise, _uniform_weights(precise, mask))
            context = _joined(mean, _corrected(variance, frames, mask, settings), settings)
            hidden = hidden + self.from_context(context).unsqueeze(1)
        if self.attention_norm is not None:
            hidden = self.attention_norm(hidden.relu().mT).mT
        energies = self.to_weights(torch.tanh(hidden)).float()
        if mask is not None:
            energies = energies.masked_fill(~mask, -torch.inf)
        return self.norm(_joined(*_weighted_moments(precise, energies.softmax(dim=1)), settings))
