"""The Silero speech detector."""

from dataclasses import dataclass

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from pyspk.features.interfaces import FeatureOptions, Listener, SpeechDetector
from pyspk.features.silero_network import STATE_SIZE, silero_network
from pyspk.util.arrays import Array, true_runs
from pyspk.util.errors import UserError

RATE = 16_000
# The network gives a probability for each window, and also sees some samples before it.
WINDOW, CONTEXT = 512, 64
WINDOW_SECONDS = WINDOW / RATE
# Audio is brought to one level a minute at a time, so that neither its level nor its length matters.
_BLOCK_SAMPLES = 1875 * WINDOW
TARGET_LEVEL = 0.1
LOUD_QUANTILE = 0.99
# A quiet minute gets at most this many times the gain of the loudest before it.
_MAX_EXTRA_GAIN = 10
# The level of the loud speech, which `dynamic_range` counts from.
SPEECH_QUANTILE = 0.9
DECIBELS_PER_NEPER = 10 / np.log(10)


class SpeechProbabilities:
    """Takes a recording block by block, at any scale, and gives the probability of speech in each 32 ms."""

    def __init__(self, rate: int) -> None:
        self._resampler = None if rate == RATE else soxr.ResampleStream(rate, RATE, 1)
        self._waiting = np.zeros(CONTEXT, np.float32)
        self._state = np.zeros((2, STATE_SIZE), np.float32)
        self._loudest = 1e-9
        self._probabilities = [np.zeros(0, np.float32)]

    def hear(self, samples: Array, last: bool = False) -> None:
        samples = np.asarray(samples, np.float32)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last=last)
        self._waiting = np.concatenate([self._waiting, samples])
        while len(self._waiting) >= CONTEXT + _BLOCK_SAMPLES:
            self._run(self._waiting[: CONTEXT + _BLOCK_SAMPLES])
            self._waiting = self._waiting[_BLOCK_SAMPLES:]

    def finish(self) -> Array:
        """(windows,)"""
        self.hear(np.zeros(0, np.float32), last=True)
        if remaining := len(self._waiting) - CONTEXT:
            self._run(np.pad(self._waiting, (0, -remaining % WINDOW)))
        return np.concatenate(self._probabilities)

    def _run(self, samples: Array) -> None:
        windows = sliding_window_view(samples, CONTEXT + WINDOW)[::WINDOW]
        level = float(np.quantile(windows[:, CONTEXT:].std(axis=1), LOUD_QUANTILE))
        self._loudest = max(self._loudest, level)
        gain = np.float32(TARGET_LEVEL / max(level, self._loudest / _MAX_EXTRA_GAIN))
        self._probabilities.append(silero_network()((windows - samples.mean()) * gain, self._state))


@dataclass(frozen=True)
class SileroOptions(SpeechDetector):
    """Speech is a run of windows above `off_threshold` that reaches `on_threshold`. Times are in seconds.

    Frames more than `dynamic_range` decibels below the loud speech are left out even there.
    """

    on_threshold: float = 0.5
    off_threshold: float = 0.35
    min_speech: float = 0.12
    padding: float = 0.03
    dynamic_range: float = 50.0

    def __post_init__(self) -> None:
        if not 0 < self.off_threshold <= self.on_threshold < 1:
            raise UserError("--off-threshold and --on-threshold must be in that order, between 0 and 1.")
        if min(self.min_speech, self.padding) < 0 or self.dynamic_range <= 0:
            raise UserError("--min-speech and --padding cannot be negative, and --dynamic-range must be above 0.")

    def regions(self, probabilities: Array) -> Array:
        """(regions, 2): the start and end of each run of speech. With their padding, neighbours may overlap."""
        runs = [
            (start, end)
            for start, end in true_runs(probabilities > self.off_threshold)
            if (end - start) * WINDOW_SECONDS >= self.min_speech and probabilities[start:end].max() > self.on_threshold
        ]
        seconds = np.reshape(runs, (-1, 2)) * WINDOW_SECONDS
        return np.maximum(seconds + np.array([-self.padding, self.padding]), 0)

    def voiced_frames(self, probabilities: Array, log_energy: Array, features: FeatureOptions) -> Array:
        """A boolean for each frame of `features`, whose log energies (frames,) these are."""
        voiced, frames_per_second = np.zeros(len(log_energy), bool), features.rate / features.shift_samples
        for start, end in np.rint(self.regions(probabilities) * frames_per_second).astype(int):
            voiced[start:end] = True
        if not voiced.any():
            return voiced
        loud = np.quantile(log_energy[voiced], SPEECH_QUANTILE)
        return voiced & (log_energy > loud - self.dynamic_range / DECIBELS_PER_NEPER)

    def listener(self, features: FeatureOptions) -> Listener:
        return _FrameListener(self, features)


class _FrameListener(SpeechProbabilities):
    def __init__(self, options: SileroOptions, features: FeatureOptions) -> None:
        super().__init__(features.rate)
        self._options, self._features = options, features

    def decide(self, log_energy: Array) -> Array:
        return self._options.voiced_frames(self.finish(), log_energy, self._features)
