"""The network that a training starts from."""

import logging
import math
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from pyspk.convert.transformers_import import pretrained_network
from pyspk.features.frontend import Frontend
from pyspk.model.card import CLASSIFIER_FILE, ModelCard
from pyspk.model.weights import load_network, read_tensors
from pyspk.nn.classification import MarginSoftmax
from pyspk.nn.config import POOLING_LAYER, NetworkConfig
from pyspk.nn.network import Dense, Network
from pyspk.nn.plugins import OwnHead
from pyspk.training.config import MetaConfig
from pyspk.training.objectives import Objective
from pyspk.training.rates import AFTER_POOLING
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
_PUBLISHED_DENSE = {"protonet": (512,) * 4, "relation": (512,) * 3}
_CHUNKS_PER_CENTRE, _MOST_CENTRING_CHUNKS = 10, 100_000


def new_network(config: NetworkConfig, frontend: Frontend, feature_dim: int) -> Network:
    if config.pretrained:
        return pretrained_network(config, frontend, feature_dim)
    if config.level_range and not frontend.gives_mel_energies:
        log.warning("The network goes without level_range, which needs fbanks without CMN")
        config = NetworkConfig.parse(config.as_json() | {"level_range": None}, "network")
    return Network(config, feature_dim)


def load_initial(directory: Path, feature_dim: int, trusted: str) -> Network:
    """`trusted` lists, with commas, the import paths that the user's config names."""
    card = ModelCard.read(directory)
    if card.feature_dim != feature_dim:
        raise UserError(f"{directory} takes {card.feature_dim} feature dimensions, but the egs have {feature_dim}.")
    return load_network(directory, card, trusted.split(","))


def meta_network(initial: Network, head: str, config: MetaConfig) -> Network:
    """The frame layers of `initial`, batch-norm statistics included, under a new head.

    With `keep_embedding` the head's first layer is that of `initial`, or the identity if `initial` embeds by pooling.
    """
    dense, first, output = list(config.dense or _PUBLISHED_DENSE[head]), cast(Dense, initial.dense[0]), "linear"
    if config.keep_embedding and isinstance(first, OwnHead):
        raise UserError(f"keep_embedding keeps a dense layer, but the initial model has only {initial.config.head}.")
    from_pooling = initial.config.embedding_layer == POOLING_LAYER
    if config.keep_embedding:
        dense[0] = first.affine.in_features if from_pooling else first.affine.out_features
        if len(dense) == 1 and first.kind == "normalised":
            output = "normalised"
    changes: dict[str, object] = {"dense": dense, "output": output, "embedding_layer": len(dense) - 1}
    changes |= {"head": config.head, "head_options": config.head_options or None}
    changes |= {"relation": None, "relation_width": None, "relation_options": None}
    if head == "relation":
        changes |= {"relation": config.join, "relation_width": config.relation_width}
        changes |= {"relation_options": config.relation_options or None}
    network = Network(NetworkConfig.parse(initial.config.as_json() | changes, head), initial.feature_dim)
    kept = [f"{name}." for name, _ in initial.named_children() if name not in AFTER_POOLING]
    weights = network.state_dict()
    if config.keep_embedding and from_pooling:
        weights |= {"dense.0.affine.weight": torch.eye(dense[0]), "dense.0.affine.bias": torch.zeros(dense[0])}
    elif config.keep_embedding:
        kept.append("dense.0." if network.dense[0].kind == first.kind else "dense.0.affine.")
    weights |= {name: tensor for name, tensor in initial.state_dict().items() if name.startswith(tuple(kept))}
    network.load_state_dict(weights)
    return network


def inherit_classifier(classifier: nn.Module, directory: Path, speakers: list[str]) -> bool:
    """Continue the initial model's classifier if it has the same speakers and form. Returns whether it has."""
    path = directory / CLASSIFIER_FILE
    stored = read_tensors(path) if path.is_file() and ModelCard.read(directory).speakers == speakers else {}
    if {name: t.shape for name, t in stored.items()} == {name: t.shape for name, t in classifier.state_dict().items()}:
        classifier.load_state_dict(stored)
        log.info("Loaded the network and its classifier from %s", directory)
        return True
    log.info("Loaded the network from %s; the classifier is new, for %d speakers", directory, len(speakers))
    return False


@torch.no_grad()
def centre_classifier(objective: Objective) -> None:
    """Start each speaker's centre where the network puts that speaker. Random centres would undo what it knows."""
    if not isinstance(objective.classifier, MarginSoftmax):
        return
    centres, rng = objective.classifier.centres, np.random.default_rng(objective.config.seed)
    chunks = min(_CHUNKS_PER_CENTRE * len(centres), _MOST_CENTRING_CHUNKS)
    sums = torch.zeros_like(centres[:, 0])
    objective.eval()
    for _ in range(math.ceil(chunks / objective.chunks_per_batch)):
        batch = objective.draw(rng, int(objective.sampler.lengths[-1]))
        directions = functional.normalize(objective.outputs(batch.loaded, augmented=False), dim=1)
        sums.index_add_(0, batch.labels.to(sums.device), directions)
    # A little of the random start stays: it keeps sub-centres apart, and serves speakers who were not drawn.
    centres.copy_(functional.normalize(sums.unsqueeze(1) + 0.1 * centres, dim=2))
