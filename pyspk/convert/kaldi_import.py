"""Turning a Kaldi x-vector network into a model directory."""

import logging
import math
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from pyspk.convert.kaldi_extraction import read_chunk_sizes, read_detector, read_number
from pyspk.convert.kaldi_layouts import NETWORK_FILE, backend_files, network_folder
from pyspk.features.frontend import KALDI_CMN_WINDOW, Frontend
from pyspk.features.options import FeatureOptions, VadOptions, read_feature_conf
from pyspk.kaldi.nnet3 import AFFINE_KINDS, IDENTITY_KINDS, Component, Nnet3, parse_config_line, read_nnet3
from pyspk.model.card import ModelCard, model_outputs
from pyspk.model.weights import save_model
from pyspk.nn.config import NetworkConfig
from pyspk.nn.constants import KALDI_BATCH_NORM_EPSILON, KALDI_VARIANCE_FLOOR
from pyspk.nn.network import Network
from pyspk.scoring.backend import Backend
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.text import numbered_lines

log = logging.getLogger(__name__)
_MAX_CONTEXT = 1000
_NAME_THE_EMBEDDING = "Name the embedding in extract.config, as in 'output-node name=output input=tdnn6.affine'"


@dataclass
class _Node:
    name: str
    component: Component
    offsets: list[int]


def _parse_input(descriptor: str) -> tuple[str, list[int]]:
    """The one node that a descriptor reads, and at which time offsets."""
    text = re.sub(r"^Round\((.+),1\)$", r"\1", descriptor.replace(" ", ""))
    terms = re.findall(r"Offset\([^()]*\)|[^,]+", re.sub(r"^Append\((.+)\)$", r"\1", text))
    matches = [re.fullmatch(r"Offset\(([\w.-]+),(-?\d+)(?:,0)?\)|([\w.-]+)", term) for term in terms]
    sources = {match[1] or match[3] if match else None for match in matches}
    if len(sources) != 1 or (source := sources.pop()) is None:
        raise UserError(f"the input '{descriptor}' is not supported: a layer may read only the layer before it")
    return source, [int(match[2] or 0) for match in matches if match]


def _chain(network: Nnet3, extra_config: list[str]) -> list[_Node]:
    """The nodes from the input to the output, without those that do nothing at test time."""
    lines = [parse_config_line(line) for line in network.config + extra_config]
    nodes = {values["name"]: (kind, values) for kind, values in lines if kind.endswith("-node")}
    name, offsets = _parse_input(nodes["output"][1]["input"])
    chain: list[_Node] = []
    for _ in nodes:
        kind, values = nodes[name]
        if kind == "input-node":
            return chain[::-1]
        if kind != "component-node" or offsets != [0] and not chain:  # noqa: RUF021
            raise UserError(f"the {kind} '{name}' is not supported here")
        component = network.components[values["component"]]
        source, offsets = _parse_input(values["input"])
        if offsets != [0] and component.kind not in AFFINE_KINDS:
            raise UserError(f"'{name}' is a {component.kind} that splices frames, which is not supported")
        if component.kind == "DropoutComponent" and component.fields.get("DropoutProportion"):
            raise UserError(f"the DropoutComponent '{name}' is still active: set its proportion to 0 with nnet3-copy")
        if component.kind not in IDENTITY_KINDS:
            chain.append(_Node(name, component, offsets))
        name = source
    raise UserError("the network has a loop, which is not supported")


def _array(node: _Node, field: str) -> Array:
    values = np.asarray(node.component.fields[field], np.float32)
    if not np.isfinite(values).all():
        raise UserError(f"'{node.name}' holds NaN or infinite values")
    return values


def _norm_weights(node: _Node, prefix: str, width: int) -> dict[str, Array]:
    """Kaldi's epsilon and target RMS go into the variance, since pyspk's are fixed."""
    fields = node.component.fields
    if not fields["Count"]:
        raise UserError(f"the BatchNormComponent '{node.name}' has no statistics: train the network a few steps first")
    if fields["Dim"] != width:
        raise UserError(f"'{node.name}' has <Dim> {fields['Dim']}, but the layer before it gives {width} values")
    repeats = width // len(_array(node, "StatsMean"))
    variance = (np.maximum(_array(node, "StatsVar"), 0) + _array(node, "Epsilon")) / _array(node, "TargetRms") ** 2
    return {
        f"{prefix}.norm.running_mean": np.tile(_array(node, "StatsMean"), repeats),
        f"{prefix}.norm.running_var": np.tile(variance - np.float32(KALDI_BATCH_NORM_EPSILON), repeats),
        f"{prefix}.norm.num_batches_tracked": np.array(0),
    }


