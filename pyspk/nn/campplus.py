"""CAM++'s frame layers (Wang et al., 2023): a 2-D head, then densely connected TDNN layers with context masks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pyspk.nn.padding import MaskedModule, run_masked, subsampled
from pyspk.nn.pointwise import Pointwise
from pyspk.nn.resnet import ResidualBlock, as_image, conv_norm

SEGMENT_FRAMES = 100
_HEAD_STRIDE = (1, 2)  # Time, frequency.
_BOTTLENECK_FACTOR = 4


def _norm_relu(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(channels), nn.ReLU(inplace=True)]


class Segments:
    """The stretches of SEGMENT_FRAMES frames, of which the last may be shorter.

    `of_frame` (time,) numbers them. `context_weights` (time, segments) gives each one's mean plus the utterance's;
    with a `mask` of the real frames, it is (batch, time, segments).
    """

    def __init__(self, frames: Tensor, mask: Tensor | None) -> None:
        time = frames.shape[2]
        self.mask = None if mask is None else subsampled(mask, time)
        self.of_frame = torch.arange(time, device=frames.device) // SEGMENT_FRAMES
        numbers = torch.arange((time + SEGMENT_FRAMES - 1) // SEGMENT_FRAMES, device=frames.device)
        belongs = (self.of_frame.unsqueeze(1) == numbers.unsqueeze(0)).float()
        if self.mask is not None:
            belongs = belongs * self.mask.unsqueeze(2)
        is_real = belongs.sum(dim=-1, keepdim=True)
        of_segment = belongs / belongs.sum(dim=-2, keepdim=True).clamp_min(1)
        self.context_weights = (of_segment + is_real / is_real.sum(dim=-2, keepdim=True)).to(frames.dtype)


class ContextAwareLayer(nn.Module):
    """A TDNN layer whose output is scaled by a mask, which is computed once a segment."""

    def __init__(self, inputs: int, growth: int, dilation: int) -> None:
        super().__init__()
        width = _BOTTLENECK_FACTOR * growth
        self.bottleneck = nn.Sequential(*_norm_relu(inputs), Pointwise(inputs, width, bias=False), *_norm_relu(width))
        self.local = nn.Conv1d(width, growth, 3, padding=dilation, dilation=dilation, bias=False)
        self.mask = nn.Sequential(nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, growth), nn.Sigmoid())

    def forward(self, frames: Tensor, segments: Segments) -> Tensor:
        """(batch, inputs, time) -> (batch, growth, time)"""
        hidden = self.bottleneck(frames)
        masks = self.mask(segments.context_weights.mT @ hidden.mT)
        return run_masked(self.local, hidden, segments.mask) * masks.index_select(1, segments.of_frame).mT


class DenseBlock(nn.Module):
    """Each layer sees the outputs of all before it. A transition then halves the channels."""

    def __init__(self, inputs: int, layers: int, growth: int, dilation: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            ContextAwareLayer(inputs + number * growth, growth, dilation) for number in range(layers)
        )
        gathered = inputs + layers * growth
        self.output_dim = gathered // 2
        self.transition = nn.Sequential(*_norm_relu(gathered), Pointwise(gathered, self.output_dim, bias=False))

    def forward(self, frames: Tensor, segments: Segments) -> Tensor:
        """(batch, inputs, time) -> (batch, output_dim, time)"""
        for layer in self.layers:
            frames = torch.cat([frames, layer(frames, segments)], dim=1)
        return self.transition(frames)


class CamPlusPlus(MaskedModule):
    def __init__(self, feature_dim: int, head_channels: int, channels: int, growth: int, blocks: Sequence[int]) -> None:
        super().__init__()
        self.head = nn.Sequential(
            conv_norm(1, head_channels, 3),
            nn.ReLU(inplace=True),
            *(ResidualBlock(head_channels, head_channels, stride) for stride in (_HEAD_STRIDE, 1, _HEAD_STRIDE, 1)),
            conv_norm(head_channels, head_channels, 3, _HEAD_STRIDE),
            nn.ReLU(inplace=True),
        )
        head_outputs = head_channels * -(-feature_dim // 8)
        self.stem = nn.Sequential(
            nn.Conv1d(head_outputs, channels, 5, stride=2, padding=2, bias=False), *_norm_relu(channels)
        )
        self.blocks = nn.ModuleList()
        for number, layers in enumerate(blocks):
            block = DenseBlock(channels, layers, growth, dilation=2 if number else 1)
            self.blocks.append(block)
            channels = block.output_dim
        self.end = nn.Sequential(*_norm_relu(channels))
        self.output_dim = channels

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, features) -> (batch, time / 2, output_dim)"""
        image = run_masked(self.head, as_image(features), mask)
        frames = run_masked(self.stem, image.transpose(2, 3).flatten(1, 2), mask)
        segments = Segments(frames, mask)
        for block in self.blocks:
            frames = block(frames, segments)
        return self.end(frames).mT
