"""Recordings that a model cannot judge. It would score them all the same, and call strangers one speaker."""

from collections.abc import Iterable, Iterator

import numpy as np

from pyspk.data.recording import INT16_SCALE
from pyspk.features.fourier import magnitudes
from pyspk.features.silero import WINDOW_SECONDS, SileroOptions, SpeechProbabilities
from pyspk.inference.voices import Voice
from pyspk.model.card import ModelCard
from pyspk.scoring.calibration import Calibration
from pyspk.util.arrays import Array

_LEAST_SPEECH_SECONDS = 0.25
# Of the frames that energy VAD has kept.
_MOST_OTHER_SOUND = 0.5
# The level of speech in decibels below full scale. Read speech is at about -25.
_LEVELS = (-37, -12)
_HIGH_BAND_HERTZ = 4500
_LEAST_HIGH_BAND_DECIBELS = -35
_FULL_SCALE_POWER = INT16_SCALE**2
# A tone has nearly all its power in a few of a window's frequencies. It matters if it is not far below the speech.
_TONE_FREQUENCIES, _TONE_SHARE = 10, 0.98
_MOST_TONE_SECONDS, _LEAST_TONE_DECIBELS = 0.15, -20


def _decibels(ratio: float) -> float:
    return float(10 * np.log10(ratio + 1e-20))


def _tone_seconds(powers: Array, speech_power: float) -> float:
    """`powers` (windows, 4) is as `Inspection` measures them."""
    power, slope_power, _, peak_power = powers.T
    is_loud = power > speech_power * 10 ** (_LEAST_TONE_DECIBELS / 10)
    return float((is_loud & (peak_power > _TONE_SHARE * slope_power)).sum()) * WINDOW_SECONDS


class Inspector:
    """Knows a model's weaknesses, from its front end and from what its calibration was fitted on."""

    def __init__(self, card: ModelCard, calibration: Calibration | None) -> None:
        self.frontend = frontend = card.frontend
        self._least_frames = calibration.least_frames if calibration else 0
        self.takes_any_sound = not isinstance(frontend.vad, SileroOptions)
        self.hears_level = not frontend.cmn_window and not card.network.level_range
        self.knows_one_bandwidth = calibration is not None and not calibration.spans_conditions
        self._has_weakness = self.takes_any_sound or self.hears_level or self.knows_one_bandwidth

    def begin(self) -> "Inspection | None":
        return Inspection(self) if self._has_weakness else None

    def doubt(self, voice: Voice) -> str | None:
        if voice.doubt is None and voice.frames < self._least_frames:
            return f"a recording has only {voice.frames} frames of speech, and a decision needs {self._least_frames}"
        return voice.doubt


class Inspection:
    """Listens to one recording on its way to the front end."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._options = options = inspector.frontend.audio_options()
        self._speech = SpeechProbabilities(options.rate)
        self._window = round(WINDOW_SECONDS * options.rate)
        self._waiting = np.zeros(0, np.float32)
        self._powers = [np.zeros((0, 4))]

    def _measure(self, windows: Array) -> Array:
        """(windows, 4): the power of each, and that of its slope in all, in the high band, and in its peaks."""
        slope = np.diff(windows, axis=1) * np.hanning(self._window - 1).astype(np.float32)
        spectrum = magnitudes(slope, self._window) ** 2
        is_high = np.fft.rfftfreq(self._window, 1 / self._options.rate) > _HIGH_BAND_HERTZ
        peaks = np.partition(spectrum, -_TONE_FREQUENCIES, axis=1)[:, -_TONE_FREQUENCIES:]
        parts = (spectrum, spectrum[:, is_high], peaks)
        return np.column_stack([windows.var(axis=1), *(part.sum(axis=1) for part in parts)])

    def hearing(self, blocks: Iterable[Array]) -> Iterator[Array]:
        for block in blocks:
            self._speech.hear(block)
            samples = np.concatenate([self._waiting, block])
            whole = len(samples) // self._window * self._window
            self._powers.append(self._measure(samples[:whole].reshape(-1, self._window)))
            self._waiting = samples[whole:]
            yield block

    def doubt(self, frames: int, voiced: Array | None) -> str | None:
        """The end of a sentence about the recording. `voiced` marks the `frames` frames that the model takes."""
        inspector, powers = self._inspector, np.concatenate(self._powers)
        is_speech = np.zeros(len(powers), bool)
        for start, end in np.rint(SileroOptions().regions(self._speech.finish()) / WINDOW_SECONDS).astype(int):
            is_speech[start:end] = True
        if is_speech.sum() * WINDOW_SECONDS < _LEAST_SPEECH_SECONDS:
            return "seems to hold no speech"
        power, slope_power, high_power, _ = powers[is_speech].mean(axis=0)
        level = _decibels(power / _FULL_SCALE_POWER)
        if inspector.hears_level and not _LEVELS[0] <= level <= _LEVELS[1]:
            return f"is at {level:.0f} dB, and this model judges speech between {_LEVELS[0]} and {_LEVELS[1]} dB"
        is_narrow = _decibels(high_power / slope_power) < _LEAST_HIGH_BAND_DECIBELS
        if inspector.knows_one_bandwidth and is_narrow and self._options.rate > 2.5 * _HIGH_BAND_HERTZ:
            return "is of telephone bandwidth, for which this model is not calibrated"
        if inspector.takes_any_sound and not inspector.frontend.cmn_window:
            taken = np.arange(frames) if voiced is None else np.flatnonzero(voiced)
            windows = np.minimum(taken * self._options.shift_samples // self._window, len(is_speech) - 1)
            if 1 - is_speech[windows].mean() > _MOST_OTHER_SOUND:
                return "is mostly other sound than speech, which this model would take for the voice"
            if _tone_seconds(powers[~is_speech], power) > _MOST_TONE_SECONDS:
                return "holds a tone, which this model would take for part of the voice"
        return None
