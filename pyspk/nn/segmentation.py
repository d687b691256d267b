"""pyannote's segmentation network in torch, for a GPU: SincNet, bidirectional LSTMs and dense layers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from pyspk.nn.devices import strict_float32
from pyspk.util.arrays import Array

_SINC_STRIDE, _POOLED_FRAMES = 10, 3


class Segmentation(nn.Module):
    """`kernels` are the shapes (outputs, inputs, taps) of the convolutions, and `dense` the widths after the LSTMs."""

    def __init__(self, kernels: Sequence[tuple[int, ...]], lstm_width: int, lstms: int, dense: Sequence[int]) -> None:
        super().__init__()
        self.norms = nn.ModuleList(
            nn.InstanceNorm1d(width, affine=True) for width in (1, *(outputs for outputs, _, _ in kernels))
        )
        (filters, _, length), *later = kernels
        self.convolutions = nn.ModuleList(
            [
                nn.Conv1d(1, filters, length, _SINC_STRIDE, bias=False),
                *(nn.Conv1d(inputs, outputs, taps) for outputs, inputs, taps in later),
            ]
        )
        self.lstm = nn.LSTM(kernels[-1][0], lstm_width, lstms, batch_first=True, bidirectional=True)
        self.dense = nn.ModuleList(map(nn.Linear, [2 * lstm_width, *dense[:-1]], dense))

    def forward(self, waves: torch.Tensor) -> torch.Tensor:
        """(batch, 1, samples) -> logits (batch, frames, classes)"""
        hidden = self.norms[0](waves)
        for number, convolution in enumerate(self.convolutions):
            hidden = convolution(hidden) if number else convolution(hidden).abs()
            pooled = nn.functional.max_pool1d(hidden, _POOLED_FRAMES)
            hidden = nn.functional.leaky_relu(self.norms[number + 1](pooled))
        hidden, _ = self.lstm(hidden.mT)
        *layers, classifier = self.dense
        for layer in layers:
            hidden = nn.functional.leaky_relu(layer(hidden))
        return classifier(hidden)

    def logits(self, waves: Array) -> Array:
        """`forward`, for an array (batch, samples) on the host."""
        device = next(self.parameters()).device
        with torch.inference_mode(), strict_float32(device):
            return self(torch.from_numpy(waves[:, None].astype(np.float32)).to(device)).cpu().numpy()
