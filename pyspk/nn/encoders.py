"""The encoders that a config can name, each with its keys. This module does not import torch."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from pyspk.util.registry import Entry, Registry

if TYPE_CHECKING:
    from torch import nn

MAX_WEIGHTS = 500_000_000
RESNET34_BLOCKS = (3, 4, 6, 3)
Width = Annotated[int, Field(gt=0, le=16_384)]
Span = Annotated[int, Field(gt=0, le=1001)]
TdnnLayers = tuple[tuple[Width, Span, Span], ...]
# Statistics pooling as torch.std has it. The floor only keeps gradients finite.
PLAIN_DEVIATION: dict[str, Any] = {"unbiased": True, "variance_floor": 1e-14}


class Encoder(Entry):
    """`max_chunk` is the most frames that it should embed at once, if it has a limit of its own."""

    max_chunk: ClassVar[int | None] = None

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        """A module from (batch, time, features) to (batch, time', output_dim)."""
        raise NotImplementedError


ENCODERS = Registry("encoder", Encoder)


class Layered(Encoder):
    """Each layer is (width, kernel, dilation)."""

    layers: TdnnLayers = Field(min_length=1, max_length=100)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        pairs = zip(self.layers, self.layers[1:], strict=False)
        if sum(inputs * width * kernel for (inputs, _, _), (width, kernel, _) in pairs) > MAX_WEIGHTS:
            raise ValueError(f"these layers have over {MAX_WEIGHTS:,} weights, which is the limit")
        return self


@ENCODERS.register("xvector")
class XVector(Layered):
    preset: ClassVar[dict[str, Any]] = {"layers": [(512, 5, 1), (512, 5, 2), (512, 7, 3), (512, 1, 1), (1500, 1, 1)]}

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


@ENCODERS.register("xvector-speechbrain")
class SpeechBrainXVector(Layered):
    preset: ClassVar[dict[str, Any]] = KaldiXVector.preset | PLAIN_DEVIATION | {"dense": [512], "output": "linear"}

    @model_validator(mode="after")
    def _check_kernels(self) -> Self:
        if any(kernel % 2 == 0 for _, kernel, _ in self.layers):
            raise ValueError("its layers pad both edges alike, so their kernels must be odd")
        return self

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn.ecapa import PaddedTdnn

        return PaddedTdnn(feature_dim, self.layers)


@ENCODERS.register("ecapa")
class Ecapa(Encoder):
    preset: ClassVar[dict[str, Any]] = {"pooling": "attentive", "dense": [192], "output": "normalised"}
    channels: int = Field(default=512, gt=0, le=4096, multiple_of=8)

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import ecapa

        return ecapa.Ecapa(feature_dim, self.channels, min(3 * self.channels, 1536))


@ENCODERS.register("ecapa-wespeaker")
class WeSpeakerEcapa(Ecapa):
    preset: ClassVar[dict[str, Any]] = Ecapa.preset | {
        "unbiased": True,
        "variance_epsilon": 1e-7,
        "variance_floor": 1e-7,
        "output": "linear",
    }

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import ecapa

        return ecapa.Ecapa(feature_dim, self.channels, 1536, summed_inputs=False)


@ENCODERS.register("ecapa-speechbrain")
class SpeechBrainEcapa(Ecapa):
    """Without `output_channels`, three times `channels`."""

    preset: ClassVar[dict[str, Any]] = Ecapa.preset | {
        "channels": 1024,
        "attention_norm": True,
        "variance_floor": 1e-12,
        "output": "linear",
    }
    output_channels: Width | None = None

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import ecapa

        width = self.output_channels or 3 * self.channels
        return ecapa.Ecapa(
            feature_dim, self.channels, width, summed_inputs=False, normalised_output=True, padding="reflect"
        )


@ENCODERS.register("campplus")
class CamPlusPlus(Encoder):
    """Each layer adds `growth` channels, and `blocks` counts the layers of each dense block."""

    preset: ClassVar[dict[str, Any]] = PLAIN_DEVIATION | {"dense": [512], "output": "normalised", "norm_epsilon": 1e-5}
    head_channels: int = Field(default=32, gt=0, le=256)
    channels: int = Field(default=128, gt=0, le=1024)
    growth: int = Field(default=32, gt=0, le=128)
    blocks: tuple[Annotated[int, Field(gt=0, le=64)], ...] = Field(default=(12, 24, 16), min_length=1, max_length=4)

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import campplus

        return campplus.CamPlusPlus(feature_dim, self.head_channels, self.channels, self.growth, self.blocks)


@ENCODERS.register("resnet34")
class ResNet34(Encoder):
    preset: ClassVar[dict[str, Any]] = {"dense": [256], "output": "linear"}
    channels: int = Field(default=32, gt=0, le=256)
    squeeze_excitation: bool = False

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import resnet

        return resnet.ResNet(feature_dim, self.channels, RESNET34_BLOCKS, False, self.squeeze_excitation)


@ENCODERS.register("resnet")
class ResNet(ResNet34):
    """`blocks` counts the residual blocks of each stage. The defaults make ResNet50."""

    blocks: tuple[Annotated[int, Field(gt=0, le=256)], ...] = Field(default=RESNET34_BLOCKS, min_length=1, max_length=5)
    bottleneck: bool = True

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        # A block of either kind has at most 18 weights for each pair of its channels.
        if sum(18 * count * (self.channels << stage) ** 2 for stage, count in enumerate(self.blocks)) > MAX_WEIGHTS:
            raise ValueError(f"these blocks have over {MAX_WEIGHTS:,} weights, which is the limit")
        return self

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import resnet

        return resnet.ResNet(feature_dim, self.channels, self.blocks, self.bottleneck, self.squeeze_excitation)


@ENCODERS.register("redimnet")
class ReDimNet(Encoder):
    """The paper's sizes. b0 was made for 60 mel bins, and the others for 72."""

    preset: ClassVar[dict[str, Any]] = {"pooling": "attentive", "dense": [192], "output": "linear"}
    max_chunk: ClassVar[int | None] = 3000  # The memory of its self-attention grows with the square of the length.
    size: Literal["b0", "b1", "b2", "b3", "b4", "b5", "b6"] = "b2"

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import redimnet

        return redimnet.ReDimNet(feature_dim, redimnet.SIZES[self.size])


@ENCODERS.register("rescnn")
class ResCnn(Encoder):
    preset: ClassVar[dict[str, Any]] = {"pooling": "mean", "dense": [512], "output": "unit"}
    channels: int = Field(default=64, gt=0, le=256)

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn import resnet

        return resnet.ResCnn(feature_dim, self.channels)


@ENCODERS.register("none")
class NoEncoder(Encoder):
    """The frames go straight to the pooling, as those of a pretrained front end may."""

    preset: ClassVar[dict[str, Any]] = {"dense": [256], "output": "linear"}

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn.padding import Unchanged

        return Unchanged(feature_dim)


class OwnEncoder(Encoder):
    options: dict[str, JsonValue] = Field(default_factory=dict)

    def build(self, name: str, feature_dim: int) -> "nn.Module":
        from pyspk.nn.plugins import build_sized_plugin

        return build_sized_plugin(name, feature_dim, self.options)
