"""The kinds of features and the speech detectors by name, and how their options are read and stored."""

import dataclasses
from pathlib import Path
from typing import Any

from pyspk.features.decibels import DecibelFbankOptions
from pyspk.features.energy_vad import VadOptions
from pyspk.features.interfaces import FeatureOptions, SpeechDetector
from pyspk.features.interfaces import Listener as Listener
from pyspk.features.pretrained import SampleOptions, WhisperFbankOptions
from pyspk.features.silero import SileroOptions
from pyspk.features.spectral import FbankOptions, MfccOptions, UnitFbankOptions
from pyspk.features.spectral import SpectralOptions as SpectralOptions
from pyspk.kaldi.conf import read_conf
from pyspk.util.errors import UserError
from pyspk.util.registry import Registry

_KALDI_SHIFT_SECONDS = 0.01
ENERGY = "energy"
VOXCELEB_VAD = VadOptions(vad_energy_threshold=5.5, vad_frames_context=2, vad_proportion_threshold=0.12)

FEATURE_KINDS = Registry("kind of features", FeatureOptions)
FEATURE_KINDS.entries |= {
    kind.kind: kind
    for kind in (MfccOptions, FbankOptions, UnitFbankOptions, DecibelFbankOptions, WhisperFbankOptions, SampleOptions)
}
SPEECH_DETECTORS = Registry("speech detector", SpeechDetector)
SPEECH_DETECTORS.entries |= {ENERGY: VadOptions, "silero": SileroOptions}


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
