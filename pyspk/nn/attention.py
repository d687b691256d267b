"""Attentive statistics pooling: from frames (batch, time, channels) to one vector an utterance, in float32."""

import torch
from torch import Tensor, nn

from pyspk.nn.statistics import Deviation, uniform_weights, weighted_moments
from pyspk.util.errors import UserError

_MULTI_QUERY_DEVIATION = Deviation(unbiased=False, epsilon=0.0, floor=1e-7)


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


class MultiQueryPooling(nn.Module):
    """Multi-query multi-head attentive statistics pooling (Zhao et al., 2022). A `width` of 0 means no hidden layer.

    Head h takes channels h, h + heads, and so on. After a 2-D encoder, that is some channels at every frequency.
    """

    def __init__(self, channels: int, heads: int, queries: int, width: int, channel_weights: bool) -> None:
        super().__init__()
        if channels % heads:
            raise UserError(f"the pooling's {heads} heads must divide the encoder's {channels} output channels.")
        self.output_dim, self._heads, self._queries = 2 * queries * channels, heads, queries
        attentions = heads * queries
        outputs = queries * channels if channel_weights else attentions
        # Grouped convolutions over one frame: each attention sees only its own head.
        self.attention = nn.Sequential(nn.Conv1d(channels, attentions * width or outputs, 1, groups=heads))
        if width:
            self.attention.extend([nn.Tanh(), nn.Conv1d(attentions * width, outputs, 1, groups=attentions)])

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        batch, time, _ = frames.shape
        by_head = frames.reshape(batch, time, -1, self._heads).transpose(2, 3)
        energies = self.attention(by_head.flatten(2).mT).mT.float()
        if mask is not None:
            energies = energies.masked_fill(~mask, -torch.inf)
        weights = energies.softmax(dim=1).reshape(batch, time, self._heads, self._queries, -1)
        mean, variance = weighted_moments(by_head.float().unsqueeze(3), weights)
        return _MULTI_QUERY_DEVIATION.with_mean(mean.flatten(1), variance.flatten(1))
