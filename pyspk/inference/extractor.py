"""A model's network, ready to embed prepared features."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from pyspk.inference.graphs import load_graph
from pyspk.inference.onnx_embedder import OnnxEmbedder
from pyspk.jobs.ranks import usable_cores
from pyspk.model.card import GRAPH_FILE, GraphNetwork, ModelCard
from pyspk.model.own_classes import check_own_classes
from pyspk.nn.chunks import ChunkEmbedder, evenly_spaced_crops
from pyspk.nn.config import POOLING_LAYER, NetworkConfig
from pyspk.nn.gpus import has_nvidia_gpu
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.onnx_sessions import read_graph

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Crops:
    """`count` evenly spaced crops of an utterance; their embeddings are kept as a matrix, or averaged."""

    count: int
    frames: int
    keep: bool


def _chosen_device(name: str) -> str:
    if name != "auto":
        return name
    if not has_nvidia_gpu():
        return "cpu"
    from pyspk.nn.devices import UnusableGpuError, choose_device

    try:
        return str(choose_device())
    except UnusableGpuError as error:  # Unlike training, embedding loses little on a CPU.
        log.warning("Embedding on the CPU, since torch cannot use the GPU: %s", error.cause)
        return "cpu"


def _torch_embedder(model: Path, card: ModelCard, device: str, precision: str, layer: int) -> ChunkEmbedder:
    from pyspk.model.weights import load_network
    from pyspk.nn.devices import choose_device, choose_dtype, leaving_no_trace
    from pyspk.nn.embedder import Embedder

    chosen = choose_device(device)
    with leaving_no_trace():
        network = load_network(model, card).to(chosen)
    # torch ignores a container's CPU quota.
    return Embedder(network, card.min_chunk, card.max_chunk, layer, choose_dtype(precision, chosen), usable_cores())


def _embedder(model: Path, card: ModelCard, device: str, precision: str, layer: int) -> ChunkEmbedder:
    # A user's own class may branch on its input, which a traced graph would silently ignore.
    suits_onnx = device == "cpu" and precision in ("fp32", "int8") and not card.network.import_paths
    if suits_onnx and (graph := load_graph(model, card, layer, precision)):
        batched = precision == "fp32"  # A batch would share its int8 scales.
        return OnnxEmbedder(graph, card.min_chunk, card.max_chunk, batched)
    if precision == "int8":
        raise UserError("int8 is for pyspk's own encoders on a CPU. Use fp32 here, or bf16 or fp16 on a GPU.")
    return _torch_embedder(model, card, device, precision, layer)


def _graph_embedder(model: Path, card: ModelCard, device: str, batched: bool) -> ChunkEmbedder:
    if device not in ("auto", "cpu"):
        log.warning("%s was imported from ONNX, so it runs on the CPU and not on %s", model, device)
    return OnnxEmbedder(read_graph(model / GRAPH_FILE), card.min_chunk, card.max_chunk, batched)


def _checked_layer(model: Path, network: NetworkConfig, layer: int | None) -> int:
    if layer is None:
        return network.embedding_layer
    if network.relation and layer != network.embedding_layer:
        raise UserError("a relation network's embedding is its last layer; its module could score no other.")
    if not POOLING_LAYER <= layer < len(network.dense):
        raise UserError(f"{model} has the layers -1 (pooling) to {len(network.dense) - 1}, not {layer}.")
    return layer


class Extractor:
    """It runs on ONNX Runtime on a CPU, and on torch on a `gpu`. Once made, it never reads the directory again."""

    def __init__(
        self,
        model: Path,
        device: str = "auto",
        precision: str = "fp32",
        layer: int | None = None,
        max_chunk: int | None = None,
    ) -> None:
        card = ModelCard.read(model)
        check_own_classes(model, card)
        network = card.network
        self.gpu: str | None = None
        if isinstance(network, GraphNetwork):
            if precision != "fp32" or layer is not None:
                raise UserError(f"{model} was imported from ONNX, so it has no other layers, and runs only in fp32.")
            self.card = replace(card, max_chunk=max_chunk or card.max_chunk)
            self._embedder = _graph_embedder(model, self.card, device, network.batched)
        else:
            if network.pretrained and precision == "int8":
                raise UserError(f"{model} has a pretrained front end, which does not run in int8. Use fp32.")
            own_limit = min(card.max_chunk, network.chosen("encoder").max_chunk or card.max_chunk)
            self.card = replace(card, max_chunk=max_chunk or own_limit)
            device = "cpu" if (device, precision) == ("auto", "int8") else _chosen_device(device)
            self.gpu = None if device == "cpu" else device
            self._embedder = _embedder(model, self.card, device, precision, _checked_layer(model, network, layer))

    def __call__(self, inputs: Iterable[tuple[str, Array]], crops: Crops | None = None) -> Iterator[tuple[str, Array]]:
        """(key, (frames, dim)) -> (key, embedding)"""
        if crops is None:
            yield from self._embedder(inputs)
            return
        cut = ((key, crop) for key, matrix in inputs for crop in evenly_spaced_crops(matrix, crops.count, crops.frames))
        for key, group in groupby(self._embedder(cut), key=lambda pair: pair[0]):
            matrix = np.array([embedding for _, embedding in group])
            yield key, matrix if crops.keep else matrix.mean(axis=0)
