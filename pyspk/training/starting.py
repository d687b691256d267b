"""The network that a training starts from."""

import logging
from pathlib import Path

from torch import nn

from pyspk.model.card import CLASSIFIER_FILE, ModelCard
from pyspk.model.weights import load_network, read_tensors
from pyspk.nn.config import NetworkConfig
from pyspk.nn.network import Network
from pyspk.training.config import MetaConfig
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
_PUBLISHED_DENSE = {"protonet": (512,) * 4, "relation": (512,) * 3}


def load_initial(directory: Path, feature_dim: int, trusted: str) -> Network:
    card = ModelCard.read(directory)
    if card.feature_dim != feature_dim:
        raise UserError(f"{directory} takes {card.feature_dim} feature dimensions, but the egs have {feature_dim}.")
    return load_network(directory, card, [trusted])


def meta_network(initial: Network, head: str, config: MetaConfig) -> Network:
    """The frame layers of `initial`, batch-norm statistics included, under a new head."""
    dense = list(config.dense or _PUBLISHED_DENSE[head])
    output = "linear"
    if config.keep_embedding:
        dense[0] = initial.config.dense[0]
        if len(dense) == 1 and initial.dense[0].kind == "normalised":
            output = "normalised"
    changes = {"dense": dense, "output": output, "embedding_layer": len(dense) - 1}
    changes |= {"relation": config.join if head == "relation" else None, "relation_width": config.relation_width}
    network = Network(NetworkConfig.parse(initial.config.as_json() | changes, head), initial.feature_dim)
    kept = ["input_norm.", "encoder.", "pooling."]
    if config.keep_embedding:
        kept.append("dense.0." if network.dense[0].kind == initial.dense[0].kind else "dense.0.affine.")
    inherited = {name: tensor for name, tensor in initial.state_dict().items() if name.startswith(tuple(kept))}
    network.load_state_dict(network.state_dict() | inherited)
    return network


def inherit_classifier(classifier: nn.Module, directory: Path, speakers: list[str]) -> None:
    """Continue the initial model's classifier if it has the same speakers and form."""
    path = directory / CLASSIFIER_FILE
    stored = read_tensors(path) if path.is_file() and ModelCard.read(directory).speakers == speakers else {}
    if {name: t.shape for name, t in stored.items()} == {name: t.shape for name, t in classifier.state_dict().items()}:
        classifier.load_state_dict(stored)
        log.info("Loaded the network and its classifier from %s", directory)
    else:
        log.info("Loaded the network from %s; the classifier is new, for %d speakers", directory, len(speakers))
