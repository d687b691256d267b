"""The conditions that a calibration is fitted across. Each turns clean speech into what people really record."""

import io
from collections.abc import Callable

import numpy as np
import scipy.fft
import soundfile
import soxr
from numpy.random import Generator

from pyspk.features import effects, sounds
from pyspk.util.arrays import Array

Condition = Callable[[Array, int, Generator], Array]
_MU = 255
_TELEPHONE_RATE = 8000
_ROOM_RT60S = (0.4, 0.8, 1.4)


def _clean(wave: Array, rate: int, rng: Generator) -> Array:
    return wave


def _band_limited(wave: Array, rate: int, low: float, high: float) -> Array:
    size = scipy.fft.next_fast_len(len(wave), real=True)
    hertz = scipy.fft.rfftfreq(size, 1 / rate) + 1
    gain = ((1 + (low / hertz) ** 8) * (1 + (hertz / high) ** 16)) ** -0.5 * (hertz < 1.15 * high)
    return scipy.fft.irfft(scipy.fft.rfft(wave, size) * gain.astype(np.float32), size)[: len(wave)]


def _companded(wave: Array, levels: int) -> Array:
    """Quantised by the mu law, as telephone codecs do."""
    peak = np.abs(wave).max() + 1e-9
    codes = np.round(levels * np.log1p(_MU * np.abs(wave) / peak) / np.log1p(_MU))
    return (np.sign(wave) * peak * np.expm1(codes / levels * np.log1p(_MU)) / _MU).astype(np.float32)


def _mobile(wave: Array, rate: int, rng: Generator) -> Array:
    """Opus at its lowest bit rate, which blurs a voice as a mobile phone's codec does."""
    file, peak = io.BytesIO(), np.abs(wave).max() + 1e-9
    narrow = soxr.resample(0.5 * wave / peak, rate, _TELEPHONE_RATE)
    soundfile.write(file, narrow, _TELEPHONE_RATE, "OPUS", format="OGG", compression_level=1)
    file.seek(0)
    return 2 * peak * soxr.resample(soundfile.read(file, dtype="float32")[0], _TELEPHONE_RATE, rate)


def _telephone(wave: Array, rate: int, rng: Generator) -> Array:
    low, high = rng.uniform(150, 400), rng.uniform(3200, 3500)
    coded = _companded(_band_limited(wave, rate, low, high), levels=2 ** int(rng.integers(4, 8)))
    return _band_limited(coded, rate, 0, 3500)


def _narrow(wave: Array, rate: int, rng: Generator) -> Array:
    return _band_limited(wave, rate, rng.uniform(0, 100), rng.uniform(3400, 5500))


def _noisy(wave: Array, rate: int, rng: Generator) -> Array:
    return effects.add_at_snr(wave, sounds.everyday_noise(len(wave), rate, rng), rng.uniform(3, 15))


def _in_a_room(wave: Array, rate: int, rng: Generator) -> Array:
    """One of a few rooms, since the impostors who are hardest to tell apart are those who share one."""
    number = int(rng.integers(len(_ROOM_RT60S)))
    response = sounds.room_response(_ROOM_RT60S[number], rate, np.random.default_rng(number))
    return effects.reverberate(wave, response)


CONDITIONS: dict[str, Condition] = {
    "clean": _clean,
    "telephone": _telephone,
    "mobile": _mobile,
    "narrow": _narrow,
    "noise": _noisy,
    "room": _in_a_room,
}
NARROWBAND_CONDITIONS = ("telephone", "mobile", "narrow")
