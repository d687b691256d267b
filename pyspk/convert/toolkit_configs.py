"""The config.yaml that WeSpeaker and 3D-Speaker leave beside their weights. This module does not import torch."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspk.config.yaml_text import StrictLoader, parse_yaml
from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.features.options import FbankOptions, UnitFbankOptions
from pyspk.util.errors import UserError
from pyspk.util.text import read_text

# The WeSpeaker models that pyspk has in torch, and the pooling of each.
_WESPEAKER_POOLINGS = {r"ResNet\d+": "TSTP", r"ECAPA_TDNN_(GLOB_)?c\d+": "ASTP", "CAMPPlus": "TSTP"}
# The arguments that the tensors' shapes show.
_SIZE_ARGUMENTS = ("feat_dim", "embed_dim", "two_emb_layer", "emb_bn", "growth_rate", "bn_size", "init_channels")


class _Loader(StrictLoader):
    """A training run dumps its command line too, where `--gpus 0,1` is a tuple."""

    def construct_tuple(self, node: Any) -> list[Any]:
        return self.construct_sequence(node)


_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_tuple)


def _section(parent: dict[str, Any], key: str) -> dict[str, Any]:
    section = parent.get(key) or {}
    if not isinstance(section, dict):
        raise UserError(f"in its config.yaml, '{key}' must hold keys and values")
    return section


@dataclass(frozen=True)
class WeSpeakerConfig:
    values: dict[str, Any]

    @property
    def model(self) -> str:
        return str(self.values["model"])

    @property
    def unsupported(self) -> str | None:
        """The architecture's name, if pyspk does not have it in torch."""
        pooling = next((name for known, name in _WESPEAKER_POOLINGS.items() if re.fullmatch(known, self.model)), None)
        if pooling is None:
            return f"WeSpeaker's {self.model}"
        usual = {"pooling_func": pooling, "config_str": "batchnorm-relu"}
        for key, value in _section(self.values, "model_args").items():
            if key not in _SIZE_ARGUMENTS and value != usual.get(key):
                return f"WeSpeaker's {self.model} with {key}: {value}"
        return None

    def frontend(self) -> Frontend | None:
        """None for a model that was trained on stored features. The config's dither is for training only."""
        dataset = _section(self.values, "dataset_args")
        if (kind := dataset.get("frontend", "fbank")) != "fbank":
            raise UserError(f"WeSpeaker's front end {kind} is not supported; fbank is")
        normalisation, fbank = _section(dataset, "cmvn_args"), _section(dataset, "fbank_args")
        normalises = dataset.get("cmvn", True)
        if normalises and normalisation.get("norm_var"):
            raise UserError("WeSpeaker's norm_var is not supported")
        if self.values.get("data_type") == "feat":
            return None
        options = FbankOptions(
            sample_frequency=float(dataset.get("resample_rate", 16000)),
            frame_length=float(fbank.get("frame_length", 25)),
            frame_shift=float(fbank.get("frame_shift", 10)),
            num_mel_bins=int(fbank.get("num_mel_bins", _section(self.values, "model_args").get("feat_dim", 80))),
            window_type="hamming",
            dither=0.0,
        )
        return Frontend(options, None, WHOLE_UTTERANCE if normalises and normalisation.get("norm_mean", True) else 0)


@dataclass(frozen=True)
class Speaker3dConfig:
    values: dict[str, Any]

    def module(self, key: str) -> tuple[str, dict[str, Any]]:
        """The name of the class that this key builds, and its arguments. `<key>` refers to the top level."""
        section = _section(self.values, key)
        arguments = {
            name: self.values.get(value[1:-1]) if re.fullmatch(r"<\w+>", str(value)) else value
            for name, value in _section(section, "args").items()
        }
        return str(section.get("obj")).rpartition(".")[2], arguments

    def frontend(self) -> Frontend:
        name, arguments = self.module("feature_extractor")
        if name != "FBank":
            raise UserError(f"3D-Speaker's front end {name} is not supported; FBank is")
        if missing := [key for key in ("sample_rate", "n_mels") if not arguments.get(key)]:
            raise UserError(f"in its config.yaml, feature_extractor has no value for {missing[0]}")
        rate, bins = float(arguments["sample_rate"]), int(arguments["n_mels"])
        options = UnitFbankOptions(sample_frequency=rate, num_mel_bins=bins)
        return Frontend(options, None, WHOLE_UTTERANCE if arguments.get("mean_nor") else 0)


def read_config(path: Path | None) -> WeSpeakerConfig | Speaker3dConfig | None:
    """None if there is no file, or it is neither toolkit's."""
    values = parse_yaml(read_text(path), path, _Loader) if path else None
    if isinstance(values, dict) and {"model", "model_args"} <= values.keys():
        return WeSpeakerConfig(values)
    if isinstance(values, dict) and {"embedding_model", "feature_extractor"} <= values.keys():
        return Speaker3dConfig(values)
    return None