def _layers(nodes: list[_Node], may_end_in_affine: bool) -> list[list[_Node]]:
    """Group nodes as affine, ReLU and batch norm."""
    layers = [nodes[start : start + 3] for start in range(0, len(nodes), 3)]
    for layer in layers:
        for node, kinds in zip(
            layer, (AFFINE_KINDS, ["RectifiedLinearComponent"], ["BatchNormComponent"]), strict=False
        ):
            if node.component.kind not in kinds:
                raise UserError(f"'{node.name}' is a {node.component.kind} where an x-vector network has a {kinds[0]}")
    if not layers or len(layers[-1]) != (1 if may_end_in_affine else 3):
        raise UserError(
            "the embedding must be an affine layer after pooling, and each frame layer must be affine, ReLU and "
            f"batch norm. {_NAME_THE_EMBEDDING}"
        )
    return layers


def _convolution(node: _Node) -> tuple[Array, int]:
    """The weight (out, in, kernel) and the dilation. Uneven contexts get zeros in their gaps."""
    steps = [offset - min(node.offsets) for offset in node.offsets]
    if max(steps) > _MAX_CONTEXT:
        raise UserError(f"'{node.name}' spans {max(steps)} frames; the limit is {_MAX_CONTEXT}")
    dilation, spliced = math.gcd(*steps) or 1, _array(node, "LinearParams")
    taps = spliced.reshape(len(spliced), len(steps), -1)
    weight = np.zeros((len(taps), taps.shape[2], max(steps) // dilation + 1), np.float32)
    for tap, step in enumerate(steps):
        weight[:, :, step // dilation] += taps[:, tap]
    return weight, dilation


def _pooling_context(extraction: _Node, pooling: _Node) -> int:
    """How many frames the pooling covers."""
    wanted = {"InputPeriod": 1, "OutputPeriod": 1, "IncludeVarinance": True, "OutputStddevs": True}
    found = extraction.component.fields | pooling.component.fields
    for field, value in (wanted | {"NumLogCountFeatures": 0, "VarianceFloor": KALDI_VARIANCE_FLOOR}).items():
        if not np.isclose(found[field], value, rtol=1e-3, atol=0):
            raise UserError(f"'{pooling.name}' has <{field}> {found[field]}; only {value} is supported")
    return int(_array(pooling, "RightContext"))


def _level_range(chain: list[_Node]) -> float | None:
    """Of the three nodes that an exported network with `level_range` begins with."""
    if len(chain) < 3 or [node.name for node in chain[:3]] != ["level.log-softmax", "level.affine", "level.relu"]:
        return None
    return float(_array(chain[1], "BiasParams")[0])


def _convert(chain: list[_Node]) -> tuple[Network, int]:
    level_range = _level_range(chain)
    chain = chain[3:] if level_range else chain
    kinds = [node.component.kind for node in chain]
    if "LogSoftmaxComponent" in kinds:
        raise UserError(f"its output is the speaker classifier. {_NAME_THE_EMBEDDING}")
    at = kinds.index("StatisticsExtractionComponent") if "StatisticsExtractionComponent" in kinds else len(kinds)
    if kinds[at + 1 : at + 2] != ["StatisticsPoolingComponent"]:
        raise UserError("the network has no statistics pooling before its output, so it is not an x-vector network")
    weights, shapes, widths = dict[str, Array](), [], []
    frame_layers = _layers(chain[:at], may_end_in_affine=False)
    if sum(min(affine.offsets) for affine, _, _ in frame_layers) > 0:
        raise UserError("the frame layers look only into the future, which is not supported")
    for number, (affine, _, norm) in enumerate(frame_layers):
        weight, dilation = _convolution(affine)
        shapes.append((len(weight), weight.shape[2], dilation))
        weights |= {
            f"encoder.{number}.conv.weight": weight,
            f"encoder.{number}.conv.bias": _array(affine, "BiasParams"),
        }
        weights |= _norm_weights(norm, f"encoder.{number}", len(weight))
    if not chain[at + 2 :]:  # The embedding is the pooling layer; training needs some layer above it.
        pooled = 2 * shapes[-1][0]
        identity = {"LinearParams": np.eye(pooled), "BiasParams": np.zeros(pooled)}
        chain = [*chain, _Node("identity", Component(AFFINE_KINDS[0], dict(identity)), [0])]
    for number, (affine, *rest) in enumerate(_layers(chain[at + 2 :], may_end_in_affine=True)):
        if affine.offsets != [0]:
            raise UserError(f"'{affine.name}' splices frames after pooling, which is not supported")
        weights[f"dense.{number}.affine.weight"] = _array(affine, "LinearParams")
        weights[f"dense.{number}.affine.bias"] = _array(affine, "BiasParams")
        widths.append(len(weights[f"dense.{number}.affine.bias"]))
        weights |= _norm_weights(rest[1], f"dense.{number}", widths[-1]) if rest else {}
    settings = {"encoder": "xvector-kaldi", "layers": shapes, "dense": widths, "output": "linear"}
    if level_range:
        # Kaldi's first layer got its input that much higher than ours does.
        first_weight = weights["encoder.0.conv.weight"]
        weights["encoder.0.conv.bias"] = weights["encoder.0.conv.bias"] + level_range * first_weight.sum(axis=(1, 2))
    config = NetworkConfig.parse(
        settings | {"level_range": level_range, "embedding_layer": len(widths) - 1}, "its shape"
    )
    network = Network(config, weights["encoder.0.conv.weight"].shape[1])
    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return network.eval(), _pooling_context(chain[at], chain[at + 1])


def import_kaldi(
    source: Path,
    target: Path,
    features: FeatureOptions | None,
    vad: VadOptions | None,
    cmn_window: int | None,
    backend: Path | None = None,
) -> None:
    """Settings that are not given are looked for in `source`, its conf/, and the conf/ of the recipe around it."""
    given, source = source, network_folder(source)
    raw, extract_config = source / NETWORK_FILE, source / "extract.config"
    kaldi_network = read_nnet3(raw)
    extra_config = [line for _, line in numbered_lines(extract_config)] if extract_config.is_file() else []
    try:
        network, pooled_frames = _convert(_chain(kaldi_network, extra_config))
    except UserError as error:
        raise UserError(f"{raw}: {error}.") from None
    except (KeyError, ValueError, TypeError, IndexError, ArithmeticError, RuntimeError) as error:
        raise UserError(f"{raw}: its graph and components do not fit together ({str(error)[:200]}).") from None

    conf_folders = [source, source / "conf", source.resolve().parent.parent / "conf"]
    for folder, kind in ((folder, kind) for folder in conf_folders for kind in ("mfcc", "fbank")):
        if features is None and (path := folder / f"{kind}.conf").is_file():
            found = read_feature_conf(kind, path)
            if found.dim == network.feature_dim or folder != conf_folders[-1]:
                log.info("Feature settings come from %s", path)
                features = found
    if features is None:
        log.warning("Found no mfcc.conf, so the model takes features but no audio. See pyspk set-features.")
    elif features.dim != network.feature_dim:
        raise UserError(f"the feature settings give {features.dim} dimensions, but {raw} takes {network.feature_dim}.")
    detector = vad or read_detector(source, conf_folders)
    if cmn_window is None:
        if not (source / "cmn_window").is_file():
            log.info("Assuming CMN over %d frames, as in Kaldi's recipes; see --cmn-window", KALDI_CMN_WINDOW)
        cmn_window = read_number(source / "cmn_window", KALDI_CMN_WINDOW)
    min_chunk, max_chunk = read_chunk_sizes(source)
    min_chunk = max(min_chunk, network.context)
    max_chunk = max(min(max_chunk if max_chunk > 0 else pooled_frames, pooled_frames), min_chunk)
    card = ModelCard(
        network.config, network.feature_dim, Frontend(features, detector, cmn_window), min_chunk, max_chunk
    )

    backend_parts = backend_files(source, backend)
    embedding = network.embed(torch.zeros(1, min_chunk, network.feature_dim)).detach().numpy()
    inputs = [given, source, *(path.parent for path in backend_parts.values())]
    with model_outputs(target, reads=inputs).writing() as directory:
        for name, path in backend_parts.items():
            shutil.copyfile(path, directory / name)
        Backend.read(directory).project(embedding)  # Refuses the back end of another model.
        save_model(directory, card, network.state_dict())
    log.info("Imported %s as %s", raw, target)
