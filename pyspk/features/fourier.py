"""The spectra of frames. SciPy's FFT is no faster, and importing it takes longer than verifying a pair."""

import numpy as np

from pyspk.util.arrays import Array


def magnitudes(frames: Array, size: int) -> Array:
    """(n, up to size) -> (n, size // 2 + 1)"""
    # Unless it scales the result, NumPy computes in float64, at half the speed.
    spectra = np.abs(np.fft.rfft(frames, size, norm="forward"))
    spectra *= size
    return spectra
