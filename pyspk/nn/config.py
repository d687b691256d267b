"""Network and loss settings. This module does not import torch."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat, model_validator

from pyspk.nn.constants import KALDI_BATCH_NORM_EPSILON
from pyspk.nn.encoders import ENCODERS, OwnEncoder, TdnnLayers, Width, XVector
from pyspk.nn.losses import LOSSES, Loss, OwnLoss
from pyspk.nn.poolings import POOLINGS, OwnPooling, Statistics
from pyspk.util.registry import Choice, ChoosingSettings, ImportPath, is_import_path
from pyspk.util.settings import Settings, Unread

POOLING_LAYER = -1
MAX_DENSE_LAYERS = 16
Join = Literal["concatenate", "compare", "correct"] | ImportPath


class PretrainedConfig(Settings):
    """`model` is hf://OWNER/NAME or a folder. It runs on `window` frames at a time, and only its first `layers`.

    Training fills in `architecture` from the model's config.json.
    """

    model: str
    layers: int | None = Field(default=None, gt=0, le=64)
    window: int = Field(default=300, ge=20, le=3000, multiple_of=2)
    combine: Literal["sum", "concatenate"] = "sum"
    architecture: dict[str, JsonValue] | None = None

    def files(self) -> list[Path]:
        """Of a model in a folder."""
        return sorted(
            file for suffix in ("json", "safetensors", "bin") for file in Path(self.model).glob(f"*.{suffix}")
        )


class NetworkConfig(ChoosingSettings):
    """Beside these keys it takes those of its encoder and its pooling. The encoder may preset any of them."""

    choices: ClassVar = {"encoder": Choice(ENCODERS, OwnEncoder), "pooling": Choice(POOLINGS, OwnPooling)}
    record_keys: ClassVar[Collection[str]] = ("layers", "channels", "squeeze_excitation", "options", "relation_width")

    pretrained: PretrainedConfig | None = Field(default=None, exclude_if=lambda pretrained: pretrained is None)
    encoder: str = "xvector"
    level_range: PositiveFloat | None = None
    normalise_input: bool = False
    pooling: str = "statistics"
    pooling_noise: NonNegativeFloat = 0
    dense: tuple[Width, ...] = Field(default=(512, 512), min_length=1, max_length=MAX_DENSE_LAYERS)
    output: Literal["hidden", "linear", "normalised", "unit"] = "hidden"
    norm_epsilon: PositiveFloat = KALDI_BATCH_NORM_EPSILON
    embedding_layer: int = Field(default=0, ge=POOLING_LAYER)
    head: ImportPath | None = Field(default=None, exclude_if=lambda head: head is None)
    head_options: dict[str, JsonValue] = Field(default_factory=dict)
    relation: Join | None = None
    relation_width: Width = 512
    relation_options: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.embedding_layer >= len(self.dense):
            raise ValueError(
                f"embedding_layer counts the {len(self.dense)} dense layers from 0; -1 is the pooling layer"
            )
        if self.relation and self.embedding_layer != len(self.dense) - 1:
            raise ValueError("a relation module compares the last layer, so that must be embedding_layer")
        return self

    def unread(self) -> Iterator[Unread]:
        yield from super().unread()
        if self.pretrained:
            yield Unread(["level_range"], "a pretrained front end sets the level itself", ["pretrained"])
        if self.relation is None:
            yield Unread(["relation_width"], "the network has no relation module", ["relation"])
        if self.head is None:
            yield Unread(["head_options"], "the network has no head of your own", ["head"])
        if not is_import_path(self.relation or ""):
            yield Unread(["relation_options"], "the network has no relation module of your own", ["relation"])
        has_dense_norms = len(self.dense) > 1 or self.output in ("hidden", "normalised")
        if not (isinstance(self.chosen("encoder"), XVector) or self.normalise_input or has_dense_norms):
            reason = "it is for the batch norms of TDNN layers, dense layers and the input, and there are none"
            yield Unread(["norm_epsilon"], reason, ["encoder", "normalise_input", "dense", "output"])

    @property
    def pools_as_kaldi(self) -> bool:
        return self.chosen("pooling") == Statistics()

    @property
    def is_tdnn(self) -> bool:
        """Whether the features go straight to a TDNN without padding, like Kaldi's."""
        return self.pretrained is None and isinstance(self.chosen("encoder"), XVector)

    @property
    def layers(self) -> TdnnLayers:
        """Empty for an encoder that has no such key."""
        return getattr(self.chosen("encoder"), "layers", ())

    @property
    def import_paths(self) -> list[str]:
        """Of the user's own classes."""
        return [
            name for name in (self.encoder, self.pooling, self.head, self.relation) if name and is_import_path(name)
        ]


class LossConfig(ChoosingSettings):
    """Beside `name` it takes the keys of that loss."""

    choices: ClassVar = {"name": Choice(LOSSES, OwnLoss, keys_carry_over=True)}
    record_keys: ClassVar[Collection[str]] = ("options", "margin", "scale", "distance", "history")

    name: str = "softmax"

    @property
    def entry(self) -> Loss:
        return self.chosen("name")
