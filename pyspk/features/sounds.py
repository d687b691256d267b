"""Generated rooms and noises of many kinds, for training and calibration without recordings of any."""

from collections.abc import Callable

import numpy as np
import scipy.fft
from numpy.random import Generator

from pyspk.util.arrays import Array

_ROOM_BANDS = 4
_LONGEST_RESPONSE_SECONDS = 1.2
_EARLY_REFLECTIONS = 8


def _log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _coloured(sound: Array, slopes: tuple[float, float], ripple: float, rng: Generator) -> Array:
    """Give the spectrum a random slope (0 is white and 1 brown), and random bumps."""
    size = scipy.fft.next_fast_len(len(sound), real=True)
    spectrum = scipy.fft.rfft(sound.astype(np.float32), size)
    frequency = np.linspace(0, 1, len(spectrum))
    bumps = np.interp(np.sqrt(frequency), np.linspace(0, 1, 10), rng.normal(0, ripple * rng.random(), 10))
    gain = (frequency + 0.01) ** -rng.uniform(*slopes) * np.exp(bumps)
    return scipy.fft.irfft(spectrum * gain.astype(np.float32), size)[: len(sound)]


def _wandering(samples: int, turns: float, rng: Generator) -> Array:
    """A smooth random curve of unit deviation that changes direction about `turns` times."""
    knots = int(turns) + 2
    return np.interp(np.linspace(0, knots - 1, samples), np.arange(knots), rng.standard_normal(knots))


def _harmonics(pitch: float, amplitudes: Array, seconds: Array, rng: Generator) -> Array:
    cycles = np.outer(pitch * np.arange(1, len(amplitudes) + 1), seconds) + rng.random((len(amplitudes), 1))
    return amplitudes @ np.sin((2 * np.pi * cycles).astype(np.float32))


def room_response(rt60: float, rate: int, rng: Generator) -> Array:
    """The direct path, a few early reflections, and a tail whose high frequencies die sooner than its low ones."""
    samples = scipy.fft.next_fast_len(int(max(min(rt60, _LONGEST_RESPONSE_SECONDS), 0.06) * rate), real=True)
    seconds = np.arange(samples) / rate
    spectrum = scipy.fft.rfft(rng.standard_normal(samples))
    pitch_scale = np.sqrt(np.linspace(0, 1, len(spectrum)))
    damping = rng.uniform(0.3, 1)
    tail = np.zeros(samples)
    for centre in np.linspace(0, 1, _ROOM_BANDS):
        band = np.maximum(1 - (_ROOM_BANDS - 1) * np.abs(pitch_scale - centre), 0)
        tail += scipy.fft.irfft(spectrum * band, samples) * 10 ** (-3 * seconds / (rt60 * damping**centre))
    tail[: int(rng.uniform(0.001, 0.02) * rate)] = 0
    delays = (rng.uniform(0.001, 0.05, _EARLY_REFLECTIONS) * rate).astype(int)
    tail[delays] += rng.normal(0, rng.uniform(0, 0.3), _EARLY_REFLECTIONS) * np.linalg.norm(tail)

    response = _coloured(tail, (0, 0.3), 0.4, rng)
    direct_to_reverberant_db = rng.uniform(-14, 8)
    response *= 10 ** (-direct_to_reverberant_db / 20) / np.linalg.norm(response)
    response[0] = 1
    return response


def _steady(samples: int, rate: int, rng: Generator) -> Array:
    return rng.standard_normal(samples)


def _gusts(samples: int, rate: int, rng: Generator) -> Array:
    level = _wandering(samples, samples / rate * _log_uniform(1, 33, rng), rng)
    return rng.standard_normal(samples) * np.exp(level * rng.uniform(0.3, 1.2))


def _knocks(samples: int, rate: int, rng: Generator) -> Array:
    envelope = np.full(samples, _log_uniform(0.003, 0.2, rng))
    decay = _log_uniform(0.001, 0.08, rng) * rate
    for start in rng.integers(samples, size=int(samples / rate * _log_uniform(1, 30, rng))):
        knock = envelope[start : start + int(5 * decay)]
        knock += np.exp(rng.normal(0, 0.7) - np.arange(len(knock)) / decay)
    return rng.standard_normal(samples) * envelope


def _engine(samples: int, rate: int, rng: Generator) -> Array:
    drift = _wandering(samples, 2 * samples / rate, rng) * max(rng.uniform(-0.1, 0.2), 0)
    cycles = np.cumsum(_log_uniform(25, 400, rng) * np.exp(drift)) / rate
    pulses = np.diff(np.floor(cycles), prepend=0)
    return (pulses - pulses.mean()) / (pulses.std() or 1) + rng.standard_normal(samples) * _log_uniform(0.01, 1, rng)


def _notes(samples: int, rate: int, rng: Generator) -> Array:
    sound = 0.003 * rng.standard_normal(samples)
    for start in rng.integers(samples, size=int(samples / rate * rng.uniform(2, 8))):
        note = sound[start : start + int(rng.uniform(0.1, 1) * rate)]
        seconds, pitch = np.arange(len(note)) / rate, _log_uniform(80, 1500, rng)
        count = min(7, int(rate / 2 / pitch))
        amplitudes = rng.random(count) / np.arange(1, count + 1)
        note += _harmonics(pitch, amplitudes, seconds, rng) * np.exp(-seconds * rng.uniform(0, 6))
    return sound


def _hum(samples: int, rate: int, rng: Generator) -> Array:
    orders = np.arange(1, rng.integers(2, 16))
    amplitudes = np.exp(rng.standard_normal(len(orders))) * orders ** -rng.uniform(0, 1.5)
    sound = _harmonics(rng.uniform(40, 130), amplitudes, np.arange(samples) / rate, rng)
    return sound + 0.001 * sound.std() * rng.standard_normal(samples)


_BROADBAND = (_steady, _gusts, _knocks, _engine)
_KINDS: tuple[Callable[[int, int, Generator], Array], ...] = (*_BROADBAND, _notes, _hum)


def everyday_noise(samples: int, rate: int, rng: Generator) -> Array:
    """Of unit power: steady noise, gusts, knocks, an engine, musical notes or hum."""
    kind = _KINDS[rng.integers(len(_KINDS))]
    sound = _coloured(kind(samples, rate, rng), (-0.3, 1.3) if kind in _BROADBAND else (0, 0.1), 1, rng)
    return sound / np.float32(np.sqrt(np.mean(sound**2)) + 1e-20)


def everyday_room(rate: int, rng: Generator, rt60: tuple[float, float]) -> Array:
    return room_response(_log_uniform(*rt60, rng), rate, rng)
