"""Checkpoint files. They hold tensors and plain values only, and are read without running code."""

import io
import pickle
import shutil
from pathlib import Path
from typing import Any

import torch

from pyspk.model.card import TRAINING_FILE, ModelCard
from pyspk.model.weights import save_model
from pyspk.nn.network import Network
from pyspk.util.errors import UserError
from pyspk.util.files import check_format_version, write_bytes

FORMAT_VERSION = 1
LAST_CHECKPOINT, BEST_CHECKPOINT = "checkpoints/last.pt", "checkpoints/best.pt"


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    content = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **state}, content)
    write_bytes(path, content.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise UserError(f"{path} is damaged, or holds more than tensors. Remove it to train afresh.") from None
    check_format_version(path, state.get("format_version"), FORMAT_VERSION)
    return state


def keep_as_model(directory: Path, card: ModelCard, network: Network, step: int) -> None:
    """The network as it is now becomes a model directory of its own, inside that of its training."""
    model = directory / "checkpoints" / f"step-{step}"
    model.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(directory / TRAINING_FILE, model / TRAINING_FILE)
    save_model(model, card, network.state_dict())
