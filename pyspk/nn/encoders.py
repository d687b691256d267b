"""The encoders that a config can name, each with its keys. This module does not import torch."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, JsonValue, model_validator

from pyspk.util.registry import Entry, Registry

if TYPE_CHECKING:
    from torch import nn

MAX_WEIGHTS = 500_000_000
Width = Annotated[int, Field(gt=0, le=16_384)]
Span = Annotated[int, Field(gt=0, le=1001)]
TdnnLayers = tuple[tuple[Width, Span, Span], ...]


class Encoder(Entry):
    def build(self, name: str, feature_dim: int) -> "nn.Module":
        """A module from (batch, time, features) to (batch, time', output_dim)."""
        raise NotImplementedError


ENCODERS = Registry("encoder", Encoder)


@ENCODERS.register("xvector")
class XVector(Encoder):
    """Each layer is (width, kernel, dilation)."""

    preset: ClassVar[dict[str, Any]] = {"layers": [(512, 5, 1), (512, 5, 2), (512, 7, 3), (512, 1, 1), (1500, 1, 1)]}
    layers: TdnnLayers = Field(min_length=1, max_length=100)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        pairs = zip(self.layers, self.layers[1:], strict=False)
        if sum(inputs * width * kernel for (inputs, _, _), (width, kernel, _) in pairs) > MAX_WEIGHTS:
            raise ValueError(f"these layers have over {MAX_WEIGHTS:,} weights, which is the limit")
        return self

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn.tdnn import Tdnn

        return Tdnn(feature_dim, self.layers)


@ENCODERS.register("xvector-kaldi")
class KaldiXVector(XVector):
    preset: ClassVar[dict[str, Any]] = {"layers": [(512, 5, 1), (512, 3, 2), (512, 3, 3), (512, 1, 1), (1500, 1, 1)]}


@ENCODERS.register("xvector-small")
class SmallXVector(XVector):
    preset: ClassVar[dict[str, Any]] = {
        "layers": [(128, 5, 1), (128, 3, 2), (128, 3, 3), (128, 1, 1), (384, 1, 1)],
        "dense": [128, 128],
    }


@ENCODERS.register("ecapa")
class Ecapa(Encoder):
    preset: ClassVar[dict[str, Any]] = {"pooling": "attentive", "dense": [192], "output": "normalised"}
    channels: int = Field(default=512, gt=0, le=4096, multiple_of=8)

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import ecapa

        return ecapa.Ecapa(feature_dim, self.channels)


@ENCODERS.register("resnet34")
class ResNet34(Encoder):
    preset: ClassVar[dict[str, Any]] = {"dense": [256], "output": "linear"}
    channels: int = Field(default=32, gt=0, le=256)
    squeeze_excitation: bool = False

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import resnet

        return resnet.ResNet34(feature_dim, self.channels, self.squeeze_excitation)


@ENCODERS.register("rescnn")
class ResCnn(Encoder):
    preset: ClassVar[dict[str, Any]] = {"pooling": "mean", "dense": [512], "output": "unit"}
    channels: int = Field(default=64, gt=0, le=256)

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import resnet

        return resnet.ResCnn(feature_dim, self.channels)


class OwnEncoder(Encoder):
    options: dict[str, JsonValue] = Field(default_factory=dict)

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn.plugins import build_sized_plugin

        return build_sized_plugin(name, feature_dim, self.options)
