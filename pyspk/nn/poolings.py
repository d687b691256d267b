"""The poolings that a config can name, each with its keys. This module does not import torch."""

from typing import TYPE_CHECKING

from pydantic import Field, JsonValue

from pyspk.util.registry import Entry, Registry

if TYPE_CHECKING:
    from torch import nn


class Pooling(Entry):
    def build(self, name: str, channels: int) -> "nn.Module":
        """A module from frames (batch, time, channels) and a mask to (batch, output_dim)."""
        raise NotImplementedError


POOLINGS = Registry("pooling", Pooling)


@POOLINGS.register("statistics")
class Statistics(Pooling):
    def build(self, name: str, channels: int) -> "nn.Module":
        from pyspk.nn.pooling import StatisticsPooling

        return StatisticsPooling(channels)


@POOLINGS.register("attentive")
class Attentive(Pooling):
    def build(self, name: str, channels: int) -> "nn.Module":
        from pyspk.nn.pooling import AttentivePooling

        return AttentivePooling(channels)


@POOLINGS.register("mean")
class Mean(Pooling):
    def build(self, name: str, channels: int) -> "nn.Module":
        from pyspk.nn.pooling import MeanPooling

        return MeanPooling(channels)


class OwnPooling(Pooling):
    pooling_options: dict[str, JsonValue] = Field(default_factory=dict)

    def build(self, name: str, channels: int) -> "nn.Module":
        from pyspk.nn.plugins import build_sized_plugin

        return build_sized_plugin(name, channels, self.pooling_options)
