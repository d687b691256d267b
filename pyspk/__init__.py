"""Kaldi-compatible speaker embeddings. `load` opens a trained model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from pyspk.util.errors import UserError

if TYPE_CHECKING:
    from pyspk.inference.speaker_model import SpeakerModel

__version__ = "0.1.0"
__all__ = ["UserError", "load"]


def load(model: str | Path, device: str = "auto") -> SpeakerModel:
    """Open a model directory on `device` ("auto", "cpu", "cuda" or "cuda:N")."""
    from pyspk.inference.speaker_model import SpeakerModel

    return SpeakerModel(Path(model), device)
