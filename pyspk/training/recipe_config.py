"""The recipe's YAML config."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import yaml
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from pyspk.config.loading import merged_values, read_config_values
from pyspk.egs.config import EgsConfig
from pyspk.features.augment_config import AugmentConfig
from pyspk.features.config import FeaturesConfig
from pyspk.scoring.choice import NORMS, SystemChoice
from pyspk.scoring.system import BACKENDS
from pyspk.training.config import (
    HEADS,
    FinetuneChanges,
    MetaConfig,
    ProtonetConfig,
    RelationConfig,
    RuntimeConfig,
    TrainConfig,
)
from pyspk.util.errors import nearest
from pyspk.util.files import write_lines
from pyspk.util.registry import is_import_path
from pyspk.util.settings import Settings, Unread

PARENT = "parent"
PRETRAIN_SUFFIX = "_pretrain"
SYSTEM_NAMES = [backend + norm for backend in BACKENDS for norm in ("", *(f"_{norm}" for norm in NORMS))]


class DataConfig(Settings):
    """`egs_dir` names egs to train on instead of packing any."""

    name_pattern: str | None = None
    egs_dir: Path | None = None
    test_speakers: int | None = Field(default=None, ge=2)
    channel: NonNegativeInt = 0
    valid_speakers: int | None = Field(default=None, ge=2)
    max_trials: int = Field(default=40_000, ge=10)
    seed: NonNegativeInt = 0


class BackendConfig(Settings):
    """Without `lda_dim`, the transform only whitens the within-speaker covariance and keeps every dimension."""

    record_keys: ClassVar[Collection[str]] = ("lda_dim", "shrinkage", "chunks", "cohort_size", "preferred_model")

    lda_dim: PositiveInt | None = 200
    shrinkage: NonNegativeFloat = 0
    chunks: NonNegativeInt = 0
    chunk_frames: PositiveInt = 200
    cohort_size: PositiveInt = 2000
    top: int = Field(default=200, ge=2)
    systems: tuple[str, ...] = Field(default=("cosine", "plda", "relation"), min_length=1)
    preferred_model: Literal["xvector", "protonet", "relation"] = "xvector"
    preferred_system: str = "plda"

    def unread(self) -> Iterator[Unread]:
        if not self.chunks:
            yield Unread(["chunk_frames"], "chunks is 0", ["chunks"])

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in (*self.systems, self.preferred_system):
            if name not in SYSTEM_NAMES and not is_import_path(name):
                raise ValueError(f"unknown system '{name}'. {nearest(name, SYSTEM_NAMES)}")
        if all(name.startswith("relation") for name in self.systems):
            raise ValueError("systems needs one that every model has, such as cosine")
        return self

    @property
    def import_paths(self) -> list[str]:
        """Of the user's own back ends."""
        return sorted({SystemChoice.named(name, self.top).backend for name in self.systems if is_import_path(name)})


class Config(Settings):
    """`finetune` holds changes to `train` for a second phase that continues from the first."""

    data: DataConfig = Field(default_factory=DataConfig)
    features: FeaturesConfig = Field(default_factory=FeaturesConfig)
    augment: AugmentConfig = Field(default_factory=AugmentConfig)
    egs: EgsConfig = Field(default_factory=EgsConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    finetune: FinetuneChanges = None
    protonet: ProtonetConfig = Field(default_factory=ProtonetConfig)
    relation: RelationConfig = Field(default_factory=RelationConfig)
    backend: BackendConfig = Field(default_factory=BackendConfig)
    runtime: RuntimeConfig = Field(default_factory=RuntimeConfig)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for section in filter(None, (self.train, self.finetune_phase(), self.protonet, self.relation)):
            section.own_augment(self.augment)
            if self.egs.source == "features" and section.audio_augment.keys() - {"speeds", "copies"}:
                raise ValueError(
                    "with feature egs, audio_augment only chooses among the stored speeds and copies. For effects of "
                    "its own, set egs.source to waveform"
                )
        if self.augment.corrupts and not self.augment.copies and self.egs.source == "features":
            raise ValueError("augment has effects that would go unused: set augment.copies, or egs.source to waveform")
        return self

    def finetune_phase(self) -> TrainConfig | None:
        return (
            TrainConfig.parse(merged_values(self.train.as_json(), self.finetune), "finetune") if self.finetune else None
        )

    def head(self, name: str) -> MetaConfig:
        return self.protonet if name == "protonet" else self.relation

    @property
    def models(self) -> list[str]:
        """The candidates for the final model. An initial model is one, and is not copied twice."""
        is_trained = self.train.init is None or self.train.steps != 0
        first_phase = ["xvector" + self.first_phase_suffix] if self.finetune and is_trained else []
        trained = ["xvector"] if is_trained or self.finetune else []
        return [*([PARENT] if self.train.init else []), *first_phase, *trained, *self.heads]

    @property
    def first_phase_suffix(self) -> str:
        """Of the model that `train` alone would give, if `finetune` follows."""
        return PRETRAIN_SUFFIX + ("_projected" if self.train.projection else "")

    @property
    def heads(self) -> list[str]:
        return [name for name in HEADS if self.head(name).enabled]

    @property
    def preferred_model(self) -> str:
        return PARENT if self.train.init else self.backend.preferred_model

    @property
    def augments_features(self) -> bool:
        """Whether augmented copies are stored as features. Waveform egs are augmented during training."""
        return self.augment.makes_copies and self.egs.source == "features" and self.data.egs_dir is None

    @property
    def needs_audio(self) -> bool:
        return self.augments_features or (self.egs.source != "features" and self.data.egs_dir is None)

    @property
    def import_paths(self) -> list[str]:
        """The user's own classes, which a model trained with this config names."""
        names = [self.features.kind, self.features.vad, self.protonet.head, self.relation.head, self.relation.join]
        own = [*self.train.network.import_paths, *self.backend.import_paths]
        return [*own, *filter(is_import_path, map(str, names))]

    def write(self, path: Path) -> None:
        write_lines(
            path, [yaml.safe_dump(self.as_json(), sort_keys=False, allow_unicode=True, default_flow_style=None)]
        )


def load_config(path: Path | None, overrides: Sequence[dict[str, Any]] = ()) -> Config:
    """A file's `base:` names a config that it changes. Paths in a file start at its folder."""
    return Config.parse(
        read_config_values(path, overrides), f"{path or 'the config'}{' with --set' if overrides else ''}"
    )
