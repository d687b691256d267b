"""Checkpoint files. They hold tensors and plain values only, and are read without running code."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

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
