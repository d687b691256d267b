"""ECAPA-TDNN's frame layers (Desplanques et al., 2020), and the padded TDNN that is made of the same blocks."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from pyspk.nn.padding import MaskedModule, masked_mean, run_masked
from pyspk.nn.pointwise import Pointwise

RES2_SCALE = 8
_BOTTLENECK = 128
Padding = Literal["zeros", "reflect"]


def _conv_block(
    inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, padding: Padding = "zeros", leaky: bool = False
) -> nn.Sequential:
    if kernel == 1:
        conv: nn.Module = Pointwise(inputs, outputs)
    else:
        conv = nn.Conv1d(
            inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, padding_mode=padding
        )
    activation = nn.LeakyReLU(inplace=True) if leaky else nn.ReLU(inplace=True)
    return nn.Sequential(conv, activation, nn.BatchNorm1d(outputs))


class SeRes2Block(MaskedModule):
    def __init__(self, channels: int, dilation: int, padding: Padding = "zeros") -> None:
        super().__init__()
        width = channels // RES2_SCALE
        self.expand, self.merge = _conv_block(channels, channels), _conv_block(channels, channels)
        self.branches = nn.ModuleList(_conv_block(width, width, 3, dilation, padding) for _ in range(RES2_SCALE - 1))
        self.gate = nn.Sequential(
            nn.Linear(channels, _BOTTLENECK), nn.ReLU(), nn.Linear(_BOTTLENECK, channels), nn.Sigmoid()
        )

    def forward(self, frames: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, channels, time) -> the same"""
        first, *groups = self.expand(frames).chunk(RES2_SCALE, dim=1)
        outputs = [first]
        for number, (branch, group) in enumerate(zip(self.branches, groups, strict=True)):
            outputs.append(run_masked(branch, group + outputs[-1] if number else group, mask))
        hidden = self.merge(torch.cat(outputs, dim=1))
        return frames + hidden * self.gate(masked_mean(hidden, mask, (2,))).unsqueeze(2)


class Ecapa(MaskedModule):
    """With `summed_inputs`, as in the paper, each block takes the sum of all before it, and otherwise the last."""

    def __init__(
        self,
        feature_dim: int,
        channels: int,
        output_dim: int,
        summed_inputs: bool = True,
        normalised_output: bool = False,
        padding: Padding = "zeros",
    ) -> None:
        super().__init__()
        dilations = (2, 3, 4)
        self.output_dim, self._summed_inputs = output_dim, summed_inputs
        self.context = max(dilations) + 1 if padding == "reflect" else 1
        self.stem = _conv_block(feature_dim, channels, 5, padding=padding)
        self.blocks = nn.ModuleList(SeRes2Block(channels, dilation, padding) for dilation in dilations)
        aggregate = _conv_block(len(dilations) * channels, output_dim)
        self.aggregate = aggregate if normalised_output else aggregate[:-1]

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, features) -> (batch, time, output_dim)"""
        frames, outputs = run_masked(self.stem, features.mT, mask), []
        for block in self.blocks:
            outputs.append(block(frames, mask))
            frames = frames + outputs[-1] if self._summed_inputs else outputs[-1]
        return self.aggregate(torch.cat(outputs, dim=1)).mT


class PaddedTdnn(MaskedModule):
    """An x-vector's frame layers with mirrored edges, leaky ReLU, and batch norm that scales and shifts."""

    def __init__(self, feature_dim: int, layers: Sequence[tuple[int, int, int]]) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        self.output_dim, self.context = feature_dim, 1
        for width, kernel, dilation in layers:
            self.layers.append(_conv_block(self.output_dim, width, kernel, dilation, "reflect", leaky=True))
            self.output_dim = width
            self.context = max(self.context, dilation * (kernel // 2) + 1)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, features) -> (batch, time, output_dim)"""
        return run_masked(self.layers, features.mT, mask).mT
