"""Running an encoder on a batch of unequal lengths, so that each row gets the result that it would get alone.

A mask (batch, time) is true for real frames, and None where there is no padding. Time is axis 2 of the tensors, both
in frames (batch, channels, time) and in images (batch, channels, time, frequency).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class MaskedModule(nn.Module):
    """A module whose `forward` takes the mask after its input."""


class Unchanged(MaskedModule):
    """The encoder that does nothing."""

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.output_dim = feature_dim

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        return features


def subsampled(mask: Tensor, time: int) -> Tensor:
    """The mask after as many strides of 2 as leave `time` frames."""
    while mask.shape[1] > time:
        mask = mask[:, ::2]
    return mask


def _broadcast(mask: Tensor, values: Tensor) -> Tensor:
    mask = subsampled(mask, values.shape[2])[:, None]
    return mask if values.ndim == 3 else mask.unsqueeze(3)


def masked_mean(values: Tensor, mask: Tensor | None, dims: tuple[int, ...]) -> Tensor:
    """Over `dims`, of which time is one."""
    if mask is None:
        return values.mean(dim=dims)
    is_real = _broadcast(mask, values)
    return torch.where(is_real, values, 0).mean(dim=dims) / is_real.to(values.dtype).mean(dim=dims)


def _reflecting_conv(conv: nn.Conv1d, frames: Tensor, mask: Tensor) -> Tensor:
    """Each row is mirrored at its own last frame."""
    last, padding = mask.sum(dim=1, keepdim=True) - 1, int(conv.padding[0])
    positions = torch.arange(-padding, frames.shape[2] + padding, device=frames.device).abs()
    positions = (last - (last - positions).abs()).clamp_min(0)
    mirrored = frames.gather(2, positions[:, None].expand(-1, frames.shape[1], -1))
    return functional.conv1d(mirrored, conv.weight, conv.bias, dilation=conv.dilation)


def run_masked(module: nn.Module, values: Tensor, mask: Tensor | None) -> Tensor:
    """Call a layer, or a sequence of layers, so that no real frame of the result depends on the padding."""
    if mask is None:
        return module(values)
    if isinstance(module, MaskedModule):
        return module(values, mask)
    if isinstance(module, nn.Sequential):
        for layer in module:
            values = run_masked(layer, values, mask)
        return values
    if isinstance(module, nn.Conv1d) and module.padding_mode == "reflect":
        return _reflecting_conv(module, values, mask)
    if isinstance(module, nn.Conv1d | nn.Conv2d) and module.kernel_size[0] > 1:
        return module(torch.where(_broadcast(mask, values), values, 0))
    return module(values)
