"""Writing a TDNN model as a Kaldi x-vector directory."""

import logging
import shutil
from pathlib import Path
from typing import cast

import numpy as np
from torch import Tensor, nn

from pyspk.convert.kaldi_extraction import SCRIPT_FILE, suits_stock_script, write_extraction_files
from pyspk.jobs.outputs import Outputs, check_outputs
from pyspk.kaldi.nnet3 import Component, Nnet3, Value, write_nnet3
from pyspk.model.card import ModelCard, model_files
from pyspk.model.weights import load_network
from pyspk.nn.config import POOLING_LAYER
from pyspk.nn.constants import KALDI_VARIANCE_FLOOR
from pyspk.nn.network import Dense, Network
from pyspk.nn.tdnn import TdnnLayer
from pyspk.scoring.backend import BACKEND_FILES
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import write_lines

log = logging.getLogger(__name__)


def _numpy(tensor: Tensor | None) -> Array:
    return cast(Tensor, tensor).detach().double().numpy()


def _scale_and_shift(norm: nn.Module) -> tuple[Array, Array]:
    norm = cast(nn.BatchNorm1d, norm)
    scale = (_numpy(norm.running_var) + norm.eps) ** -0.5
    return scale, -_numpy(norm.running_mean) * scale


class _Builder:
    """Appends nodes to a chain."""

    def __init__(self, feature_dim: int) -> None:
        self.network = Nnet3([f"input-node name=input dim={feature_dim}"], {})
        self.last = "input"

    def add(self, name: str, kind: str, fields: dict[str, Value], descriptor: str | None = None) -> None:
        self.network.config.append(f"component-node name={name} component={name} input={descriptor or self.last}")
        self.network.components[name] = Component(kind, fields)
        self.last = name

    def affine(self, name: str, weight: Array, bias: Array, descriptor: str | None = None) -> None:
        fields: dict[str, Value] = {"MaxChange": 0.75, "LearningRate": 0.001}
        fields |= {"LinearParams": weight.astype(np.float32), "BiasParams": bias.astype(np.float32)}
        fields |= {"RankIn": min(20, (weight.shape[1] + 1) // 2), "RankOut": min(80, (len(weight) + 1) // 2)}
        fields |= {"UpdatePeriod": 4, "NumSamplesHistory": 2000.0, "Alpha": 4.0}
        self.add(f"{name}.affine", "NaturalGradientAffineComponent", fields, descriptor)

    def nonlinearity(self, name: str, kind: str, dim: int) -> None:
        empty = np.zeros(0, np.float32)
        fields: dict[str, Value] = {"Dim": dim, "ValueAvg": empty, "DerivAvg": empty, "Count": 0.0, "OderivRms": empty}
        fields |= {"OderivCount": 0.0, "NumDimsSelfRepaired": 0.0, "NumDimsProcessed": 0.0}
        self.add(name, kind, fields)

    def level_stage(self, dim: int, level_range: float) -> None:
        """Its output is that of the network's own stage plus `level_range`, since Kaldi can floor only at zero."""
        self.nonlinearity("level.log-softmax", "LogSoftmaxComponent", dim)
        self.affine("level", np.eye(dim), np.full(dim, level_range))
        self.nonlinearity("level.relu", "RectifiedLinearComponent", dim)

    def relu_and_norm(self, name: str, module: nn.Module) -> None:
        norm = cast(nn.BatchNorm1d, module)
        dim = norm.num_features
        self.nonlinearity(f"{name}.relu", "RectifiedLinearComponent", dim)
        fields: dict[str, Value] = {
            "Dim": dim,
            "BlockDim": dim,
            "Epsilon": norm.eps,
            "TargetRms": 1.0,
            "TestMode": False,
            "Count": 1.0,
        }
        fields["StatsMean"] = _numpy(norm.running_mean).astype(np.float32)
        fields["StatsVar"] = _numpy(norm.running_var).astype(np.float32)
        self.add(f"{name}.batchnorm", "BatchNormComponent", fields)

    def pooling(self, dim: int, context: int) -> None:
        fields: dict[str, Value] = {"InputDim": dim, "InputPeriod": 1, "OutputPeriod": 1, "IncludeVarinance": True}
        self.add("stats-extraction", "StatisticsExtractionComponent", fields)
        fields = {"InputDim": 2 * dim + 1, "InputPeriod": 1, "LeftContext": 0, "RightContext": context}
        fields |= {"NumLogCountFeatures": 0, "OutputStddevs": True, "VarianceFloor": KALDI_VARIANCE_FLOOR}
        self.add("stats-pooling", "StatisticsPoolingComponent", fields)
        self.last = f"Round({self.last}, 1)"


def _to_nnet3(network: Network, max_chunk: int) -> Nnet3:
    """Normalisations that Kaldi's x-vector lacks are folded into the affine layer beside them."""
    builder, config = _Builder(network.feature_dim), network.config
    if config.level_range:
        builder.level_stage(network.feature_dim, config.level_range)
    for number, layer in enumerate(cast(list[TdnnLayer], list(network.encoder.children())), 1):
        weight, bias = _numpy(layer.conv.weight).transpose(0, 2, 1), _numpy(layer.conv.bias)
        if number == 1 and network.input_norm is not None:
            scale, shift = _scale_and_shift(network.input_norm)
            weight, bias = weight * scale, bias + (weight @ shift).sum(axis=1)
        if number == 1 and config.level_range:
            bias = bias - config.level_range * weight.sum(axis=(1, 2))
        offsets = (np.arange(weight.shape[1]) - weight.shape[1] // 2) * layer.conv.dilation[0]
        terms = [f"Offset({builder.last}, {offset})" if offset else builder.last for offset in offsets]
        descriptor = f"Append({', '.join(terms)})" if len(terms) > 1 else None
        builder.affine(f"tdnn{number}", weight.reshape(len(weight), -1), bias, descriptor)
        builder.relu_and_norm(f"tdnn{number}", layer.norm)
    builder.pooling(config.layers[-1][0], max_chunk)
    for number, dense in enumerate(cast(list[Dense], list(network.dense)), len(config.layers) + 1):
        weight, bias = _numpy(dense.affine.weight), _numpy(dense.affine.bias)
        if dense.kind == "normalised":
            scale, shift = _scale_and_shift(dense.norm)
            weight, bias = weight * scale[:, None], bias * scale + shift
        builder.affine(f"tdnn{number}", weight, bias)
        if dense.kind == "hidden":
            builder.relu_and_norm(f"tdnn{number}", dense.norm)
    builder.network.config.append(f"output-node name=output input={builder.last} objective=linear")
    return builder.network


def export_kaldi(model: Path, target: Path) -> None:
    card = ModelCard.read(model)
    config = card.torch_network(model)
    if config.head:
        raise UserError(f"{model} has the head {config.head}, which Kaldi cannot run. Export it with --format onnx.")
    if not config.is_tdnn or not config.pools_as_kaldi or config.output == "unit":
        raise UserError(
            f"{model} is {config.encoder} with {config.pooling} pooling and {config.output} output. Kaldi runs TDNNs "
            "with plain statistics pooling, no unit-length output and no pretrained front end. Use --format onnx."
        )
    embedding = f"tdnn{len(config.layers) + 1 + config.embedding_layer}.affine"
    if config.embedding_layer == POOLING_LAYER:
        embedding = "Round(stats-pooling, 1)"
    check_outputs([target], [model])
    with Outputs(target, "export", reads=model_files(model)).writing() as directory:
        write_nnet3(directory / "final.raw", _to_nnet3(load_network(model, card), card.max_chunk))
        write_lines(directory / "extract.config", [f"output-node name=output input={embedding}"])
        write_extraction_files(directory, card)
        for name in (name for name in BACKEND_FILES if (model / name).is_file()):
            shutil.copyfile(model / name, directory / name)
    log.info("In Kaldi, embed with: %s DATA OUT", target / SCRIPT_FILE)
    if not suits_stock_script(card.frontend):
        log.info("Kaldi's own script of that name would give this network other input, and so does not run on it.")
