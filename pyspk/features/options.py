"""The kinds of features and the speech detectors, each with its options. Kaldi's have Kaldi's names and defaults."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from pyspk.data.recording import INT16_SCALE, MAX_RATE
from pyspk.kaldi.conf import read_conf
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.registry import Registry

_KALDI_SHIFT_SECONDS = 0.01
WINDOW_TYPES = ("povey", "hamming", "hanning", "rectangular", "sine", "blackman")
# From consecutive blocks of samples on the int16 scale: features (frames, dim), and each frame's log energy.
FeatureFunction = Callable[[Iterable[Array]], tuple[Array, Array]]


@dataclass(frozen=True)
class FeatureOptions:
    """A kind of features. The fields of a subclass are its options, which a `.conf` sets and a model stores."""

    kind: ClassVar[str] = "features"
    default_conf: ClassVar[str | None] = None

    @property
    def dim(self) -> int:
        raise NotImplementedError

    @property
    def rate(self) -> int:
        return 16000

    @property
    def window_samples(self) -> int:
        return 400

    @property
    def shift_samples(self) -> int:
        return 160

    @property
    def starts_with_energy(self) -> bool:
        """Whether energy VAD can go by the first column of stored features."""
        return False

    def extractor(self) -> FeatureFunction:
        raise NotImplementedError


FEATURE_KINDS = Registry("kind of features", FeatureOptions)


@dataclass(frozen=True)
class SpectralOptions(FeatureOptions):
    """What compute-mfcc-feats and compute-fbank-feats share."""

    sample_frequency: float = 16000.0
    frame_length: float = 25.0
    frame_shift: float = 10.0
    dither: float = 1.0
    preemphasis_coefficient: float = 0.97
    remove_dc_offset: bool = True
    window_type: str = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    snip_edges: bool = True
    num_mel_bins: int = 23
    low_freq: float = 20.0
    high_freq: float = 0.0
    use_energy: bool = False
    energy_floor: float = 0.0
    raw_energy: bool = True
    htk_compat: bool = False
    # Accepted for Kaldi's sake: pyspk always resamples.
    allow_downsample: bool = dataclasses.field(default=False, compare=False)
    allow_upsample: bool = dataclasses.field(default=False, compare=False)

    def __post_init__(self) -> None:
        if self.window_type not in WINDOW_TYPES:
            raise UserError(f"--window-type is '{self.window_type}'; choose from {', '.join(WINDOW_TYPES)}.")
        if self.sample_frequency > MAX_RATE:
            raise UserError(f"--sample-frequency is at most {MAX_RATE}.")
        if self.shift_samples < 1 or not 2 <= self.window_samples <= 1 << 16:
            raise UserError("--frame-length and --frame-shift are in milliseconds, and --sample-frequency in Hz.")
        if not 0 <= self.low_freq < self.top_freq <= self.sample_frequency / 2:
            raise UserError(
                f"--low-freq={self.low_freq:g} and --high-freq={self.high_freq:g} must be in order, "
                f"between 0 and half of --sample-frequency={self.sample_frequency:g}."
            )
        if not 3 <= self.num_mel_bins <= self.fft_size // 2:
            raise UserError(f"--num-mel-bins must be between 3 and {self.fft_size // 2}.")

    @property
    def rate(self) -> int:
        return round(self.sample_frequency)

    @property
    def window_samples(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_length)

    @property
    def shift_samples(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_shift)

    @property
    def fft_size(self) -> int:
        return 1 << (self.window_samples - 1).bit_length() if self.round_to_power_of_two else self.window_samples

    @property
    def top_freq(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    @property
    def spectrum_scale(self) -> float:
        """What the spectrum of samples on the int16 scale is multiplied by."""
        return 1.0

    def extractor(self) -> FeatureFunction:
        from pyspk.features.spectral import FeatureExtractor  # SciPy is slow to import, and many commands need none.

        return FeatureExtractor(self)


@FEATURE_KINDS.register("mfcc")
@dataclass(frozen=True)
class MfccOptions(SpectralOptions):
    kind: ClassVar[str] = "mfcc"
    default_conf: ClassVar[str | None] = "mfcc.conf"
    use_energy: bool = True
    num_ceps: int = 13
    cepstral_lifter: float = 22.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.num_ceps <= self.num_mel_bins:
            raise UserError(f"--num-ceps={self.num_ceps} must be between 1 and --num-mel-bins={self.num_mel_bins}.")

    @property
    def dim(self) -> int:
        return self.num_ceps

    @property
    def starts_with_energy(self) -> bool:
        return not self.htk_compat


@FEATURE_KINDS.register("fbank")
@dataclass(frozen=True)
class FbankOptions(SpectralOptions):
    kind: ClassVar[str] = "fbank"
    default_conf: ClassVar[str | None] = "fbank.conf"
    use_log_fbank: bool = True
    use_power: bool = True

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy

    @property
    def starts_with_energy(self) -> bool:
        return self.use_energy and not self.htk_compat


@FEATURE_KINDS.register("fbank-unit")
@dataclass(frozen=True)
class UnitFbankOptions(FbankOptions):
    """Kaldi's fbanks of samples between -1 and 1, whose quietest bins reach the floor of the logarithm."""

    kind: ClassVar[str] = "fbank-unit"
    default_conf: ClassVar[str | None] = None
    dither: float = 0.0
    num_mel_bins: int = 80

    @property
    def spectrum_scale(self) -> float:
        return INT16_SCALE ** (-2.0 if self.use_power else -1.0)


