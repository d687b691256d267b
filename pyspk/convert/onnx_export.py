"""Writing a model's network as ONNX."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pyspk.jobs.outputs import check_outputs
from pyspk.model.card import ModelCard, model_files
from pyspk.model.weights import load_network
from pyspk.nn.network import Network
from pyspk.util.errors import UserError, missing_extra
from pyspk.util.files import write_bytes

TOLERANCE = 1e-3


class _Embedding(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor) -> Tensor:
        return self.network.embed(features)


def _example(network: Network, batch: int, frames: int) -> Tensor:
    features = torch.randn(batch, frames, network.feature_dim, generator=torch.Generator().manual_seed(frames))
    if (norm := network.input_norm) is None or norm.running_var is None or norm.running_mean is None:
        return features
    return features * norm.running_var.sqrt() + norm.running_mean


def export_onnx(model: Path, target: Path) -> float:
    """`features` (batch, frames, dim) -> `embedding` (batch, size). Returns the largest relative error found."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401 (torch's exporter needs it)
    except ImportError:
        raise missing_extra("ONNX export", "onnx") from None
    check_outputs([target], model_files(model))
    card = ModelCard.read(model)
    embedding = _Embedding(load_network(model, card)).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            embedding,
            (_example(embedding.network, 2, card.min_chunk + 200),),
            input_names=["features"],
            output_names=["embedding"],
            dynamic_shapes=({0: "batch", 1: "frames"},),
            verbose=False,
        )
    assert program is not None
    settings = card.frontend.as_json() | {"min_frames": card.min_chunk, "max_frames": card.max_chunk}
    program.model.metadata_props["pyspk"] = json.dumps(settings)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # The exporter notes stack traces, with the paths of this installation.
    serialised = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(serialised, providers=["CPUExecutionProvider"])
    worst = 0.0
    for batch, frames in ((1, card.min_chunk), (3, card.min_chunk + 76), (1, card.min_chunk + 1000)):
        features = _example(embedding.network, batch, frames)
        with torch.no_grad():
            expected = embedding(features).numpy()
        [found] = session.run(None, {"features": features.numpy()})
        worst = max(worst, error := float(np.linalg.norm(found - expected) / np.linalg.norm(expected)))
        if not error <= TOLERANCE:
            raise UserError(f"at {frames} frames the ONNX model is off by {error:.1e}, so it was not written.")
    write_bytes(target, serialised)
    return worst
