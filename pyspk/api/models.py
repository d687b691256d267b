"""Model directories."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pyspk.api.checks import PathLike, integer
from pyspk.training import progress
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

if TYPE_CHECKING:
    from pyspk.api.speaker_model import SpeakerModel


def load(model: PathLike, device: str = "auto", *, channel: int | None = None) -> SpeakerModel:
    """Open a model, to embed, verify, enrol, identify and diarize with.

    Args:
        model: A model directory, such as `exp/final`, or anything that `pyspk import-model` takes: a publisher's
            folder, a weights file or "hf://OWNER/NAME". That is imported once, into ~/.cache/pyspk.
        device: "auto", "cpu", "cuda" or "cuda:N".
        channel: The one to use in audio that has several; the first is 0. By default it is the model's own.
    """
    from pyspk.api.speaker_model import SpeakerModel
    from pyspk.convert.sources import resolve_model
    from pyspk.inference.loaded_model import LoadedModel

    channel = None if channel is None else integer(channel, "channel", 0)
    return SpeakerModel(LoadedModel(resolve_model(os.fspath(model)), device, channel))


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
