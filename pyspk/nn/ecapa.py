"""ECAPA-TDNN's frame layers (Desplanques et al., 2020)."""

import torch
from torch import Tensor, nn

_RES2_SCALE = 8
_BOTTLENECK = 128


def _conv_block(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    conv = nn.Conv1d(inputs, outputs, kernel, dilation=dilation, padding=dilation * (kernel // 2))
    return nn.Sequential(conv, nn.ReLU(inplace=True), nn.BatchNorm1d(outputs))


class SeRes2Block(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        width = channels // _RES2_SCALE
        self.expand, self.merge = _conv_block(channels, channels), _conv_block(channels, channels)
        self.branches = nn.ModuleList(_conv_block(width, width, 3, dilation) for _ in range(_RES2_SCALE - 1))
        self.gate = nn.Sequential(
            nn.Linear(channels, _BOTTLENECK), nn.ReLU(), nn.Linear(_BOTTLENECK, channels), nn.Sigmoid()
        )

    def forward(self, frames: Tensor) -> Tensor:
        """(batch, channels, time) -> the same"""
        first, *groups = self.expand(frames).chunk(_RES2_SCALE, dim=1)
        outputs = [first]
        for number, (branch, group) in enumerate(zip(self.branches, groups, strict=True)):
            outputs.append(branch(group + outputs[-1] if number else group))
        hidden = self.merge(torch.cat(outputs, dim=1))
        return frames + hidden * self.gate(hidden.mean(dim=2)).unsqueeze(2)


class Ecapa(nn.Module):
    def __init__(self, feature_dim: int, channels: int) -> None:
        super().__init__()
        self.output_dim = min(3 * channels, 1536)
        self.stem = _conv_block(feature_dim, channels, 5)
        self.blocks = nn.ModuleList(SeRes2Block(channels, dilation) for dilation in (2, 3, 4))
        self.aggregate = nn.Sequential(nn.Conv1d(3 * channels, self.output_dim, 1), nn.ReLU(inplace=True))

    def forward(self, features: Tensor) -> Tensor:
        """(batch, time, features) -> (batch, time, output_dim)"""
        summed, outputs = self.stem(features.transpose(1, 2)), []
        for block in self.blocks:  # Each block takes the sum of all that came before.
            outputs.append(block(summed))
            summed = summed + outputs[-1]
        return self.aggregate(torch.cat(outputs, dim=1)).transpose(1, 2)
