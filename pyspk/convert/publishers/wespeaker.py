"""WeSpeaker's ResNets, ECAPA and CAM++."""

from typing import Any

from torch import Tensor

from pyspk.convert.frontend_choice import LICENCES, USUAL_MEL_BINS, WESPEAKER, FoundFrontend
from pyspk.convert.publishers.checkpoints import BATCH_NORM_EPSILON, Converted, Weights
from pyspk.convert.publishers.shared_layers import (
    CAMPPLUS_MIN_FRAMES,
    as_linear,
    is_campplus,
    move_attention_input,
    move_campplus,
    move_conv_norm,
    move_residual_block,
)
from pyspk.convert.toolkit_configs import WeSpeakerConfig
from pyspk.nn.ecapa import RES2_SCALE
from pyspk.nn.encoders import RESNET34_BLOCKS
from pyspk.nn.resnet import BOTTLENECK_EXPANSION

# With fewer, its stride of 8 leaves one frame, which has no deviation.
RESNET_MIN_FRAMES = 9
_POOLING = {"unbiased": True, "variance_epsilon": 1e-7}
Settings = dict[str, Any]


def _is_resnet(weights: Weights) -> bool:
    return weights.has("layer4.0.conv2.") and weights.has("seg_1.")


def matches(weights: Weights) -> bool:
    return _is_resnet(weights) or weights.has("layer2.se_res2block.")


def move_resnet(weights: Weights) -> tuple[Settings, int]:
    """Returns the network's settings, without those of its pooling, and its feature dimension."""
    channels, (dim, pooled) = weights.shape("conv1.weight")[0], weights.shape("seg_1.weight")
    counts = tuple(weights.count(f"layer{stage}.{{}}.") for stage in (1, 2, 3, 4))
    bottleneck = weights.has("layer1.0.conv3.")
    last_channels = 8 * channels * (BOTTLENECK_EXPANSION if bottleneck else 1)
    bands = pooled // (2 * last_channels)

    def frequency_first(weight: Tensor) -> Tensor:
        return weight.unflatten(1, (2, last_channels, bands)).mT.flatten(1)

    move_conv_norm(weights, "conv1", "bn1", "encoder.layers.0")
    blocks = [f"layer{stage}.{block}" for stage, count in enumerate(counts, 1) for block in range(count)]
    for place, block in enumerate(blocks, start=2):
        move_residual_block(weights, block, f"encoder.layers.{place}")
    weights.move("seg_1", "dense.0.affine", frequency_first)
    settings: Settings = {"encoder": "resnet34", "channels": channels, "dense": [dim]}
    if bottleneck or counts != RESNET34_BLOCKS:
        settings |= {"encoder": "resnet", "blocks": counts, "bottleneck": bottleneck}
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


def _frontend(config: WeSpeakerConfig | None, feature_dim: int) -> FoundFrontend:
    if config:
        frontend = config.frontend()
        return FoundFrontend(WESPEAKER, frontend, None if frontend else "it was trained on stored features")
    if feature_dim != USUAL_MEL_BINS:
        return FoundFrontend(WESPEAKER, None, f"it takes {feature_dim} mel bins, and has no config.yaml beside it")
    return FoundFrontend.assumed(WESPEAKER, feature_dim, "no config.yaml lies beside the weights")


def convert(weights: Weights, config: WeSpeakerConfig | None) -> Converted:
    weights.drop("projection.")
    if is_campplus(weights):
        title, min_frames, (settings, feature_dim) = "CAM++", CAMPPLUS_MIN_FRAMES, move_campplus(weights)
    elif _is_resnet(weights):
        settings, feature_dim = move_resnet(weights)
        title, min_frames = "ResNet34" if settings["encoder"] == "resnet34" else "ResNet", RESNET_MIN_FRAMES
    else:
        title, min_frames, (settings, feature_dim) = "ECAPA", 2, _move_ecapa(weights)
    network = weights.network(settings | _POOLING, feature_dim)
    return Converted(f"WeSpeaker {title}", LICENCES[WESPEAKER], network, _frontend(config, feature_dim), min_frames)
