"""Array types and small array helpers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def unit_length(vectors: Array) -> Array:
    """Scale the last axis to length 1, leaving zero vectors as they are."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def true_runs(flags: Array) -> Array:
    """(runs, 2): the first position of each run of true `flags`, and the one after it."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def group_rows(labels: Array) -> list[Array]:
    """The row numbers of each distinct label, in label order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def number_names(names: list[str]) -> tuple[list[str], Array]:
    """The sorted distinct names, and the position of each of `names` among them."""
    distinct = sorted(set(names))
    position = {name: number for number, name in enumerate(distinct)}
    return distinct, np.fromiter(map(position.__getitem__, names), np.int64, len(names))
