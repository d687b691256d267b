"""WeSpeaker's ResNet34, ECAPA and CAM++."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from pyspk.config.yaml_text import parse_yaml
from pyspk.convert.publishers import shared_layers
from pyspk.convert.publishers.checkpoints import BATCH_NORM_EPSILON, Converted, Weights
from pyspk.convert.publishers.shared_layers import as_linear, move_attention_input, move_conv_norm, move_residual_block
from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.features.options import FbankOptions
from pyspk.nn.ecapa import RES2_SCALE
from pyspk.util.errors import UserError
from pyspk.util.text import read_text

_USUAL_MEL_BINS = 80
_POOLING = {"unbiased": True, "variance_epsilon": 1e-7}
_RESNET34_BLOCKS = [3, 4, 6, 3]
# The arguments that the tensors' shapes show.
_SIZE_ARGUMENTS = ("feat_dim", "embed_dim", "two_emb_layer", "emb_bn", "growth_rate", "bn_size", "init_channels")
Settings = dict[str, Any]


def read_config(path: Path) -> Settings | None:
    """None if this config.yaml is not WeSpeaker's."""
    config = parse_yaml(read_text(path), path)
    return config if isinstance(config, dict) and {"model", "model_args"} <= config.keys() else None


def _is_resnet34(weights: Weights) -> bool:
    blocks = [weights.count(f"layer{stage}.{{}}.") for stage in (1, 2, 3, 4)]
    has_basic_blocks = weights.has("layer1.0.conv2.") and not weights.has("layer1.0.conv3.")
    return blocks == _RESNET34_BLOCKS and has_basic_blocks and weights.has("seg_1.")


def _move_resnet34(weights: Weights) -> tuple[Settings, int]:
    channels = weights.shape("conv1.weight")[0]
    dim, pooled = weights.shape("seg_1.weight")
    last_channels = 8 * channels
    bands = pooled // (2 * last_channels)

    def frequency_first(weight: Tensor) -> Tensor:
        return weight.unflatten(1, (2, last_channels, bands)).mT.flatten(1)

    move_conv_norm(weights, "conv1", "bn1", "encoder.layers.0")
    blocks = [f"layer{stage}.{block}" for stage, count in enumerate(_RESNET34_BLOCKS, 1) for block in range(count)]
    for place, block in enumerate(blocks, start=2):
        move_residual_block(weights, block, f"encoder.layers.{place}")
    weights.move("seg_1", "dense.0.affine", frequency_first)
    settings = {"encoder": "resnet34", "channels": channels, "dense": [dim], **_POOLING}
    if weights.has("seg_2."):
        weights.move("seg_bn_1", "dense.0.norm")
        weights.move("seg_2", "dense.1.affine")
        settings |= {"dense": [dim, dim], "embedding_layer": 1, "norm_epsilon": BATCH_NORM_EPSILON}
    return settings, 8 * bands


def _move_conv_block(weights: Weights, theirs: str, ours: str) -> None:
    weights.move(f"{theirs}.conv", f"{ours}.0")
    weights.move(f"{theirs}.bn", f"{ours}.2")


def _move_res2_block(weights: Weights, theirs: str, ours: str, channels: int) -> None:
    _move_conv_block(weights, f"{theirs}.0", f"{ours}.expand")
    for branch in range(RES2_SCALE - 1):
        weights.move(f"{theirs}.1.convs.{branch}", f"{ours}.branches.{branch}.0")
        weights.move(f"{theirs}.1.bns.{branch}", f"{ours}.branches.{branch}.2")
    _move_conv_block(weights, f"{theirs}.2", f"{ours}.merge")
    weights.move(f"{theirs}.3.linear1", f"{ours}.gate.0")
    weights.move(f"{theirs}.3.linear2", f"{ours}.gate.2")
    # Their last group of channels passes through, and pyspk's first. Renumbering the channels makes them the same.
    group = channels // RES2_SCALE
    for name, tensor in weights.ours.items():
        if name.startswith(f"{ours}.expand.") and tensor.ndim:
            weights.ours[name] = tensor.roll(group, dims=0)
    weights.ours[f"{ours}.merge.0.weight"] = weights.ours[f"{ours}.merge.0.weight"].roll(group, dims=1)


