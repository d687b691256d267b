"""Tracing a network into an ONNX graph."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from pyspk.model.card import ModelCard
from pyspk.nn.network import Network
from pyspk.util.onnx_sessions import open_session

OPSET = 18
TOLERANCE = 1e-3
_EXPORTER = threading.Lock()  # It keeps its state in globals.


class ExportError(Exception):
    """The network has no graph that computes the same."""


class Embedding(nn.Module):
    def __init__(self, network: Network, layer: int | None) -> None:
        super().__init__()
        self.network, self._layer = network, layer

    def forward(self, features: Tensor) -> Tensor:
        # Given lengths, a TDNN pools by matrix products, which ONNX Runtime does several times as fast as means.
        lengths = torch.full((1,), features.shape[1]) if self.network.config.is_tdnn else None
        return self.network.embed(features, lengths, self._layer)


def _swap_last_axes(graph: Any, tensor: Any) -> Any:
    """`Tensor.mT`, which the tracing exporter lacks."""
    rank = tensor.type().dim()
    return graph.op("Transpose", tensor, perm_i=[*range(rank - 2), rank - 1, rank - 2])


def _example(network: Network, batch: int, frames: int) -> Tensor:
    features = torch.randn(batch, frames, network.feature_dim, generator=torch.Generator().manual_seed(frames))
    norm = None if network.pretrained else network.input_norm
    if norm is None or norm.running_var is None or norm.running_mean is None:
        return features
    return features * norm.running_var.sqrt() + norm.running_mean


@contextmanager
def exporting() -> Iterator[None]:
    try:
        yield
    except Exception as failure:  # The errors of the exporter and of ONNX Runtime share no narrower class.
        raise ExportError(str(failure).strip().partition("\n")[0]) from failure


def trace(
    module: nn.Module, examples: dict[str, Tensor], outputs: list[str], free_axes: dict[str, dict[int, str]]
) -> onnx.ModelProto:
    """Tracing takes 0.05 to 1 s, a small part of what the exporter that builds on torch.export needs."""
    file = io.BytesIO()
    with _EXPORTER, warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.register_custom_op_symbolic("aten::mT", _swap_last_axes, OPSET)
        torch.onnx.export(
            module,
            tuple(examples.values()),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(examples),
            output_names=outputs,
            dynamic_axes=free_axes,
        )
    return onnx.load_from_string(file.getvalue())


def _largest_error(graph: onnx.ModelProto, embedding: Embedding, min_frames: int) -> float:
    """Relative to torch, at other sizes than the traced one."""
    session, errors = open_session(graph.SerializeToString()), []
    for batch, frames in ((1, min_frames), (3, min_frames + 37), (1, min_frames + 410)):
        features = _example(embedding.network, batch, frames)
        with torch.no_grad():
            expected = embedding(features).numpy()
        [found] = session.run(None, {"features": features.numpy()})
        errors.append(np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), 1e-30))
    return float(np.max(errors))


def network_graph(network: Network, card: ModelCard, layer: int | None = None) -> tuple[onnx.ModelProto, float]:
    """`features` (batch, frames, dim) -> `embedding` (batch, size), and its largest relative error.

    The graph's metadata has `min_frames`, the fewest that it may be given.
    """
    embedding, min_frames = Embedding(network, layer).eval(), max(card.min_chunk, network.context)
    axes = {"features": {0: "batch", 1: "frames"}, "embedding": {0: "batch"}}
    with exporting():
        graph = trace(embedding, {"features": _example(network, 2, min_frames + 60)}, ["embedding"], axes)
        error = _largest_error(graph, embedding, min_frames)
    if not error <= TOLERANCE:
        raise ExportError(f"its graph is off by {error:.1e}")
    graph.metadata_props.add(key="min_frames", value=str(min_frames))
    return graph, error
