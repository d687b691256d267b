"""SpeechBrain's ECAPA and x-vector."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from pyspk.convert.frontend_choice import LICENCES, SPEECHBRAIN, FoundFrontend
from pyspk.convert.publishers.checkpoints import Converted, Weights
from pyspk.convert.publishers.hyperparams import Hyperparams, Tagged
from pyspk.convert.publishers.shared_layers import as_linear, move_attention_input
from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.features.options import DecibelFbankOptions
from pyspk.nn.ecapa import RES2_SCALE
from pyspk.util.errors import UserError

_ECAPA = "speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN"
_XVECTOR = "speechbrain.lobes.models.Xvector.Xvector"
_FBANK = "speechbrain.lobes.features.Fbank"
_NORMALISATION = "speechbrain.processing.features.InputNormalization"
# What its pooling adds to every deviation, and on average to every mean: that is noise, even in evaluation.
_ADDED_TO_DEVIATION, _ADDED_TO_MEAN = 1e-5, 5e-5
Settings = dict[str, Any]


def is_ecapa(weights: Weights) -> bool:
    return weights.has("blocks.0.conv.conv.") and weights.has("mfa.")


def is_xvector(weights: Weights) -> bool:
    return weights.has("blocks.0.conv.weight") and weights.has("blocks.2.norm.")


def _check_arguments(module: str, arguments: Settings, free: Collection[str], fixed: Settings) -> None:
    """`free` arguments may have any value, `fixed` ones only that given, and no others may appear."""
    for key, value in arguments.items():
        shown = value.tag.rpartition(".")[2] if isinstance(value, Tagged) else value
        if key not in free and (key not in fixed or shown != fixed[key]):
            raise UserError(f"SpeechBrain's {module} with {key}: {shown} is not supported")


def _move_conv_block(weights: Weights, theirs: str, ours: str) -> None:
    weights.move(f"{theirs}.conv.conv", f"{ours}.0")
    weights.move(f"{theirs}.norm.norm", f"{ours}.2")


def move_ecapa(weights: Weights, arguments: Settings) -> tuple[Settings, int]:
    free = ("input_size", "channels", "attention_channels", "lin_neurons", "global_context", "dropout", "device")
    fixed = {"kernel_sizes": [5, 3, 3, 3, 1], "dilations": [1, 2, 3, 4, 1], "groups": [1] * 5}
    fixed_sizes = {"activation": "ReLU", "res2net_scale": RES2_SCALE, "se_channels": 128}
    _check_arguments("ECAPA_TDNN", arguments, free, fixed | fixed_sizes)
    channels, feature_dim, _ = weights.shape("blocks.0.conv.conv.weight")
    aggregated, dim = weights.shape("mfa.conv.conv.weight")[0], weights.shape("fc.conv.weight")[0]

    _move_conv_block(weights, "blocks.0", "encoder.stem")
    for block in range(3):
        theirs, ours = f"blocks.{block + 1}", f"encoder.blocks.{block}"
        _move_conv_block(weights, f"{theirs}.tdnn1", f"{ours}.expand")
        for branch in range(RES2_SCALE - 1):
            _move_conv_block(weights, f"{theirs}.res2net_block.blocks.{branch}", f"{ours}.branches.{branch}")
        _move_conv_block(weights, f"{theirs}.tdnn2", f"{ours}.merge")
        weights.move(f"{theirs}.se_block.conv1.conv", f"{ours}.gate.0", as_linear)
        weights.move(f"{theirs}.se_block.conv2.conv", f"{ours}.gate.2", as_linear)
    _move_conv_block(weights, "mfa", "encoder.aggregate")
    attention = move_attention_input(weights, "asp.tdnn.conv.conv", aggregated)
    weights.move("asp.tdnn.norm.norm", "pooling.attention_norm")
    weights.move("asp.conv.conv", "pooling.to_weights", as_linear)
    weights.move("asp_bn.norm", "pooling.norm")
    weights.move("fc.conv", "dense.0.affine", as_linear)
    sizes = {"channels": channels, "output_channels": aggregated, "dense": [dim]}
    return {"encoder": "ecapa-speechbrain", **sizes, **attention}, feature_dim


def _move_xvector(weights: Weights, arguments: Settings) -> tuple[Settings, int]:
    free = ("in_channels", "tdnn_blocks", "tdnn_channels", "tdnn_kernel_sizes", "tdnn_dilations", "lin_neurons")
    _check_arguments("Xvector", arguments, (*free, "device"), {"activation": "LeakyReLU"})
    feature_dim = weights.shape("blocks.0.conv.weight")[1]
    dilations = arguments.get("tdnn_dilations", [1, 2, 3, 1, 1])[: arguments.get("tdnn_blocks", 5)]
    layers = []
    for number, dilation in enumerate(dilations):  # Convolution, activation and batch norm are a block each.
        width, _, kernel = weights.shape(f"blocks.{3 * number}.conv.weight")
        layers.append((width, kernel, dilation))
        weights.move(f"blocks.{3 * number}.conv", f"encoder.layers.{number}.0")
        weights.move(f"blocks.{3 * number + 2}.norm", f"encoder.layers.{number}.2")
    affine = f"blocks.{3 * len(layers) + 1}.w"
    weight, bias = weights.take(f"{affine}.weight"), weights.take(f"{affine}.bias")
    added = torch.tensor([_ADDED_TO_MEAN, _ADDED_TO_DEVIATION]).repeat_interleave(weight.shape[1] // 2)
    weights.ours |= {"dense.0.affine.weight": weight, "dense.0.affine.bias": bias + weight @ added}
    return {"encoder": "xvector-speechbrain", "layers": layers, "dense": [len(bias)]}, feature_dim


def _features(hyperparams: Hyperparams) -> DecibelFbankOptions:
    module, arguments = hyperparams.module("mean_var_norm")
    if module != _NORMALISATION:
        raise UserError(f"the normalisation {module} is not supported")
    defaults = {"norm_type": "global", "std_norm": True}
    fixed = {"norm_type": "sentence", "std_norm": False, "mean_norm": True}
    _check_arguments("InputNormalization", defaults | arguments, ("device", "update_until_epoch"), fixed)

    module, arguments = hyperparams.module("compute_features")
    if module != _FBANK:
        raise UserError(f"the front end {module} is not supported; SpeechBrain's Fbank is")
    read = ("sample_rate", "win_length", "hop_length", "n_fft", "n_mels", "f_min", "f_max")
    unused = ("left_frames", "right_frames", "param_change_factor", "param_rand_factor")
    fixed = {"deltas": False, "context": False, "requires_grad": False, "filter_shape": "triangular"}
    _check_arguments("Fbank", arguments, read + unused, fixed)
    rate = float(arguments.get("sample_rate", 16000))
    return DecibelFbankOptions(
        sample_frequency=rate,
        frame_length=float(arguments.get("win_length", 25)),
        frame_shift=float(arguments.get("hop_length", 10)),
        fft_size=int(arguments.get("n_fft", 400)),
        num_mel_bins=int(arguments.get("n_mels", 40)),
        low_freq=float(arguments.get("f_min", 0)),
        high_freq=float(arguments.get("f_max") or rate // 2),
    )


def convert(weights: Weights, hyperparams_path: Path | None) -> Converted:
    """Without hyperparams, the settings that the tensors do not show are those of the published models."""
    hyperparams = Hyperparams(hyperparams_path) if hyperparams_path else None
    if hyperparams:
        module, arguments = hyperparams.module("embedding_model")
    else:
        module, arguments = _ECAPA if is_ecapa(weights) else _XVECTOR, {}
    if module not in (_ECAPA, _XVECTOR):
        raise UserError(f"{module} is not supported; SpeechBrain's ECAPA_TDNN and Xvector are")
    title, move = ("ECAPA", move_ecapa) if module == _ECAPA else ("x-vector", _move_xvector)
    settings, feature_dim = move(weights, arguments)
    network = weights.network(settings, feature_dim)
    if hyperparams:
        found = FoundFrontend(SPEECHBRAIN, Frontend(_features(hyperparams), None, WHOLE_UTTERANCE))
    else:
        reason = "no hyperparams.yaml lies beside the weights (so the dilations are taken to be the usual ones too)"
        found = FoundFrontend.assumed(SPEECHBRAIN, feature_dim, reason)
    return Converted(f"SpeechBrain {title}", LICENCES[SPEECHBRAIN], network, found, max(network.context, 2))
