"""The convolution over one frame, in which CAM++ and ECAPA spend most of their time."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# With one tap a dilation changes nothing, except that torch then takes oneDNN over MKL: twice as fast on AMD.
ONEDNN_DILATION = 2


class Pointwise(nn.Conv1d):
    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 1, bias=bias)

    def forward(self, frames: Tensor) -> Tensor:
        """(batch, inputs, time) -> (batch, outputs, time)"""
        dilation = ONEDNN_DILATION if frames.is_cpu and not torch.jit.is_tracing() else 1
        return functional.conv1d(frames, self.weight, self.bias, dilation=dilation)
