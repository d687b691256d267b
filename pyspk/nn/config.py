"""Network and loss settings. This module does not import torch."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from pyspk.util.errors import nearest
from pyspk.util.settings import Settings

TdnnLayers = tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...]

_KALDI_LAYERS = [(512, 5, 1), (512, 3, 2), (512, 3, 3), (512, 1, 1), (1500, 1, 1)]
PRESETS: dict[str, dict[str, Any]] = {
    "xvector": {"layers": [(512, 5, 1), (512, 5, 2), (512, 7, 3), (512, 1, 1), (1500, 1, 1)]},
    "xvector-kaldi": {"layers": _KALDI_LAYERS},
    "xvector-small": {"layers": [(128, 5, 1), (128, 3, 2), (128, 3, 3), (128, 1, 1), (384, 1, 1)], "dense": [128, 128]},
    "ecapa": {"channels": 512, "pooling": "attentive", "dense": [192], "output": "normalised"},
    "resnet34": {"channels": 32, "dense": [256], "output": "linear"},
    "rescnn": {"channels": 64, "pooling": "mean", "dense": [512], "output": "unit"},
}
POOLING_LAYER = -1
CLASSIFICATION_LOSSES = ("softmax", "am-softmax", "aam-softmax")
GROUP_LOSSES = ("prototypical", "angular-prototypical", "ge2e", "softmax-prototypical", "triplet", "relation")
LOSSES = (*CLASSIFICATION_LOSSES, *GROUP_LOSSES, "hard-triplet")


def is_import_path(name: str) -> bool:
    return ":" in name


def _check_name(name: str, known: Any, what: str) -> None:
    if name not in known and not is_import_path(name):
        raise ValueError(f"unknown {what} '{name}'. {nearest(name, known)} Your own is written 'package.module:Class'.")


class NetworkConfig(Settings):
    """`encoder` names a preset, whose values the other keys override."""

    encoder: str = "xvector"
    layers: TdnnLayers = ()
    channels: PositiveInt | None = None
    squeeze_excitation: bool = False
    options: dict[str, JsonValue] = Field(default_factory=dict)
    normalise_input: bool = False
    pooling: Literal["statistics", "attentive", "mean"] = "statistics"
    pooling_noise: NonNegativeFloat = 0
    dense: tuple[PositiveInt, ...] = Field(default=(512, 512), min_length=1)
    output: Literal["hidden", "linear", "normalised", "unit"] = "hidden"
    embedding_layer: int = Field(default=0, ge=POOLING_LAYER)
    relation: Literal["concatenate", "compare"] | None = None
    relation_width: PositiveInt = 512

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        return PRESETS.get(str(values.get("encoder", "xvector")), {}) | values if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_name(self.encoder, PRESETS, "encoder")
        if self.is_tdnn != bool(self.layers):
            raise ValueError("layers describes the xvector encoders, and they need at least one")
        if self.encoder == "ecapa" and (self.channels or 0) % 8:
            raise ValueError("ecapa's channels must be a multiple of 8")
        if self.embedding_layer >= len(self.dense):
            raise ValueError(
                f"embedding_layer counts the {len(self.dense)} dense layers from 0; -1 is the pooling layer"
            )
        if self.relation and self.embedding_layer != len(self.dense) - 1:
            raise ValueError("a relation module compares the last layer, so that must be embedding_layer")
        return self

    @property
    def is_tdnn(self) -> bool:
        return self.encoder.startswith("xvector") and not is_import_path(self.encoder)


class LossConfig(Settings):
    name: str = "softmax"
    options: dict[str, JsonValue] = Field(default_factory=dict)
    margin: NonNegativeFloat = 0.2
    margin_warmup: float = Field(default=0.3, ge=0, le=1)
    scale: PositiveFloat = 30
    sub_centres: PositiveInt = 1
    distance: Literal["euclidean", "cosine"] = "euclidean"
    # For hard-triplet.
    history: PositiveInt = 10
    anchors: PositiveInt = 16
    triplets_per_anchor: PositiveInt = 2

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_name(self.name, LOSSES, "loss")
        return self
