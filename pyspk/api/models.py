"""Model directories."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pyspk.api.checks import PathLike
from pyspk.training import progress
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

if TYPE_CHECKING:
    from pyspk.diarization.model import DiarizingModel


def load(model: PathLike, device: str = "auto") -> DiarizingModel:
    """Open a model, to embed, verify, enrol, identify and diarize with.

    Args:
        model: A model directory, such as `exp/final`.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """
    from pyspk.diarization.model import DiarizingModel

    return DiarizingModel(Path(model), device)


def read_progress(model: PathLike) -> dict[str, Array]:
    """The columns of a model's progress.tsv, also while it trains.

    Args:
        model: The directory that the model is trained in, such as `exp/xvector`.

    Returns:
        "step", "loss", "accuracy" (a fraction), "learning_rate" and "seconds", each (rows,).
    """
    if not Path(model, progress.PROGRESS_FILE).is_file():
        raise UserError(f"{model} has no {progress.PROGRESS_FILE}. Name the directory that the model was trained in.")
    rows = progress.read_progress(Path(model))
    columns = [field.name for field in dataclasses.fields(progress.ProgressRow)]
    return {column: np.array([getattr(row, column) for row in rows]) for column in columns}
