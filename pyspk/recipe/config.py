"""The recipe's YAML config."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from pyspk.egs.config import EgsConfig
from pyspk.features.augment_config import AugmentConfig
from pyspk.features.frontend import KALDI_CMN_WINDOW, PREPARED, Frontend
from pyspk.features.options import FeatureOptions, VadOptions, read_feature_conf, read_vad_conf
from pyspk.recipe.layout import find_conf
from pyspk.scoring.system import BACKENDS, NORMS
from pyspk.training.config import HEADS, MetaConfig, RuntimeConfig, TrainConfig
from pyspk.util.errors import UserError, nearest
from pyspk.util.files import write_lines
from pyspk.util.settings import Settings
from pyspk.util.text import read_text

SYSTEM_NAMES = [backend + norm for backend in BACKENDS for norm in ("", *(f"_{norm}" for norm in NORMS))]
_PATH_KEYS = ("features.conf", "features.vad_conf", "augment.rir_dir", "augment.noise_dir", "train.init")


class DataConfig(Settings):
    name_pattern: str | None = None
    channel: NonNegativeInt = 0
    valid_speakers: int | None = Field(default=None, ge=2)
    max_trials: int = Field(default=40_000, ge=10)
    seed: NonNegativeInt = 0


class FeaturesConfig(Settings):
    kind: Literal["mfcc", "fbank"] = "mfcc"
    conf: Path | None = None
    vad: bool = True
    vad_conf: Path | None = None
    cmn_window: NonNegativeInt = KALDI_CMN_WINDOW
    compress: bool = True
    prepared: bool = False
    conf_describes_feats: bool = False

    def options(self) -> FeatureOptions:
        return read_feature_conf(self.kind, self.conf or find_conf(f"{self.kind}.conf"))

    def vad_options(self) -> VadOptions | None:
        return read_vad_conf(self.vad_conf or find_conf("vad.conf")) if self.vad and not self.prepared else None


class BackendConfig(Settings):
    """Without `lda_dim`, the transform only whitens the within-speaker covariance and keeps every dimension."""

    lda_dim: PositiveInt | None = 200
    shrinkage: NonNegativeFloat = 0
    chunks: NonNegativeInt = 0
    chunk_frames: PositiveInt = 200
    cohort_size: PositiveInt = 2000
    top: int = Field(default=200, ge=2)
    systems: tuple[str, ...] = Field(default=("cosine", "plda", "relation"), min_length=1)
    preferred_model: Literal["xvector", "protonet", "relation"] = "xvector"
    preferred_system: str = "plda"

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in (*self.systems, self.preferred_system):
            if name not in SYSTEM_NAMES:
                raise ValueError(f"unknown system '{name}'. {nearest(name, SYSTEM_NAMES)}")
        if all(name.startswith("relation") for name in self.systems):
            raise ValueError("systems needs one that every model has, such as cosine")
        return self


class Config(Settings):
    """`finetune` holds changes to `train` for a second phase that continues from the first."""

    data: DataConfig = Field(default_factory=DataConfig)
    features: FeaturesConfig = Field(default_factory=FeaturesConfig)
    augment: AugmentConfig = Field(default_factory=AugmentConfig)
    egs: EgsConfig = Field(default_factory=EgsConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    finetune: dict[str, Any] | None = None
    protonet: MetaConfig = Field(default_factory=MetaConfig)
    relation: MetaConfig = Field(default_factory=MetaConfig)
    backend: BackendConfig = Field(default_factory=BackendConfig)
    runtime: RuntimeConfig = Field(default_factory=RuntimeConfig)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.finetune and {"network", "init"} & self.finetune.keys():
            raise ValueError("finetune continues the network of train, so it takes neither network nor init")
        self.finetune_phase()
        if self.augment.corrupts and not self.augment.copies and self.egs.source == "features":
            raise ValueError("augment has effects that would go unused: set augment.copies, or egs.source to waveform")
        return self

    def finetune_phase(self) -> TrainConfig | None:
        return TrainConfig.parse(_merged(self.train.as_json(), self.finetune), "finetune") if self.finetune else None

    def head(self, name: str) -> MetaConfig:
        return self.protonet if name == "protonet" else self.relation

    @property
    def models(self) -> list[str]:
        return ["xvector", *(name for name in HEADS if self.head(name).enabled)]

    @property
    def needs_audio(self) -> bool:
        return self.augment.makes_copies or self.egs.source != "features"

    def frontend(self, stored: FeatureOptions | None, from_feats: bool) -> Frontend:
        """`stored` are the known settings of a feats.scp, if the features come from one."""
        features = self.features
        if features.prepared:
            return PREPARED
        frontend = Frontend(stored, features.vad_options(), features.cmn_window, self.data.channel)
        if not from_feats or (stored is None and features.conf_describes_feats):
            return dataclasses.replace(frontend, features=features.options())
        return frontend

    def write(self, path: Path) -> None:
        write_lines(
            path, [yaml.safe_dump(self.as_json(), sort_keys=False, allow_unicode=True, default_flow_style=None)]
        )


class _Loader(yaml.SafeLoader):
    """PyYAML would let the last of two equal keys win."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"duplicate key '{key.value}'", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text.expandtabs(4), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: this is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source}: this is not valid YAML: {' '.join(str(error).split())}.") from None


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        # Another encoder has other settings, so it starts from its own preset.
        new_encoder = both_sections and "encoder" in value and value["encoder"] != base[key].get("encoder")
        merged[key] = _merged(base[key], value) if both_sections and not new_encoder else value
    return merged


def _anchor_paths(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    for section, key in (dotted.split(".") for dotted in _PATH_KEYS):
        if isinstance(values.get(section), dict) and isinstance(name := values[section].get(key), str):
            path = find_conf(name, folder) if section == "features" else folder / Path(name).expanduser()
            values[section][key] = str(path.absolute())
    return values


def _read_values(path: Path, reading: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path.resolve() in reading:
        raise UserError(f"{path} is its own base.")
    values = _parse_yaml(read_text(path), path) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold sections such as 'train:', not a single value or a list.")
    base = values.pop("base", None)
    inherited = _read_values(find_conf(str(base), path.parent), (*reading, path.resolve())) if base else {}
    return _merged(inherited, _anchor_paths(values, path.parent))


def parse_override(assignment: str, folder: Path = Path()) -> dict[str, Any]:
    """`train.batch.size=64` as nested sections. Paths start at `folder`."""
    dotted, equals, text = assignment.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as train.epochs=3, not '{assignment}'.")
    is_text = dotted in (*_PATH_KEYS, "data.name_pattern") and text not in ("", "null")
    value: Any = text if is_text else _parse_yaml(text, f"--set {dotted}")
    for key in reversed(dotted.strip().split(".")):
        value = {key: value}
    return _anchor_paths(value, folder)


def load_config(path: Path | None, overrides: Sequence[dict[str, Any]] = ()) -> Config:
    """A file's `base:` names a config that it changes. Paths in a file start at its folder."""
    values = _read_values(path) if path else {}
    for override in overrides:
        values = _merged(values, override)
    return Config.parse(values, f"{path or 'the config'}{' with --set' if overrides else ''}")
