"""The inputs of pretrained front ends: Whisper's fbanks, and the plain samples that wav2vec 2.0 and WavLM take."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pyspk.features import matrices
from pyspk.features.interfaces import FeatureFunction, FeatureOptions
from pyspk.features.spectral import FbankOptions
from pyspk.util.arrays import Array

# Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
_KNEE_HERTZ, _KNEE_MELS, _LOG_HERTZ_PER_MEL = 1000, 15, np.log(6.4) / 27


@dataclass(frozen=True)
class WhisperFbankOptions(FbankOptions):
    """Log energies in Whisper's mel banks. The network scales them, so they can be augmented like any fbanks."""

    kind: ClassVar[str] = "fbank-whisper"
    default_conf: ClassVar[str | None] = None
    dither: float = 0.0
    preemphasis_coefficient: float = 0.0
    remove_dc_offset: bool = False
    window_type: str = "hanning"
    round_to_power_of_two: bool = False
    snip_edges: bool = False
    num_mel_bins: int = 80
    low_freq: float = 0.0

    def window(self) -> Array:
        """Periodic, where Kaldi's is symmetric."""
        return matrices.window(self.window_type, self.window_samples + 1, self.blackman_coeff)[:-1]

    def mel_banks(self) -> Array:
        """Triangles of unit area, evenly spaced on Slaney's scale."""
        ends = np.array([self.low_freq, self.top_freq]) / _KNEE_HERTZ
        low, high = _KNEE_MELS * np.minimum(ends, 1) + np.log(np.maximum(ends, 1)) / _LOG_HERTZ_PER_MEL
        mels = np.linspace(low, high, self.num_mel_bins + 2)
        above_knee = np.exp((mels - _KNEE_MELS) * _LOG_HERTZ_PER_MEL)
        corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above_knee)
        left, centre, right = corners[:-2], corners[1:-1], corners[2:]
        hertz = np.fft.rfftfreq(self.fft_size, 1 / self.sample_frequency)[:, None]
        triangles = np.minimum((hertz - left) / (centre - left), (right - hertz) / (right - centre))
        return (np.maximum(triangles, 0) * 2 / (right - left)).astype(np.float32)


@dataclass(frozen=True)
class SampleOptions(FeatureOptions):
    """The waveform in frames of 10 ms that do not overlap, so that VAD and chunks count as for any features."""

    kind: ClassVar[str] = "samples"
    is_waveform: ClassVar[bool] = True

    @property
    def dim(self) -> int:
        return self.shift_samples

    @property
    def window_samples(self) -> int:
        return self.shift_samples

    def extractor(self) -> FeatureFunction:
        def extract(blocks: Iterable[Array]) -> tuple[Array, Array]:
            samples = np.concatenate([np.zeros(0), *blocks], dtype=np.float32)
            frames = samples[: len(samples) - len(samples) % self.dim].reshape(-1, self.dim)
            return frames, np.log(np.maximum(np.vecdot(frames, frames), matrices.LOG_FLOOR))

        return extract
