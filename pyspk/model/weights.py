"""Saving and loading a model's network."""

from collections.abc import Collection, Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from pyspk.model.card import WEIGHTS_FILE, ModelCard
from pyspk.model.own_classes import check_own_classes
from pyspk.nn.network import Network
from pyspk.util.errors import UserError
from pyspk.util.files import write_bytes
from pyspk.util.registry import check_trusted


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    write_bytes(path, safetensors.torch.save({name: t.detach().cpu().contiguous() for name, t in tensors.items()}))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def save_model(directory: Path, card: ModelCard, weights: Mapping[str, Tensor]) -> None:
    """The card comes last: it marks the directory as a finished model."""
    write_tensors(directory / WEIGHTS_FILE, weights)
    card.write(directory)


def load_network(directory: Path, card: ModelCard, trusted: Collection[str] = ()) -> Network:
    """The network in eval mode. An import path in the card is followed only if the user has named it too."""
    config = card.torch_network(directory)
    for import_path in config.import_paths:
        check_trusted(import_path, f"{directory} uses the class", trusted)
    check_own_classes(directory, card)
    network = Network(config, card.feature_dim)
    try:
        network.load_state_dict(read_tensors(directory / WEIGHTS_FILE))
    except RuntimeError as error:
        raise UserError(
            f"{directory}: the weights do not fit model.json: {' '.join(str(error).split())[:300]}"
        ) from None
    return network.eval()
