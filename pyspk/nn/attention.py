"""Attentive statistics pooling: from frames (batch, time, channels) to one vector an utterance, in float32."""

import torch
from torch import Tensor, nn

from pyspk.nn.statistics import Deviation, uniform_weights, weighted_moments


class AttentivePooling(nn.Module):
    """ECAPA's form: a weight for each frame and channel, which also sees the utterance's statistics."""

    def __init__(
        self, channels: int, width: int, global_context: bool, attention_norm: bool, deviation: Deviation
    ) -> None:
        super().__init__()
        self.output_dim, self._deviation = 2 * channels, deviation
        self.from_frame = nn.Linear(channels, width)
        self.from_context = nn.Linear(2 * channels, width, bias=False) if global_context else None
        self.attention_norm = nn.BatchNorm1d(width) if attention_norm else None
        self.to_weights = nn.Linear(width, channels)
        self.norm = nn.BatchNorm1d(2 * channels)

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        precise, deviation = frames.float(), self._deviation
        hidden = self.from_frame(frames)
        if self.from_context is not None:
            mean, variance = weighted_moments(precise, uniform_weights(precise, mask))
            context = deviation.with_mean(mean, deviation.corrected(variance, frames, mask))
            hidden = hidden + self.from_context(context).unsqueeze(1)
        if self.attention_norm is not None:
            hidden = self.attention_norm(hidden.relu().mT).mT
        energies = self.to_weights(torch.tanh(hidden)).float()
        if mask is not None:
            energies = energies.masked_fill(~mask, -torch.inf)
        return self.norm(deviation.with_mean(*weighted_moments(precise, energies.softmax(dim=1))))
