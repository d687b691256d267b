"""Feature and VAD options, with Kaldi's names and defaults."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pyspk.kaldi.conf import read_conf
from pyspk.util.errors import UserError

WINDOW_TYPES = ("povey", "hamming", "hanning", "rectangular", "sine", "blackman")


@dataclass(frozen=True)
class SpectralOptions:
    """What compute-mfcc-feats and compute-fbank-feats share."""

    kind: ClassVar[str]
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


@dataclass(frozen=True)
class MfccOptions(SpectralOptions):
    kind: ClassVar[str] = "mfcc"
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


@dataclass(frozen=True)
class FbankOptions(SpectralOptions):
    kind: ClassVar[str] = "fbank"
    use_log_fbank: bool = True
    use_power: bool = True

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy


@dataclass(frozen=True)
class VadOptions:
    vad_energy_threshold: float = 5.0
    vad_energy_mean_scale: float = 0.5
    vad_frames_context: int = 0
    vad_proportion_threshold: float = 0.6

    def __post_init__(self) -> None:
        if self.vad_frames_context < 0 or not 0 < self.vad_proportion_threshold < 1:
            raise UserError("--vad-frames-context must be 0 or more, and --vad-proportion-threshold within (0, 1).")


FeatureOptions = MfccOptions | FbankOptions
_KINDS: dict[str, type[MfccOptions] | type[FbankOptions]] = {"mfcc": MfccOptions, "fbank": FbankOptions}
VOXCELEB_VAD = VadOptions(vad_energy_threshold=5.5, vad_frames_context=2, vad_proportion_threshold=0.12)


def _from_conf(kind: Any, path: Path) -> Any:
    values = read_conf(path, kind())
    try:
        return kind(**values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def read_feature_conf(kind: str, path: Path) -> FeatureOptions:
    return _from_conf(_KINDS[kind], path)


def read_vad_conf(path: Path) -> VadOptions:
    return _from_conf(VadOptions, path)


def features_to_json(options: FeatureOptions | None) -> dict[str, Any] | None:
    return None if options is None else {"kind": options.kind, **dataclasses.asdict(options)}


def features_from_json(stored: dict[str, Any] | None) -> FeatureOptions | None:
    return None if stored is None else _KINDS[stored["kind"]](**{k: v for k, v in stored.items() if k != "kind"})


def vad_to_json(options: VadOptions | None) -> dict[str, Any] | None:
    return None if options is None else dataclasses.asdict(options)


def vad_from_json(stored: dict[str, Any] | None) -> VadOptions | None:
    return None if stored is None else VadOptions(**stored)
