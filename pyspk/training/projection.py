"""Giving a trained network an embedding layer that is estimated, and not learned.

With few training speakers, a learned layer discards directions that unseen speakers need.
"""

import logging
from collections.abc import Iterable

import torch

from pyspk.nn.config import POOLING_LAYER, NetworkConfig
from pyspk.nn.embedder import Embedder
from pyspk.nn.network import Network
from pyspk.scoring.estimation import estimate_embedding_layer
from pyspk.scoring.statistics import SpeakerStatistics, labelled_blocks
from pyspk.training.config import ProjectionConfig
from pyspk.util.arrays import Array

log = logging.getLogger(__name__)


def with_projection(
    trained: Network, chunks: Iterable[tuple[str, Array]], config: ProjectionConfig, dtype: torch.dtype
) -> Network:
    """The frame layers of `trained`, under one affine layer. `chunks` yields (speaker, features (frames, dim))."""
    pooled = Embedder(trained.eval(), layer=POOLING_LAYER, dtype=dtype)(chunks)
    statistics = SpeakerStatistics.gather(labelled_blocks(pooled))
    weight = estimate_embedding_layer(statistics, config.dim, config.shrinkage)
    log.info("The embedding is a projection of the pooling layer from %d to %d dimensions", *weight.shape[::-1])

    changes = {"dense": [len(weight)], "output": "linear", "embedding_layer": 0, "head": None, "head_options": None}
    network = Network(NetworkConfig.parse(trained.config.as_json() | changes, "projection"), trained.feature_dim)
    weights = {name: tensor for name, tensor in trained.state_dict().items() if not name.startswith("dense.")}
    weights["dense.0.affine.weight"] = torch.from_numpy(weight.copy())
    weights["dense.0.affine.bias"] = torch.from_numpy(-weight @ statistics.mean)
    network.load_state_dict(weights)
    return network
