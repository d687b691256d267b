"""Measuring a recording's level, bandwidth and other sounds. What they mean for a decision is in decision.py."""

from dataclasses import dataclass

import numpy as np

from pyspk.data.recording import INT16_SCALE
from pyspk.features.fourier import magnitudes
from pyspk.features.silero import WINDOW_SECONDS, SileroOptions
from pyspk.util.arrays import Array

HIGH_BAND_HERTZ = 4500
# A tone has nearly all its power in a few of a window's frequencies. It matters if it is not far below the speech.
_TONE_FREQUENCIES, _TONE_SHARE, _LEAST_TONE_DECIBELS = 10, 0.98, -20


@dataclass(frozen=True)
class Quality:
    """Of the speech that Silero finds, whatever the model's own VAD.

    level: in decibels below full scale.
    high_band: the pre-emphasised power above HIGH_BAND_HERTZ, in decibels below the total.
    other_sound: the share of the model's input frames that are not speech.
    """

    speech_seconds: float
    level: float = 0.0
    high_band: float = 0.0
    other_sound: float = 0.0
    tone_seconds: float = 0.0


def _decibels(ratio: float) -> float:
    return float(10 * np.log10(ratio + 1e-20))


class QualityMeter:
    """Takes one recording block by block, and keeps four powers of each of Silero's windows."""

    def __init__(self, rate: int) -> None:
        self._rate, self._window = rate, round(WINDOW_SECONDS * rate)
        self._waiting = np.zeros(0, np.float32)
        self._powers = [np.zeros((0, 4))]

    def _window_powers(self, windows: Array) -> Array:
        """(windows, 4): the plain power, and after pre-emphasis the total, the high band's and the peaks'."""
        emphasised = np.diff(windows, axis=1) * np.hanning(self._window - 1).astype(np.float32)
        spectrum = magnitudes(emphasised, self._window) ** 2
        is_high = np.fft.rfftfreq(self._window, 1 / self._rate) > HIGH_BAND_HERTZ
        peaks = np.partition(spectrum, -_TONE_FREQUENCIES, axis=1)[:, -_TONE_FREQUENCIES:]
        parts = (spectrum, spectrum[:, is_high], peaks)
        return np.column_stack([windows.var(axis=1), *(part.sum(axis=1) for part in parts)])

    def hear(self, samples: Array) -> None:
        samples = np.concatenate([self._waiting, samples])
        complete = len(samples) // self._window * self._window
        self._powers.append(self._window_powers(samples[:complete].reshape(-1, self._window)))
        self._waiting = samples[complete:]

    def finish(self, speech_probabilities: Array, input_starts: Array) -> Quality:
        """`input_starts` has the first sample of each frame that the model takes."""
        powers = np.concatenate(self._powers)
        is_speech = np.zeros(len(powers), bool)
        for start, end in np.rint(SileroOptions().regions(speech_probabilities) / WINDOW_SECONDS).astype(int):
            is_speech[start:end] = True
        if not is_speech.any() or not len(input_starts):
            return Quality(speech_seconds=0)
        speech_power, speech_total, speech_high, _ = powers[is_speech].mean(axis=0)
        power, total, _, peaks = powers[~is_speech].T
        is_tone = (power > speech_power * 10 ** (_LEAST_TONE_DECIBELS / 10)) & (peaks > _TONE_SHARE * total)
        return Quality(
            speech_seconds=float(is_speech.sum()) * WINDOW_SECONDS,
            level=_decibels(speech_power / INT16_SCALE**2),
            high_band=_decibels(speech_high / speech_total),
            other_sound=1 - float(is_speech.take(input_starts // self._window, mode="clip").mean()),
            tone_seconds=float(is_tone.sum()) * WINDOW_SECONDS,
        )
