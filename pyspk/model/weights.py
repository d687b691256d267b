"""Saving and loading a model's network."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from pyspk.model.card import TRUST_VARIABLE, WEIGHTS_FILE, ModelCard
from pyspk.nn.config import is_import_path
from pyspk.nn.network import Network
from pyspk.util.errors import UserError
from pyspk.util.files import write_bytes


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
    """The network in eval mode. An encoder's import path is followed only if the user has named it too."""
    encoder = card.network.encoder
    if is_import_path(encoder) and encoder not in (*trusted, *os.environ.get(TRUST_VARIABLE, "").split(",")):
        raise UserError(
            f"{directory} uses the encoder {encoder!r}, and loading it would run that code. "
            f"If you trust it, set the environment variable {TRUST_VARIABLE} to that name."
        )
    network = Network(card.network, card.feature_dim)
    try:
        network.load_state_dict(read_tensors(directory / WEIGHTS_FILE))
    except RuntimeError as error:
        raise UserError(
            f"{directory}: the weights do not fit model.json: {' '.join(str(error).split())[:300]}"
        ) from None
    return network.eval()
