"""Waveform effects, on float32 samples of the int16 scale."""

import numpy as np
import scipy.fft
import soxr

from pyspk.data.recording import INT16_SCALE
from pyspk.util.arrays import Array


def power(wave: Array) -> float:
    return float(np.square(wave).mean(dtype=np.float64))


def change_speed(wave: Array, speed: float, rate: int) -> Array:
    """Play faster or slower, pitch included."""
    return wave if speed == 1 else soxr.resample(wave, rate * speed, rate)


def gaussian_kernel(width: float) -> Array:
    """Of odd length. `width` is its standard deviation in samples."""
    radius = int(4 * width + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2) if radius else np.ones(1)
    return (kernel / kernel.sum()).astype(np.float32)


def smooth(wave: Array, width: float) -> Array:
    kernel = gaussian_kernel(width)
    return np.convolve(np.pad(wave, len(kernel) // 2, "symmetric"), kernel, "valid") if len(kernel) > 1 else wave


def peak_normalise(wave: Array) -> Array:
    return wave * np.float32((INT16_SCALE - 1) / max(float(np.abs(wave).max()), 1e-9))


def add_at_snr(wave: Array, noise: Array, snr_db: float) -> Array:
    if not (noise_power := power(noise)):
        return wave
    return wave + noise * np.float32(np.sqrt(power(wave) / noise_power / 10 ** (snr_db / 10)))


def reverberate(wave: Array, response: Array) -> Array:
    """Convolve, keeping the direct path aligned with `wave`, and its length and power."""
    size = scipy.fft.next_fast_len(len(wave) + len(response), real=True)
    direct = int(np.abs(response).argmax())
    wet = scipy.fft.irfft(scipy.fft.rfft(wave, size) * scipy.fft.rfft(response, size), size)[direct:][: len(wave)]
    return wet * np.float32(np.sqrt(power(wave) / max(power(wet), 1e-20)))