def _move_ecapa(weights: Weights) -> tuple[Settings, int]:
    channels, feature_dim, _ = weights.shape("layer1.conv.weight")
    aggregated = weights.shape("conv.weight")[0]
    _move_conv_block(weights, "layer1", "encoder.stem")
    for block in range(3):
        _move_res2_block(weights, f"layer{block + 2}.se_res2block", f"encoder.blocks.{block}", channels)
    weights.move("conv", "encoder.aggregate.0")
    attention = move_attention_input(weights, "pool.linear1", aggregated)
    weights.move("pool.linear2", "pooling.to_weights", as_linear)
    weights.move("bn", "pooling.norm")
    weight, bias = weights.take("linear.weight"), weights.take("linear.bias")
    if weights.has("bn2."):
        scale, shift = weights.take_norm("bn2")
        weight, bias = weight * scale[:, None], bias * scale + shift
    weights.ours |= {"dense.0.affine.weight": weight, "dense.0.affine.bias": bias}
    return {"encoder": "ecapa-wespeaker", "channels": channels, "dense": [len(bias)], **attention}, feature_dim


def _move_campplus(weights: Weights) -> tuple[Settings, int]:
    settings, feature_dim = shared_layers.move_campplus(weights)
    return settings | _POOLING, feature_dim


@dataclass(frozen=True)
class Architecture:
    title: str
    model_names: tuple[str, ...]
    pooling: str
    min_frames: int
    matches: Callable[[Weights], bool]
    move: Callable[[Weights], tuple[Settings, int]]


_ECAPA_NAMES = tuple(f"ECAPA_TDNN_{context}c{width}" for context in ("", "GLOB_") for width in (512, 1024))
ARCHITECTURES = (
    Architecture("ResNet34", ("ResNet34",), "TSTP", 9, _is_resnet34, _move_resnet34),
    Architecture("ECAPA", _ECAPA_NAMES, "ASTP", 2, lambda weights: weights.has("layer2.se_res2block."), _move_ecapa),
    Architecture(
        "CAM++", ("CAMPPlus",), "TSTP", shared_layers.CAMPPLUS_MIN_FRAMES, shared_layers.is_campplus, _move_campplus
    ),
)


def architecture_of(weights: Weights) -> Architecture | None:
    return next((architecture for architecture in ARCHITECTURES if architecture.matches(weights)), None)


def _checked_architecture(config: Settings) -> Architecture:
    name = config["model"]
    architecture = next((known for known in ARCHITECTURES if name in known.model_names), None)
    if architecture is None:
        raise UserError(f"WeSpeaker's {name} is not supported; its ResNet34, ECAPA_TDNN and CAMPPlus are")
    usual = {"pooling_func": architecture.pooling, "config_str": "batchnorm-relu"}
    for key, value in (config["model_args"] or {}).items():
        if key not in _SIZE_ARGUMENTS and value != usual.get(key):
            raise UserError(f"WeSpeaker's {name} with {key}: {value} is not supported")
    return architecture


def _frontend(dataset: Settings) -> Frontend:
    """The config's dither is for training only."""
    if (kind := dataset.get("frontend", "fbank")) != "fbank":
        raise UserError(f"WeSpeaker's front end {kind} is not supported; fbank is")
    normalisation, fbank = dataset.get("cmvn_args") or {}, dataset.get("fbank_args") or {}
    normalises = dataset.get("cmvn", True)
    if normalises and normalisation.get("norm_var"):
        raise UserError("WeSpeaker's norm_var is not supported")
    options = FbankOptions(
        sample_frequency=float(dataset.get("resample_rate", 16000)),
        frame_length=float(fbank.get("frame_length", 25)),
        frame_shift=float(fbank.get("frame_shift", 10)),
        num_mel_bins=int(fbank.get("num_mel_bins", _USUAL_MEL_BINS)),
        window_type="hamming",
        dither=0.0,
    )
    return Frontend(options, None, WHOLE_UTTERANCE if normalises and normalisation.get("norm_mean", True) else 0)


def convert(weights: Weights, config: Settings | None) -> Converted:
    """Without a config, the front end is that of the published models."""
    architecture = _checked_architecture(config) if config else architecture_of(weights)
    assert architecture is not None
    frontend = _frontend((config or {}).get("dataset_args") or {})
    weights.drop("projection.")
    settings, feature_dim = architecture.move(weights)
    if feature_dim != frontend.audio_options().dim:
        remedy = "its config.yaml is another model's" if config else "put its config.yaml beside it"
        raise UserError(f"it takes {feature_dim} mel bins, not {frontend.audio_options().dim}: {remedy}")
    network = weights.network(settings, feature_dim)
    return Converted(f"WeSpeaker {architecture.title}", "CC-BY-4.0", network, frontend, architecture.min_frames)
