"""The checkpoints of pytorch_xvectors: x-vectors, prototypical networks and relation networks."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from pyspk.convert.frontend_choice import FoundFrontend
from pyspk.convert.publishers.checkpoints import BATCH_NORM_EPSILON, Converted, Weights
from pyspk.features.frontend import KALDI_CMN_WINDOW, Frontend
from pyspk.features.options import VOXCELEB_VAD, MfccOptions
from pyspk.nn.encoders import PLAIN_DEVIATION
from pyspk.scoring.backend import Backend
from pyspk.util.errors import UserError

_VOXCELEB_MFCC = MfccOptions(high_freq=7600.0, num_mel_bins=30, num_ceps=30, snip_edges=False)
# A checkpoint does not hold its dilations. These go with the kernels of the two published TDNNs.
_DILATIONS = {(5, 5, 7, 1, 1): (1, 2, 3, 1, 1), (5, 5, 1): (1, 2, 1)}


def matches(weights: Weights) -> bool:
    return weights.has("tdnn1.") and weights.has("bn_tdnn1.")


def _move_frame_layers(weights: Weights) -> list[tuple[int, int, int]]:
    shapes = [weights.shape(f"tdnn{number + 1}.weight") for number in range(weights.count("tdnn{}.", first=1))]
    widths, _, kernels = zip(*shapes, strict=True)
    if kernels not in _DILATIONS:
        raise UserError(f"a pytorch_xvectors TDNN with the kernels {kernels} is not supported")
    for number in range(len(shapes)):
        weights.move(f"tdnn{number + 1}", f"encoder.{number}.conv")
        weights.move(f"bn_tdnn{number + 1}", f"encoder.{number}.norm")
    return list(zip(widths, kernels, _DILATIONS[kernels], strict=True))


def _move_dense_layers(weights: Weights) -> list[int]:
    widths = [weights.shape(f"fc{number + 1}.weight")[0] for number in range(weights.count("fc{}.", first=1))]
    for number in range(len(widths)):
        weights.move(f"fc{number + 1}", f"dense.{number}.affine")
        if weights.has(f"bn_fc{number + 1}."):
            weights.move(f"bn_fc{number + 1}", f"dense.{number}.norm")
    return widths


def _relation_tensors(relation: Weights) -> dict[str, Tensor]:
    """pyspk's module has no batch norm, so each is folded into the layer after it."""
    tensors: dict[str, Tensor] = {}
    for number in range(3):
        weight, bias = relation.take(f"fc{number + 1}.weight"), relation.take(f"fc{number + 1}.bias")
        if number:
            scale, shift = relation.take_norm(f"bn_fc{number}")
            weight, bias = weight * scale, bias + weight @ shift
        tensors |= {f"relation.layers.{2 * number}.weight": weight, f"relation.layers.{2 * number}.bias": bias}
    relation.check_used_up()
    return tensors


def convert(weights: Weights, relation: Weights | None, backend_files: list[Path]) -> Converted:
    """An x-vector embeds by `fc1`, and the other two by the last layer, which is what their losses compare."""
    is_xvector = relation is None and not weights.has("fc4.")
    if is_xvector:
        weights.drop("fc3.")  # The classifier.
    layers, dense = _move_frame_layers(weights), _move_dense_layers(weights)
    settings: dict[str, Any] = PLAIN_DEVIATION | {"layers": layers, "dense": dense, "norm_epsilon": BATCH_NORM_EPSILON}
    if not is_xvector:
        settings |= {"output": "linear", "embedding_layer": len(dense) - 1}
    if relation is not None:
        settings |= {"relation": "concatenate", "relation_width": relation.shape("fc1.weight")[0]}
        weights.ours |= _relation_tensors(relation)
    network = weights.network(settings, _VOXCELEB_MFCC.dim)
    title = "x-vector" if is_xvector else "relation network" if relation else "prototypical network"
    note = "the MFCCs, VAD and CMN of Kaldi's VoxCeleb recipe, since a checkpoint does not record its features"
    frontend = FoundFrontend(None, Frontend(_VOXCELEB_MFCC, VOXCELEB_VAD, KALDI_CMN_WINDOW), note)
    # Their recipe trains a back end on fc1, so it fits no other embedding.
    backend_files = backend_files if is_xvector else []
    if backend_files:  # Projecting refuses the back end of another model.
        Backend.read(backend_files[0].parent).project(np.ones((1, dense[0])))
    return Converted(f"pytorch_xvectors {title}", None, network, frontend, network.context + 1, backend_files)
