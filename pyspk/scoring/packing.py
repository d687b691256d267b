"""Matrices inside system.json, so that one rename replaces all of a calibration."""

import base64
from typing import Any

import numpy as np

from pyspk.util.arrays import Array

_HALF = "<f2"


def as_stored(matrix: Array) -> Array:
    """With the precision that it has once it is packed. Its values are within ±1."""
    return matrix.astype(_HALF).astype(np.float32)


def pack(matrix: Array) -> dict[str, Any]:
    return {"shape": matrix.shape, "float16": base64.b64encode(matrix.astype(_HALF).tobytes()).decode()}


def unpack(stored: dict[str, Any]) -> Array:
    return np.frombuffer(base64.b64decode(stored["float16"]), _HALF).reshape(stored["shape"]).astype(np.float32)
