"""Audio that a caller holds as an array."""

import numpy as np
from numpy.typing import ArrayLike

from pyspk.data.recording import INT16_SCALE, MAX_CHANNELS, MAX_FLOAT_PEAK
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError


def on_int16_scale(audio: ArrayLike) -> Array:
    """Floats in ±1 or int16, (samples,) or with a channel axis -> float32 (samples, channels) as Kaldi has them."""
    array = np.asarray(audio)
    if array.ndim == 2 and array.shape[0] <= MAX_CHANNELS < array.shape[1]:
        array = array.T
    if array.ndim not in (1, 2) or not array.size or (array.ndim == 2 and array.shape[1] > MAX_CHANNELS):
        raise UserError(f"audio has the shape (samples,) or (samples, channels), not {array.shape}.")
    if array.dtype == np.int16:
        return array.reshape(len(array), -1).astype(np.float32)
    if array.dtype.kind != "f" or not np.abs(array).max() <= MAX_FLOAT_PEAK:
        raise UserError("audio must be int16, or finite floats between -1 and 1. Divide by its full scale.")
    return array.reshape(len(array), -1).astype(np.float32) * np.float32(INT16_SCALE)
