"""The x-vector's frame layers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyspk.nn.constants import KALDI_BATCH_NORM_EPSILON
from pyspk.nn.dropout import ScheduledDropout
from pyspk.nn.pointwise import ONEDNN_DILATION


def kaldi_batch_norm(width: int) -> nn.BatchNorm1d:
    """Without scale or shift."""
    return nn.BatchNorm1d(width, eps=KALDI_BATCH_NORM_EPSILON, affine=False)


class TdnnLayer(nn.Module):
    """Convolution without padding, ReLU, batch norm and dropout."""

    def __init__(self, inputs: int, width: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, width, kernel, dilation=dilation)
        self.norm = kaldi_batch_norm(width)
        self.dropout = ScheduledDropout()

    def _as_convolution(self, frames: Tensor, stride: int, dilation: int) -> Tensor:
        """With ReLU. Seen as a channels-last image, time-major frames reach the fastest kernels without a copy."""
        image, weight = frames.unsqueeze(1).permute(0, 3, 1, 2), self.conv.weight.unsqueeze(2)
        hidden = torch.relu_(functional.conv2d(image, weight, self.conv.bias, (1, stride), dilation=(1, dilation)))
        return hidden.permute(0, 2, 3, 1).squeeze(1)

    def _as_product(self, frames: Tensor, stride: int, dilation: int) -> Tensor:
        """The same, as one product of spliced frames. On short chunks a CPU finds its gradients a fifth faster."""
        taps = self.conv.kernel_size[0]
        if taps > 1 or stride > 1:
            starts = range(0, taps * dilation, dilation)
            span = frames.shape[1] - starts[-1]
            frames = torch.cat([frames[:, start : start + span : stride] for start in starts], dim=2)
        weight, bias = self.conv.weight.mT.flatten(1), self.conv.bias
        if torch.is_autocast_enabled("cpu"):
            return torch.relu_(functional.linear(frames.flatten(0, 1), weight, bias)).unflatten(0, frames.shape[:2])
        image = frames.unsqueeze(0).permute(0, 3, 1, 2)
        hidden = torch.relu_(functional.conv2d(image, weight[:, :, None, None], bias, dilation=ONEDNN_DILATION))
        return hidden.permute(0, 2, 3, 1).squeeze(0)

    def forward(self, frames: Tensor, normalised: bool = True, stride: int = 1, spacing: int = 1) -> Tensor:
        """(batch, time, inputs) -> (batch, time - context + 1, width)

        Only every `stride`-th output is computed. `spacing` is the factor by which the input is already subsampled.
        """
        dilation = max(self.conv.dilation[0] // spacing, 1)
        convolve = self._as_product if self.training and frames.is_cpu else self._as_convolution
        hidden = convolve(frames, stride, dilation)
        return self.dropout(self.norm(hidden.flatten(0, 1)).view(hidden.shape)) if normalised else hidden


class Tdnn(nn.Sequential):
    """Each of `layers` is (width, kernel, dilation).

    In training it subsamples its output by `frame_step`, which hardly changes the pooled statistics.
    """

    def __init__(self, feature_dim: int, layers: Sequence[tuple[int, int, int]]) -> None:
        widths = [feature_dim, *(width for width, _, _ in layers)]
        super().__init__(*(TdnnLayer(inputs, *layer) for inputs, layer in zip(widths, layers, strict=False)))
        self.output_dim = widths[-1]
        self.context = 1 + sum((kernel - 1) * dilation for _, kernel, dilation in layers)
        self.frame_step, self._layers = 1, layers

    def forward(self, frames: Tensor, normalised: bool = True) -> Tensor:
        """(batch, time, features) -> (batch, time - context + 1, output_dim); `normalised` concerns the last layer."""
        step = self.frame_step if self.training else 1
        # Frames are dropped in the last layer that needs those in between.
        dense_input = [
            number for number, (_, kernel, dilation) in enumerate(self._layers) if kernel > 1 and dilation % step
        ]
        subsampling = dense_input[-1] if dense_input else 0
        for number, layer in enumerate(self):
            stride, spacing = step if number == subsampling else 1, step if number > subsampling else 1
            frames = layer(frames, normalised or layer is not self[-1], stride, spacing)
        return frames
