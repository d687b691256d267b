"""Training settings. This module does not import torch."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pyspk.egs.config import BatchConfig
from pyspk.nn.config import LossConfig, NetworkConfig
from pyspk.util.settings import Settings

HEADS = ("protonet", "relation")


class FeatureAugmentConfig(Settings):
    channel: NonNegativeFloat = 0
    ripple: NonNegativeFloat = 0
    time_mask: NonNegativeInt = 0
    frequency_mask: NonNegativeInt = 0


class RuntimeConfig(Settings):
    """How to run. None of this makes a trained model stale."""

    device: str = "auto"
    resident: bool | None = None
    workers: PositiveInt | None = None
    compile: bool = False
    tensorboard: bool = False
    checkpoint_seconds: NonNegativeFloat = 120


class LoopConfig(Settings):
    """What every objective shares. Training ends after `epochs` or `steps`, whichever comes first."""

    loss: LossConfig = Field(default_factory=LossConfig)
    batch: BatchConfig = Field(default_factory=BatchConfig)
    augment: FeatureAugmentConfig = Field(default_factory=FeatureAugmentConfig)
    epochs: PositiveFloat = 10
    steps: NonNegativeInt | None = None
    accumulate: PositiveInt = 1
    optimiser: Literal["adam", "adamw", "sgd"] = "adam"
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0
    momentum: float = Field(default=0.9, ge=0, lt=1)
    max_gradient_norm: PositiveFloat | None = None
    schedule: Literal["one-cycle", "cosine", "step", "exponential"] = "one-cycle"
    warmup: float = Field(default=0.15, ge=0, lt=1)
    decay: float = Field(default=0.95, gt=0, le=1)
    decay_steps: PositiveInt = 250
    dropout: float = Field(default=0, ge=0, lt=1)
    freeze_frames: bool = False
    frame_step: PositiveInt = 1
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    validations: PositiveInt = 10
    tolerance: NonNegativeFloat = 0
    average: PositiveInt = 1
    seed: NonNegativeInt = 0


class TrainConfig(LoopConfig):
    """With `init`, the network and its settings come from that model directory."""

    network: NetworkConfig = Field(default_factory=NetworkConfig)
    init: Path | None = None


class HeadLossConfig(LossConfig):
    """A relation network always trains with its own loss; `name` is for the protonet."""

    name: str = "prototypical"


class MetaConfig(LoopConfig):
    """Without `dense`, the published heads: four layers of 512 for a protonet, three for a relation network."""

    enabled: bool = True
    loss: HeadLossConfig = Field(default_factory=HeadLossConfig)
    dense: tuple[PositiveInt, ...] | None = Field(default=None, min_length=1)
    keep_embedding: bool = False
    join: Literal["concatenate", "compare"] = "concatenate"
    relation_width: PositiveInt = 512
    epochs: PositiveFloat = 1
    learning_rate: PositiveFloat = 1e-4
    schedule: Literal["one-cycle", "cosine", "step", "exponential"] = "step"
    warmup: float = Field(default=0, ge=0, lt=1)
