"""The poolings that a config can name, each with its keys. This module does not import torch."""

from typing import TYPE_CHECKING

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat

from pyspk.nn.constants import KALDI_VARIANCE_FLOOR
from pyspk.nn.encoders import Width
from pyspk.util.registry import Entry, Registry

if TYPE_CHECKING:
    from torch import nn

    from pyspk.nn.statistics import Deviation


class Pooling(Entry):
    def build(self, name: str, channels: int) -> "nn.Module":
        """A module from frames (batch, time, channels) and a mask to (batch, output_dim)."""
        raise NotImplementedError


POOLINGS = Registry("pooling", Pooling)


@POOLINGS.register("statistics")
class Statistics(Pooling):
    """The deviation is the root of the variance plus `variance_epsilon`, or of `variance_floor` if that is more."""

    unbiased: bool = False
    variance_epsilon: NonNegativeFloat = 0.0
    variance_floor: PositiveFloat = KALDI_VARIANCE_FLOOR

    def deviation(self) -> "Deviation":
        from pyspk.nn.statistics import Deviation

        return Deviation(self.unbiased, self.variance_epsilon, self.variance_floor)

    def build(self, name: str, channels: int) -> "nn.Module":
        from pyspk.nn.statistics import StatisticsPooling

        return StatisticsPooling(channels, self.deviation())


@POOLINGS.register("attentive")
class Attentive(Statistics):
    """With `global_context` the attention sees the plain statistics too; `unbiased` and the epsilon are for those."""

    attention_channels: Width = 128
    attention_norm: bool = False
    global_context: bool = True

    def build(self, name: str, channels: int) -> "nn.Module":
        from pyspk.nn.attention import AttentivePooling

        return AttentivePooling(
            channels, self.attention_channels, self.global_context, self.attention_norm, self.deviation()
        )


@POOLINGS.register("mqmha")
class MultiQueryMultiHead(Pooling):
    """Each of `heads` groups of channels is pooled by `queries` attentions. The defaults are the paper's best.

    With `attention_channels` an attention has a hidden layer. With `channel_weights` it weights each channel apart.
    """

    heads: int = Field(default=16, gt=0, le=256)
    queries: int = Field(default=4, gt=0, le=16)
    attention_channels: int = Field(default=0, ge=0, le=1024)
    channel_weights: bool = False

    def build(self, name: str, channels: int) -> "nn.Module":
        from pyspk.nn.attention import MultiQueryPooling

        return MultiQueryPooling(channels, self.heads, self.queries, self.attention_channels, self.channel_weights)


@POOLINGS.register("mean")
class Mean(Pooling):
    def build(self, name: str, channels: int) -> "nn.Module":
        from pyspk.nn.statistics import MeanPooling

        return MeanPooling(channels)


class OwnPooling(Pooling):
    pooling_options: dict[str, JsonValue] = Field(default_factory=dict)

    def build(self, name: str, channels: int) -> "nn.Module":
        from pyspk.nn.plugins import build_sized_plugin

        return build_sized_plugin(name, channels, self.pooling_options)