@FEATURE_KINDS.register("fbank-speechbrain")
@dataclass(frozen=True)
class DecibelFbankOptions(FeatureOptions):
    """SpeechBrain's fbanks: decibels, from centred frames of samples between -1 and 1."""

    kind: ClassVar[str] = "fbank-speechbrain"
    sample_frequency: float = 16000.0
    frame_length: float = 25.0
    frame_shift: float = 10.0
    fft_size: int = 400
    num_mel_bins: int = 80
    low_freq: float = 0.0
    high_freq: float = 8000.0

    def __post_init__(self) -> None:
        if not 1 <= self.shift_samples <= self.tapered_samples <= self.fft_size <= 1 << 16:
            raise UserError("--frame-shift and --frame-length must be in order, and fit --fft-size, of up to 65536.")
        if not 0 <= self.low_freq < self.high_freq <= self.sample_frequency / 2:
            raise UserError("--low-freq and --high-freq must be in order, between 0 and half of --sample-frequency.")
        if not 3 <= self.num_mel_bins <= min(self.fft_size // 2, 1024):
            raise UserError(f"--num-mel-bins must be between 3 and {min(self.fft_size // 2, 1024)}.")

    @property
    def dim(self) -> int:
        return self.num_mel_bins

    @property
    def rate(self) -> int:
        return round(self.sample_frequency)

    @property
    def window_samples(self) -> int:
        return self.fft_size

    @property
    def tapered_samples(self) -> int:
        """The Hamming window's length. Zeros on both sides bring it to `fft_size`."""
        return round(self.sample_frequency / 1000 * self.frame_length)

    @property
    def shift_samples(self) -> int:
        return round(self.sample_frequency / 1000 * self.frame_shift)

    def extractor(self) -> FeatureFunction:
        from pyspk.features.decibels import DecibelExtractor

        return DecibelExtractor(self)


class Listener(Protocol):
    """Hears one utterance, block by block, and then says which frames are speech."""

    def hear(self, samples: Array) -> None:
        """The next samples, on the int16 scale and at the features' rate."""

    def decide(self, log_energy: Array) -> Array:
        """A boolean for each frame of the features, whose log energies (frames,) these are."""


@dataclass(frozen=True)
class SpeechDetector:
    """The fields of a subclass are its options, which a `.conf` sets and a model stores."""

    needs_audio: ClassVar[bool] = True
    default_conf: ClassVar[str | None] = None

    def listener(self, features: FeatureOptions) -> Listener:
        raise NotImplementedError


SPEECH_DETECTORS = Registry("speech detector", SpeechDetector)
ENERGY = "energy"


@SPEECH_DETECTORS.register(ENERGY)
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


VOXCELEB_VAD = VadOptions(vad_energy_threshold=5.5, vad_frames_context=2, vad_proportion_threshold=0.12)


def shift_seconds(options: FeatureOptions | None) -> float:
    """From one frame to the next. Features of unknown settings are taken to have Kaldi's usual shift."""
    return options.shift_samples / options.rate if options else _KALDI_SHIFT_SECONDS


def options_from_conf(kind: Any, path: Path) -> Any:
    """`kind` is a class of features or a speech detector."""
    values = read_conf(path, kind())
    try:
        return kind(**values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def read_feature_conf(kind: str, path: Path) -> FeatureOptions:
    return options_from_conf(FEATURE_KINDS.named_by_user(kind), path)


def read_vad_conf(path: Path) -> VadOptions:
    return options_from_conf(VadOptions, path)


def _without_kind(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in stored.items() if key != "kind"}


def features_to_json(options: FeatureOptions | None) -> dict[str, Any] | None:
    return None if options is None else {"kind": FEATURE_KINDS.name_of(options), **dataclasses.asdict(options)}


def features_from_json(stored: dict[str, Any] | None) -> FeatureOptions | None:
    return None if stored is None else FEATURE_KINDS.named_by_file(stored["kind"])(**_without_kind(stored))


def vad_to_json(detector: SpeechDetector | None) -> dict[str, Any] | None:
    """Energy VAD goes without a kind: the identities of stored models and egs are digests of this."""
    if detector is None:
        return None
    kind = SPEECH_DETECTORS.name_of(detector)
    return ({} if kind == ENERGY else {"kind": kind}) | dataclasses.asdict(detector)


def vad_from_json(stored: dict[str, Any] | None) -> SpeechDetector | None:
    if stored is None:
        return None
    return SPEECH_DETECTORS.named_by_file(stored.get("kind", ENERGY))(**_without_kind(stored))
