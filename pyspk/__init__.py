"""Kaldi-compatible speaker embeddings. `load` opens a trained model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from pyspk.util.errors import UserError
from pyspk.util.version import __version__

if TYPE_CHECKING:
    from pyspk.inference.speaker_model import SpeakerModel

__all__ = ["UserError", "__version__", "load"]


def load(model: str | Path, device: str = "auto") -> SpeakerModel:
    """Open a model directory on `device` ("auto", "cpu", "cuda" or "cuda:N")."""
    from pyspk.inference.speaker_model import SpeakerModel

    return SpeakerModel(Path(model), device)
