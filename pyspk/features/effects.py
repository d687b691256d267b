"""Waveform effects, on float32 samples of the int16 scale."""

import numpy as np
import scipy.fft
import soxr

from pyspk.data.audio import INT16_SCALE
from pyspk.util.arrays import Array

# The noise spectrum is flat below this share of the band, so that rumble does not take all the power.
_NOISE_CORNER = 0.01


def power(wave: Array) -> float:
    return float(np.square(wave).mean(dtype=np.float64))


def change_speed(wave: Array, speed: float, rate: int) -> Array:
    """Play faster or slower, pitch included."""
    return wave if speed == 1 else soxr.resample(wave, rate * speed, rate)


def smooth(wave: Array, width: float) -> Array:
    """A Gaussian filter whose standard deviation is `width` samples."""
    radius = int(4 * width + 0.5)
    if radius == 0:
        return wave
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
    return np.convolve(np.pad(wave, radius, "symmetric"), (kernel / kernel.sum()).astype(np.float32), "valid")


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


def sloped_noise(samples: int, slope: float, rng: np.random.Generator) -> Array:
    """Gaussian noise whose amplitude spectrum falls as frequency ** -slope: 0 is white, 0.5 pink and 1 brown."""
    size = scipy.fft.next_fast_len(samples + 1, real=True)
    spectrum = rng.standard_normal(2 * (size // 2 + 1), np.float32).view(np.complex64)
    spectrum *= (np.linspace(0, 1, len(spectrum), dtype=np.float32) + np.float32(_NOISE_CORNER)) ** np.float32(-slope)
    return scipy.fft.irfft(spectrum, size)[:samples]


def simulated_response(rt60: float, rate: int, rng: np.random.Generator) -> Array:
    """A statistical room: the direct path, then noise that decays by 60 dB in `rt60` seconds."""
    samples = max(int(rt60 * rate), 2)
    response = sloped_noise(samples, rng.uniform(0, 0.4), rng) * np.logspace(0, -3, samples, dtype=np.float32)
    direct_to_reverberant_db = rng.uniform(-3, 12)
    response *= 10 ** (-direct_to_reverberant_db / 20) / np.linalg.norm(response)
    response[0] = 1
    return response
