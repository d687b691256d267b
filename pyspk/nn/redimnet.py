"""ReDimNet's frame layers (Yakovlev et al., 2024).

Every stage holds channels x frequencies constant and never strides in time. So the same values can be seen as an
image, for 2-D blocks, or as frames, for 1-D blocks, and each stage can take a weighted sum of all those before it.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyspk.nn.padding import MaskedModule, masked_mean, run_masked
from pyspk.nn.pointwise import Pointwise
from pyspk.nn.resnet import as_image, as_sequence
from pyspk.util.errors import UserError

_CONTEXT_KERNELS = (7, 19, 31, 59)
_HEADS = 4
_LAYER_NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class Size:
    """The tuples have one number a stage.

    `strides` are in frequency. The 2-D blocks are `expansions` times as wide as their stage, and convolve groups of
    `group_width` channels. The 1-D block is `reductions` times narrower than the frames; with 0 there is none.
    """

    channels: int
    block: Literal["convnext", "resnet", "resnet-se"]
    group_width: int
    strides: tuple[int, ...]
    blocks: tuple[int, ...]
    expansions: tuple[int, ...]
    reductions: tuple[int, ...]


_STRIDES = (1, 2, 1, 2, 1, 2)
SIZES = {
    "b0": Size(10, "resnet", 1, _STRIDES[:5], (2, 3, 3, 4, 3), (1, 2, 3, 2, 1), (30, 30, 30, 10, 10)),
    "b1": Size(12, "convnext", 8, (1, 2, 3, 2, 2), (2, 3, 4, 5, 3), (1, 1, 1, 1, 1), (0, 0, 12, 12, 8)),
    "b2": Size(16, "convnext", 4, _STRIDES, (2, 2, 3, 4, 4, 4), (1, 1, 1, 1, 1, 1), (12, 12, 12, 8, 8, 4)),
    "b3": Size(16, "resnet-se", 1, _STRIDES, (6, 6, 8, 10, 10, 8), (4, 2, 2, 2, 1, 1), (32, 32, 32, 16, 16, 16)),
    "b4": Size(32, "resnet-se", 1, _STRIDES, (4, 4, 6, 6, 8, 4), (2, 2, 2, 1, 1, 1), (48, 48, 48, 32, 24, 16)),
    "b5": Size(32, "resnet-se", 16, _STRIDES, (4, 4, 6, 6, 8, 4), (2, 2, 2, 1, 1, 1), (48, 48, 48, 32, 24, 16)),
    "b6": Size(32, "resnet", 32, (1, 2, 1, 3, 1, 2), (4, 6, 6, 8, 8, 8), (4, 2, 2, 1, 1, 1), (32, 32, 24, 24, 16, 16)),
}


def _grouped_conv(inputs: int, outputs: int, group_width: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, groups=outputs // group_width, bias=bias)


class _ChannelNorm(nn.LayerNorm):
    """Layer norm over axis 1."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, _LAYER_NORM_EPSILON)

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.transpose(1, -1)).transpose(1, -1)


class _Residual(MaskedModule):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*layers)

    def forward(self, values: Tensor, mask: Tensor | None = None) -> Tensor:
        return values + run_masked(self.body, values, mask)


