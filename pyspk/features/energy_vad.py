"""Kaldi's energy VAD."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pyspk.features.interfaces import FeatureOptions, Listener, SpeechDetector
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError


@dataclass(frozen=True)
class VadOptions(SpeechDetector):
    """Kaldi's compute-vad. It goes by energy alone, so it also works from stored features."""

    needs_audio: ClassVar[bool] = False
    default_conf: ClassVar[str | None] = "vad.conf"
    vad_energy_threshold: float = 5.0
    vad_energy_mean_scale: float = 0.5
    vad_frames_context: int = 0
    vad_proportion_threshold: float = 0.6

    def __post_init__(self) -> None:
        if self.vad_frames_context < 0 or not 0 < self.vad_proportion_threshold < 1:
            raise UserError("--vad-frames-context must be 0 or more, and --vad-proportion-threshold within (0, 1).")

    def listener(self, features: FeatureOptions) -> Listener:
        return self

    def hear(self, samples: Array) -> None:
        pass

    def decide(self, log_energy: Array) -> Array:
        frames = len(log_energy)
        mean_energy = log_energy.sum(dtype=float) / (frames or 1)
        threshold = np.float32(self.vad_energy_threshold + self.vad_energy_mean_scale * mean_energy)
        loud_before = np.concatenate([[0], np.cumsum(log_energy > threshold)])
        start = np.maximum(np.arange(frames) - self.vad_frames_context, 0)
        end = np.minimum(np.arange(frames) + self.vad_frames_context + 1, frames)
        needed = (end - start).astype(np.float32) * np.float32(self.vad_proportion_threshold)
        return loud_before[end] - loud_before[start] >= needed
