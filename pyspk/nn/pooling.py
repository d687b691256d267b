"""From frames (batch, time, channels) to one vector an utterance, always in float32."""

from typing import Any

import torch
from torch import Tensor, nn

VARIANCE_FLOOR = 1e-10


def _weighted_statistics(frames: Tensor, weights: Tensor) -> Tensor:
    """Mean and biased deviation under weights that sum to 1 over time."""
    mean = (frames * weights).sum(dim=1)
    variance = ((frames - mean.unsqueeze(1)).square() * weights).sum(dim=1)
    return torch.cat([mean, variance.clamp_min(VARIANCE_FLOOR).sqrt()], dim=1)


class _Statistics(torch.autograd.Function):
    """Unweighted mean and deviation. Autograd would pass over the frames several times where one pass does."""

    @staticmethod
    def forward(context: Any, frames: Tensor) -> Tensor:
        mean = frames.mean(dim=1, dtype=torch.promote_types(frames.dtype, torch.float32))
        variance = (frames - mean.unsqueeze(1)).square_().mean(dim=1)
        deviation = variance.clamp_min(VARIANCE_FLOOR).sqrt()
        context.save_for_backward(frames, mean, deviation, variance > VARIANCE_FLOOR)
        return torch.cat([mean, deviation], dim=1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        frames, mean, deviation, above_floor = context.saved_tensors
        of_mean, of_deviation = (gradient / frames.shape[1]).chunk(2, dim=1)
        slope = of_deviation / deviation * above_floor
        return torch.addcmul((of_mean - slope * mean).unsqueeze(1), frames, slope.unsqueeze(1)).to(frames.dtype)


def _uniform_weights(frames: Tensor, mask: Tensor | None) -> Tensor:
    weights = torch.ones_like(frames[:, :, :1]) if mask is None else mask.to(frames.dtype)
    return weights / weights.sum(dim=1, keepdim=True)


class StatisticsPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.output_dim = 2 * channels

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        """`mask` (batch, time, 1) is true for real frames."""
        if mask is None and self.training:
            return _Statistics.apply(frames)
        return _weighted_statistics(frames.float(), _uniform_weights(frames.float(), mask))


class MeanPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.output_dim = channels

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        return (frames.float() * _uniform_weights(frames.float(), mask)).sum(dim=1)


class AttentivePooling(nn.Module):
    """ECAPA's form: a weight for each frame and channel, which also sees the utterance's statistics."""

    def __init__(self, channels: int, bottleneck: int = 128) -> None:
        super().__init__()
        self.output_dim = 2 * channels
        self.from_frame = nn.Linear(channels, bottleneck)
        self.from_context = nn.Linear(2 * channels, bottleneck, bias=False)
        self.to_weights = nn.Linear(bottleneck, channels)
        self.norm = nn.BatchNorm1d(2 * channels)

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        precise = frames.float()
        context = self.from_context(_weighted_statistics(precise, _uniform_weights(precise, mask)))
        energies = self.to_weights(torch.tanh(self.from_frame(frames) + context.unsqueeze(1))).float()
        if mask is not None:
            energies = energies.masked_fill(~mask, -torch.inf)
        return self.norm(_weighted_statistics(precise, energies.softmax(dim=1)))


POOLINGS = {"statistics": StatisticsPooling, "attentive": AttentivePooling, "mean": MeanPooling}
