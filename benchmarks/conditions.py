"""Everyday conditions for test speech. They use recorded noises and rooms, which no training or calibration does."""

import io
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
import soxr
from numpy.random import Generator

from pyspk.features import effects
from pyspk.util.arrays import Array

RATE = 16_000
_TELEPHONE_BAND = scipy.signal.butter(4, [300, 3400], "bandpass", fs=RATE, output="sos")


def as_in_a_file(wave: Array) -> Array:
    return (np.round(wave * 32767 / max(1, np.abs(wave).max())) / 32768).astype(np.float32)


def _coded(wave: Array, rate: int, container: str, codec: str) -> Array:
    file = io.BytesIO()
    soundfile.write(file, np.clip(soxr.resample(wave, RATE, rate), -1, 1), rate, codec, format=container)
    file.seek(0)
    return soxr.resample(soundfile.read(file, dtype="float32")[0], rate, RATE)


def _sines(frequencies: list[int], samples: int) -> Array:
    return np.sin(2 * np.pi / RATE * np.outer(frequencies, np.arange(samples))).sum(axis=0).astype(np.float32)


@cache
def clips(folder: Path) -> list[Array]:
    return [soundfile.read(path, dtype="float32")[0] for path in sorted(folder.iterdir())]


def conditions(corpus: Path) -> dict[str, Callable[[Array, Generator], Array]]:
    def pick(folder: str, rng: Generator) -> Array:
        return clips(corpus / folder)[rng.integers(len(clips(corpus / folder)))]

    def noise(samples: int, rng: Generator) -> Array:
        clip = pick("noise", rng)
        return np.resize(np.roll(clip, rng.integers(len(clip))), samples)

    def between_pauses(wave: Array, rng: Generator) -> Array:
        padded = np.pad(wave, 10 * RATE)
        sound = noise(len(padded), rng)
        return padded + sound * np.sqrt(effects.power(wave) / effects.power(sound) / 100)

    def telephone(wave: Array, rng: Generator) -> Array:
        return _coded(scipy.signal.sosfilt(_TELEPHONE_BAND, wave).astype(np.float32), 8000, "WAV", "ULAW")

    def clipped(wave: Array, rng: Generator) -> Array:
        limit = np.quantile(np.abs(wave), 0.95)
        return np.clip(wave, -limit, limit)

    return {
        "clean": lambda wave, rng: wave,
        "quiet": lambda wave, rng: wave / 10,
        "tone": lambda wave, rng: np.concatenate([0.15 * _sines([770, 1336], 3 * RATE // 4), wave]),
        "pauses": between_pauses,
        "telephone": telephone,
        "noise": lambda wave, rng: effects.add_at_snr(wave, noise(len(wave), rng), rng.uniform(5, 15)),
        "room": lambda wave, rng: effects.reverberate(wave, pick("rirs", rng)),
        "short": lambda wave, rng: wave[max(len(wave) // 2 - RATE, 0) :][: 2 * RATE],
        "8 kHz": lambda wave, rng: _coded(wave, 8000, "WAV", "PCM_16"),
        "gsm": lambda wave, rng: _coded(wave, 8000, "WAV", "GSM610"),
        "clipped": clipped,
    }
