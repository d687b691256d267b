"""Checks of the arguments that several functions of the API share."""

import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

PathLike = str | os.PathLike[str]


def kaldi_name(name: PathLike) -> str | Path:
    """A string may be a specifier or a command, as in Kaldi. A path object is only ever a file."""
    return name if isinstance(name, str) else Path(name)


def integer(value: object, name: str, lowest: int, highest: int | None = None) -> int:
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not is_whole or isinstance(value, bool):
        raise UserError(f"{name} must be an integer, not {value!r}.")
    number = int(value)  # type: ignore[call-overload]
    if number < lowest or (highest is not None and number > highest):
        allowed = f"at least {lowest}" if highest is None else f"between {lowest} and {highest}"
        raise UserError(f"{name} must be {allowed}, not {number}.")
    return number


def sample_rate_in_hertz(value: object) -> int:
    return integer(value, "sample_rate, in Hz,", 1000, 768_000)


def numbers(values: ArrayLike, name: str, shapes: Mapping[int, str]) -> Array:
    """A non-empty array of finite floats. `shapes` describes each allowed number of axes."""
    wanted = f"{name} must be numbers of the shape {' or '.join(shapes.values())}"
    try:
        array = np.asarray(values)
    except ValueError:
        raise UserError(f"{wanted}, but its rows differ in length.") from None
    if array.dtype.kind not in "biuf":
        raise UserError(f"{wanted}, not {type(values).__name__} of {array.dtype}.")
    if array.ndim not in shapes or not array.size:
        raise UserError(f"{wanted}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise UserError(f"{name} holds NaN or infinite values.")
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)


def embedding_matrix(embeddings: ArrayLike | Mapping[str, ArrayLike], name: str) -> Array:
    """(n, dim), from such an array or from a mapping of ids to (dim,)."""
    rows = [np.asarray(row) for row in embeddings.values()] if isinstance(embeddings, Mapping) else embeddings
    return numbers(rows, name, {2: "(n, dim)"})


def checked_trials(trials: object) -> Trials:
    if not isinstance(trials, Trials):
        raise UserError(f"trials must come from pyspk.read_trials, not be a {type(trials).__name__}.")
    return trials
