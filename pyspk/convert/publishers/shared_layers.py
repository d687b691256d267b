"""The layers that several publishers name alike."""

from typing import Any

import torch
from torch import Tensor

from pyspk.convert.publishers.checkpoints import Weights

# With fewer, its stride of 2 leaves one frame, which has no deviation.
CAMPPLUS_MIN_FRAMES = 3


def as_linear(weight: Tensor) -> Tensor:
    """Of a convolution over one frame."""
    return weight.flatten(1)


def move_conv_norm(weights: Weights, conv: str, norm: str, ours: str) -> None:
    """Their images are (frequency, time), and pyspk's (time, frequency)."""
    weights.move(conv, f"{ours}.0", lambda kernel: kernel.mT)
    weights.move(norm, f"{ours}.1")


def move_residual_block(weights: Weights, theirs: str, ours: str) -> None:
    for number in (1, 2, 3) if weights.has(f"{theirs}.conv3.") else (1, 2):
        move_conv_norm(weights, f"{theirs}.conv{number}", f"{theirs}.bn{number}", f"{ours}.body.{2 * number - 2}")
    if weights.has(f"{theirs}.shortcut."):
        move_conv_norm(weights, f"{theirs}.shortcut.0", f"{theirs}.shortcut.1", f"{ours}.shortcut")


def move_attention_input(weights: Weights, theirs: str, channels: int) -> dict[str, Any]:
    """They join each frame with the statistics; pyspk projects the two apart. Returns the pooling's settings."""
    weight = as_linear(weights.take(f"{theirs}.weight"))
    weights.ours["pooling.from_frame.weight"] = weight[:, :channels]
    weights.ours["pooling.from_frame.bias"] = weights.take(f"{theirs}.bias")
    has_context = weight.shape[1] > channels
    if has_context:
        weights.ours["pooling.from_context.weight"] = weight[:, channels:]
    return {"attention_channels": len(weight), "global_context": has_context}


def _move_context_aware_layer(weights: Weights, theirs: str, ours: str) -> None:
    weights.move(f"{theirs}.nonlinear1.batchnorm", f"{ours}.bottleneck.0")
    weights.move(f"{theirs}.linear1", f"{ours}.bottleneck.2")
    weights.move(f"{theirs}.nonlinear2.batchnorm", f"{ours}.bottleneck.3")
    weights.move(f"{theirs}.cam_layer.linear_local", f"{ours}.local")
    weights.move(f"{theirs}.cam_layer.linear1", f"{ours}.mask.0", as_linear)
    weights.move(f"{theirs}.cam_layer.linear2", f"{ours}.mask.2", as_linear)


def is_campplus(weights: Weights) -> bool:
    return weights.has("xvector.block1.tdnnd1.cam_layer.")


def campplus_dim(weights: Weights) -> int:
    return weights.shape("xvector.dense.linear.weight")[0]


def move_campplus(weights: Weights) -> tuple[dict[str, Any], int]:
    """Returns the network's settings and its feature dimension."""
    head_channels = weights.shape("head.conv1.weight")[0]
    channels, head_outputs, _ = weights.shape("xvector.tdnn.linear.weight")
    growth = weights.shape("xvector.block1.tdnnd1.cam_layer.linear_local.weight")[0]
    blocks = [weights.count(f"xvector.block{number}.tdnnd{{}}.", first=1) for number in (1, 2, 3)]
    dim = campplus_dim(weights)

    move_conv_norm(weights, "head.conv1", "head.bn1", "encoder.head.0")
    for place, block in enumerate(("layer1.0", "layer1.1", "layer2.0", "layer2.1"), start=2):
        move_residual_block(weights, f"head.{block}", f"encoder.head.{place}")
    move_conv_norm(weights, "head.conv2", "head.bn2", "encoder.head.6")
    weights.move("xvector.tdnn.linear", "encoder.stem.0")
    weights.move("xvector.tdnn.nonlinear.batchnorm", "encoder.stem.1")
    for number, layers in enumerate(blocks, start=1):
        ours = f"encoder.blocks.{number - 1}"
        for layer in range(layers):
            _move_context_aware_layer(weights, f"xvector.block{number}.tdnnd{layer + 1}", f"{ours}.layers.{layer}")
        weights.move(f"xvector.transit{number}.nonlinear.batchnorm", f"{ours}.transition.0")
        weights.move(f"xvector.transit{number}.linear", f"{ours}.transition.2")
    weights.move("xvector.out_nonlinear.batchnorm", "encoder.end.0")
    weights.move("xvector.dense.linear", "dense.0.affine", as_linear)
    weights.ours["dense.0.affine.bias"] = torch.zeros(dim)
    weights.move("xvector.dense.nonlinear.batchnorm", "dense.0.norm")

    sizes = {"head_channels": head_channels, "channels": channels, "growth": growth, "blocks": blocks, "dense": [dim]}
    return {"encoder": "campplus", **sizes}, 8 * head_outputs // head_channels