class _FrequencyExcitation(MaskedModule):
    """Squeeze-and-excitation that gates frequencies, not channels."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Linear(bands, width), nn.ReLU(), nn.Linear(width, bands), nn.Sigmoid())

    def forward(self, image: Tensor, mask: Tensor | None = None) -> Tensor:
        return image * self.gate(masked_mean(image, mask, (1, 2)))[:, None, None, :]


def _block_2d(size: Size, channels: int, bands: int) -> nn.Module:
    def grouped(bias: bool) -> nn.Module:
        return _grouped_conv(channels, channels, size.group_width, bias)

    def pointwise() -> nn.Module:
        return nn.Conv2d(channels, channels, 1)

    if size.block == "convnext":
        return _Residual(grouped(bias=True), nn.BatchNorm2d(channels), nn.GELU(), pointwise())
    layers = [grouped(bias=False), pointwise(), nn.ReLU(), nn.BatchNorm2d(channels)]
    layers += [grouped(bias=False), pointwise(), nn.BatchNorm2d(channels)]
    if size.block == "resnet-se":
        layers.append(_FrequencyExcitation(bands, min(max(channels, 32), 64)))
    return nn.Sequential(_Residual(*layers), nn.ReLU())


class _SelfAttention(MaskedModule):
    """A Transformer layer with its layer norms last. torch's own traces to ONNX for one length only."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projections, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, width), nn.GELU("tanh"), nn.Linear(width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width, _LAYER_NORM_EPSILON) for _ in range(2))

    def forward(self, frames: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, width, time) -> the same"""
        frames = frames.mT
        heads = self.projections(frames).reshape(frames.shape[0], frames.shape[1], 3 * _HEADS, -1).transpose(1, 2)
        queries, keys, values = heads.split(_HEADS, dim=1)
        visible = None if mask is None else mask[:, None, None, :]
        attended = functional.scaled_dot_product_attention(queries, keys, values, visible)
        frames = self.norms[0](frames + self.merge(attended.transpose(1, 2).flatten(2)))
        return self.norms[1](frames + self.feed_forward(frames)).mT


def _block_1d(channels: int, width: int) -> nn.Module:
    def convnext(kernel: int) -> nn.Module:
        depthwise = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width)
        return _Residual(depthwise, nn.BatchNorm1d(width), nn.GELU(), Pointwise(width, width))

    context = [*map(convnext, _CONTEXT_KERNELS), _SelfAttention(width)]
    return _Residual(Pointwise(channels, width), _ChannelNorm(width), *context, Pointwise(width, channels))


class _WeightedSum(nn.Module):
    """Each channel has its own softmax over the terms."""

    def __init__(self, terms: int, channels: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(terms, channels))

    def forward(self, terms: list[Tensor]) -> Tensor:
        """Each (batch, time, channels) -> the same"""
        weights = self.logits.softmax(dim=0).to(terms[0].dtype)
        total = terms[0] * weights[0]
        for number in range(1, len(terms)):
            total = total + terms[number] * weights[number]
        return total


class _Stage(MaskedModule):
    """`channels` and `bands` are those of its input."""

    def __init__(self, size: Size, number: int, channels: int, bands: int) -> None:
        super().__init__()
        stride, expansion, reduction = size.strides[number], size.expansions[number], size.reductions[number]
        if bands % stride:
            raise UserError("this ReDimNet cannot divide the mel bins by its strides. 72 bins suit every size.")
        self._image_shape, outputs = (bands, channels), stride * channels
        self.image_layers = nn.Sequential(nn.Conv2d(channels, expansion * outputs, (1, stride), (1, stride)))
        for _ in range(size.blocks[number]):
            self.image_layers.append(_block_2d(size, expansion * outputs, bands // stride))
        if expansion > 1:
            narrowing = _grouped_conv(expansion * outputs, outputs, size.group_width)
            self.image_layers.extend([narrowing, nn.BatchNorm2d(outputs), nn.GELU(), nn.Conv2d(outputs, outputs, 1)])
        self.frame_layers: nn.Module = nn.Identity()
        if reduction:
            self.frame_layers = _block_1d(bands * channels, _HEADS * -(-bands * channels // (reduction * _HEADS)))

    def forward(self, frames: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, bands * channels) -> the same"""
        image = frames.reshape(frames.shape[0], -1, *self._image_shape).permute(0, 3, 1, 2)
        frames = as_sequence(run_masked(self.image_layers, image, mask))
        return run_masked(self.frame_layers, frames.mT, mask).mT


class ReDimNet(MaskedModule):
    def __init__(self, feature_dim: int, size: Size) -> None:
        super().__init__()
        channels, bands = size.channels, feature_dim
        self.output_dim = channels * bands
        self.stem = nn.Sequential(nn.Conv2d(1, channels, 3, padding=1), _ChannelNorm(channels))
        self.stages, self.sums = nn.ModuleList(), nn.ModuleList()
        for number, stride in enumerate(size.strides):
            self.stages.append(_Stage(size, number, channels, bands))
            self.sums.append(_WeightedSum(number + 2, self.output_dim))
            channels, bands = channels * stride, bands // stride

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, features) -> (batch, time, output_dim)"""
        frames = as_sequence(run_masked(self.stem, as_image(features), mask))
        outputs = [frames]
        for stage, weighted_sum in zip(self.stages, self.sums, strict=True):
            outputs.append(stage(frames, mask))
            frames = weighted_sum(outputs)
        return frames
