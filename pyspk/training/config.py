"""Training settings. This module does not import torch."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from pyspk.egs.config import BatchConfig
from pyspk.features.augment_config import AugmentConfig, Probability
from pyspk.nn.config import MAX_DENSE_LAYERS, Join, LossConfig, NetworkConfig
from pyspk.nn.encoders import Width
from pyspk.nn.losses import HardTriplet, NoLoss
from pyspk.training.objective_config import LOSS_ALONE, ObjectiveConfig
from pyspk.util.layers import Layers, plain
from pyspk.util.registry import ImportPath, is_import_path
from pyspk.util.settings import Settings, Unread

HEADS = ("protonet", "relation")
_RATE: TypeAdapter[float] = TypeAdapter(NonNegativeFloat, config=Settings.model_config)


class FeatureAugmentConfig(Settings):
    """The probabilities are those of conditions that need log mel energies without CMN."""

    noise: Probability = 0
    noise_snr: tuple[float, float] = (3, 25)
    babble: Probability = 0
    equaliser: Probability = 0
    codec: Probability = 0
    band_limit: Probability = 0
    channel: NonNegativeFloat = 0
    ripple: NonNegativeFloat = 0
    time_mask: NonNegativeInt = 0
    frequency_mask: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.noise_snr[0] > self.noise_snr[1]:
            raise ValueError("noise_snr must be [lowest, highest]")
        return self

    def unread(self) -> Iterator[Unread]:
        if not self.noise:
            yield Unread(["noise_snr"], "noise is 0", ["noise"])

    @property
    def has_conditions(self) -> bool:
        return any((self.noise, self.babble, self.equaliser, self.codec, self.band_limit))


class ProjectionConfig(Settings):
    """After training, one affine layer of `dim` outputs replaces the dense layers: an LDA of the pooling layer."""

    dim: Width = 512
    shrinkage: PositiveFloat = 0.2
    chunks: int = Field(default=30_000, ge=100)
    chunk_frames: PositiveInt = 120


class RuntimeConfig(Settings):
    """How to run. None of this makes a trained model stale."""

    device: str = "auto"
    resident: bool | None = None
    workers: PositiveInt | None = None
    compile: bool = False
    tensorboard: bool = False
    checkpoint_seconds: NonNegativeFloat = 120
    keep_checkpoints: bool = False


def rates_by_part(values: dict[str, Any], within: str = "") -> dict[str, float]:
    """By dotted names. They may also be nested, as `--set train.part_rates.encoder.head=0` gives them."""
    rates: dict[str, float] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            rates |= rates_by_part(value, f"{within}{key}.")
        elif value is not None:
            rates[within + key] = _RATE.validate_python(value)
    return rates


class LoopConfig(Settings):
    """What every objective shares. Training ends after `epochs` or `steps`, whichever comes first."""

    record_keys: ClassVar[Collection[str]] = ("momentum", "decay", "max_gradient_norm", "freeze_frames", "average")

    loss: LossConfig = Field(default_factory=LossConfig)
    objective: ObjectiveConfig = Field(default_factory=ObjectiveConfig)
    batch: BatchConfig = Field(default_factory=BatchConfig)
    augment: FeatureAugmentConfig = Field(default_factory=FeatureAugmentConfig)
    audio_augment: dict[str, JsonValue] = Field(default_factory=dict)
    epochs: PositiveFloat = 10
    steps: NonNegativeInt | None = None
    accumulate: PositiveInt = 1
    optimiser: Literal["adam", "adamw", "sgd"] = "adam"
    learning_rate: PositiveFloat = 2e-3
    part_rates: dict[str, JsonValue] = Field(default_factory=dict)
    weight_decay: NonNegativeFloat = 0
    decay_norms: bool = True
    momentum: float = Field(default=0.9, ge=0, lt=1)
    max_gradient_norm: PositiveFloat | None = None
    schedule: Literal["one-cycle", "cosine", "step", "exponential"] = "one-cycle"
    warmup: float = Field(default=0.15, ge=0, lt=1)
    decay: float = Field(default=0.95, gt=0, le=1)
    decay_steps: PositiveInt = 250
    dropout: float = Field(default=0, ge=0, lt=1)
    freeze_frames: bool = False
    freeze_norms: bool = False
    frame_step: PositiveInt = 1
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    validations: PositiveInt = 10
    tolerance: NonNegativeFloat = 0
    average: PositiveInt = 1
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        rates_by_part(self.part_rates)
        if self.objective.name == LOSS_ALONE and isinstance(self.loss.entry, NoLoss):
            raise ValueError("with the loss none, nothing would learn: name an objective too")
        if self.objective.name != LOSS_ALONE and isinstance(self.loss.entry, HardTriplet):
            raise ValueError("hard-triplet mines its own batches, so it cannot be part of another objective")
        return self

    @property
    def draws_groups(self) -> bool:
        return self.loss.entry.draws_groups

    def files(self) -> list[Path]:
        """What this training reads besides the egs. It is due again when their content changes."""
        return self.objective.entry.files()

    def own_augment(self, shared: AugmentConfig) -> AugmentConfig:
        """The section `augment`, as `audio_augment` changes it for this training."""
        return AugmentConfig.parse(Layers([shared.as_json(), plain(self.audio_augment)]), "audio_augment")

    def unread(self) -> Iterator[Unread]:
        if not self.weight_decay:
            yield Unread(["decay_norms"], "weight_decay is 0", ["weight_decay"])
        if self.optimiser != "sgd":
            yield Unread(["momentum"], f"it is for the optimiser sgd, not {self.optimiser}", ["optimiser"])
        if self.schedule not in ("step", "exponential"):
            reason = f"it is for the schedules step and exponential, not {self.schedule}"
            yield Unread(["decay", "decay_steps"], reason, ["schedule"])
        if self.draws_groups:
            yield Unread(["batch.size"], "this loss draws batch.speakers times batch.chunks", ["loss.name"])
        else:
            of_groups = ["batch.speakers", "batch.chunks", "batch.support_fraction"]
            yield Unread(of_groups, f"the loss '{self.loss.name}' draws batch.size single chunks", ["loss.name"])


class TrainConfig(LoopConfig):
    """With `init`, the network and its settings come from that model directory."""

    network: NetworkConfig = Field(default_factory=NetworkConfig)
    init: Path | None = None
    projection: ProjectionConfig | None = None

    def files(self) -> list[Path]:
        pretrained = self.network.pretrained
        return [*super().files(), *(pretrained.files() if pretrained else [])]

    def unread(self) -> Iterator[Unread]:
        yield from super().unread()
        network = self.network
        if self.init is not None:
            # Naming one's own class is how a config says that the initial model may run it.
            own_classes = [key for key in type(network).model_fields if getattr(network, key) in network.import_paths]
            keys = [f"network.{key}" for key in network.known_keys() if key not in own_classes]
            yield Unread(keys, "the network is that of the initial model", ["init"])
        elif not network.is_tdnn:
            yield Unread(["frame_step"], f"it is for TDNN encoders, not {network.encoder}", ["network.encoder"])
            if len(network.dense) == 1 and network.output != "hidden":
                shape = ["network.encoder", "network.dense", "network.output"]
                yield Unread(["dropout"], "it is for TDNN layers and hidden dense layers, and there are none", shape)


def _values_at(keys: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in values.items() if key in keys}
    return {key: _values_at(keys[key], value) if isinstance(keys[key], dict) else value for key, value in kept.items()}


def _checked_changes(changes: Any, info: ValidationInfo) -> Any:
    if not isinstance(changes, dict) or "train" not in info.data:
        return changes
    if {"network", "init"} & changes.keys():
        raise ValueError("it continues the network of train, so it takes neither network nor init")
    phase = TrainConfig.model_validate(Layers([info.data["train"].as_json(), changes]))
    return _values_at(changes, phase.as_json())


# Changes to the section `train` before it, without those that a later source has outdated.
FinetuneChanges = Annotated[dict[str, Any] | None, BeforeValidator(_checked_changes)]


class HeadLossConfig(LossConfig):
    name: str = "prototypical"


class MetaConfig(LoopConfig):
    """Without `dense`, the published heads: four layers of 512 for a protonet, three for a relation network."""

    enabled: bool = True
    loss: HeadLossConfig = Field(default_factory=HeadLossConfig)
    dense: tuple[Width, ...] | None = Field(default=None, min_length=1, max_length=MAX_DENSE_LAYERS)
    keep_embedding: bool = False
    head: ImportPath | None = None
    head_options: dict[str, JsonValue] = Field(default_factory=dict)
    join: Join = "concatenate"
    relation_width: Width = 512
    relation_options: dict[str, JsonValue] = Field(default_factory=dict)
    epochs: PositiveFloat = 1
    learning_rate: PositiveFloat = 1e-4
    schedule: Literal["one-cycle", "cosine", "step", "exponential"] = "step"
    warmup: float = Field(default=0, ge=0, lt=1)

    @model_validator(mode="after")
    def _check_head(self) -> Self:
        if self.head and self.keep_embedding and self.dense and len(self.dense) == 1:
            raise ValueError("your head takes the place of the last dense layer, so keep_embedding needs two of them")
        return self

    def unread(self) -> Iterator[Unread]:
        yield from super().unread()
        if self.head is None:
            yield Unread(["head_options"], "there is no head of your own", ["head"])


class ProtonetConfig(MetaConfig):
    def unread(self) -> Iterator[Unread]:
        yield from super().unread()
        yield Unread(["join", "relation_width", "relation_options"], "it is for the section relation", shareable=True)


class RelationConfig(MetaConfig):
    loss: HeadLossConfig = Field(default_factory=lambda: HeadLossConfig(name="relation"))

    @property
    def draws_groups(self) -> bool:
        return True

    def unread(self) -> Iterator[Unread]:
        yield from super().unread()
        if not is_import_path(self.join):
            yield Unread(["relation_options"], "join names no module of your own", ["join"])
        if self.loss.name != "relation":
            yield Unread(["loss"], "a relation network trains with its own loss", shareable=True)
