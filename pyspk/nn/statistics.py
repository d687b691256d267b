"""Statistics and mean pooling: from frames (batch, time, channels) to one vector an utterance, in float32."""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Deviation:
    """How a variance becomes a standard deviation: the root of itself plus `epsilon`, or of `floor` if that is more."""

    unbiased: bool
    epsilon: float
    floor: float

    def corrected(self, variance: Tensor, frames: Tensor, mask: Tensor | None) -> Tensor:
        """The biased `variance` (batch, channels) of `frames`, with Bessel's correction and the epsilon."""
        if self.unbiased:
            is_real = torch.ones_like(frames[:, :, :1], dtype=torch.bool) if mask is None else mask
            count = is_real.to(variance.dtype).sum(dim=1)
            variance = variance * (count / (count - 1).clamp_min(1))
        return variance + self.epsilon if self.epsilon else variance

    def with_mean(self, mean: Tensor, variance: Tensor) -> Tensor:
        """Two of (batch, channels) -> (batch, 2 * channels)"""
        return torch.cat([mean, variance.clamp_min(self.floor).sqrt()], dim=1)


def weighted_moments(frames: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and biased variance under weights that sum to 1 over time."""
    mean = (frames * weights).sum(dim=1)
    return mean, ((frames - mean.unsqueeze(1)).square() * weights).sum(dim=1)


def uniform_weights(frames: Tensor, mask: Tensor | None) -> Tensor:
    weights = torch.ones_like(frames[:, :, :1]) if mask is None else mask.to(frames.dtype)
    return weights / weights.sum(dim=1, keepdim=True)


def _moments(frames: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Mean and biased variance over time, worked out in place on one copy."""
    dtype = torch.promote_types(frames.dtype, torch.float32)
    if mask is None:
        mean = frames.mean(dim=1, dtype=dtype)
        return mean, (frames - mean.unsqueeze(1)).square_().mean(dim=1)
    copy = frames.to(dtype, copy=True)
    weights = uniform_weights(copy, mask).mT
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
    """The moments that the frames would have had after `norm`. In training, its running statistics are updated."""
    centre, spread = cast(Tensor, norm.running_mean), cast(Tensor, norm.running_var)
    if norm.training:
        running, count = (centre, spread), len(mean) * frames
        centre = mean.mean(dim=0)
        spread = (variance + (mean - centre).square()).mean(dim=0)
        for kept, seen in zip(running, (centre, spread * count / max(count - 1, 1)), strict=True):
            kept.lerp_(seen.detach(), cast(float, norm.momentum))
        cast(Tensor, norm.num_batches_tracked).add_(1)
    precision = 1 / (spread + norm.eps)
    return (mean - centre) * precision.sqrt(), variance * precision


class StatisticsPooling(nn.Module):
    def __init__(self, channels: int, deviation: Deviation) -> None:
        super().__init__()
        self.output_dim, self._deviation = 2 * channels, deviation

    def forward(self, frames: Tensor, mask: Tensor | None, norm: nn.BatchNorm1d | None = None) -> Tensor:
        """`mask` (batch, time, 1) is true for real frames; training has none.

        `norm` is a batch norm without scale or shift still to be applied to the frames. It is cheaper after pooling.
        """
        mean, variance = _Moments.apply(frames) if frames.requires_grad and mask is None else _moments(frames, mask)
        if norm is not None:
            mean, variance = _normalised_moments(mean, variance, frames.shape[1], norm)
        return self._deviation.with_mean(mean, self._deviation.corrected(variance, frames, mask))


class MeanPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.output_dim = channels

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        return (frames.float() * uniform_weights(frames.float(), mask)).sum(dim=1)
