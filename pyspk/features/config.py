"""The `features` section of a config."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, field_serializer, field_validator

from pyspk.config.files import find_conf
from pyspk.features.frontend import KALDI_CMN_WINDOW, WHOLE_UTTERANCE
from pyspk.features.options import (
    ENERGY,
    FEATURE_KINDS,
    SPEECH_DETECTORS,
    FeatureOptions,
    SpeechDetector,
    options_from_conf,
)
from pyspk.util.layers import Layers
from pyspk.util.settings import Settings, Unread

_WHOLE_UTTERANCE_WORD = "utterance"


def _detector_name(vad: Any) -> Any:
    return ENERGY if vad is True else vad


class FeaturesConfig(Settings):
    """`kind` and `vad` name entries of registries, and the files `conf` and `vad_conf` hold their options.

    `required` refuses stored features of other settings when there is no audio, instead of adopting them.
    """

    record_keys: ClassVar[Collection[str]] = ("vad", "vad_conf", "compress", "prepared", "conf_describes_feats")

    kind: str = "mfcc"
    conf: Path | None = None
    vad: bool | str = Field(default=True, union_mode="left_to_right")
    vad_conf: Path | None = None
    cmn_window: int = Field(default=KALDI_CMN_WINDOW, ge=0, le=WHOLE_UTTERANCE)
    compress: bool = True
    prepared: bool = False
    conf_describes_feats: bool = False
    required: bool = False

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        return FEATURE_KINDS.check(kind)

    @field_validator("vad")
    @classmethod
    def _check_vad(cls, vad: bool | str) -> bool | str:
        return SPEECH_DETECTORS.check(vad) if isinstance(vad, str) else vad

    @field_validator("cmn_window", mode="before")
    @classmethod
    def _read_window(cls, window: Any) -> Any:
        return WHOLE_UTTERANCE if window == _WHOLE_UTTERANCE_WORD else window

    @field_serializer("cmn_window")
    def _write_window(self, window: int) -> int | str:
        return _WHOLE_UTTERANCE_WORD if window == WHOLE_UTTERANCE else window

    @classmethod
    def _field_values(cls, given: Layers) -> dict[str, Any]:
        """A `.conf` holds the options of one entry, so it is dropped when a later source chooses another."""
        values = super()._field_values(given)
        for name_key, conf_key in (("kind", "conf"), ("vad", "vad_conf")):
            switched_in, old_name = given.last_change(name_key, cls.model_fields[name_key].default)
            is_another = _detector_name(old_name) != _detector_name(given.get(name_key))
            if is_another and given.given_in(conf_key) < switched_in:
                values.pop(conf_key, None)
        return values

    def unread(self) -> Iterator[Unread]:
        if not self.vad:
            yield Unread(["vad_conf"], "vad is false", ["vad"])

    def conf_path(self) -> Path | None:
        """None for a kind that takes its defaults."""
        default = FEATURE_KINDS.named_by_user(self.kind).default_conf
        return self.conf or (find_conf(default) if default else None)

    def vad_conf_path(self) -> Path | None:
        """None without a detector, and for one that takes its defaults."""
        if not self.vad:
            return None
        default = SPEECH_DETECTORS.named_by_user(_detector_name(self.vad)).default_conf
        return self.vad_conf or (find_conf(default) if default else None)

    def options(self) -> FeatureOptions:
        kind, path = FEATURE_KINDS.named_by_user(self.kind), self.conf_path()
        return options_from_conf(kind, path) if path else kind()

    def vad_options(self) -> SpeechDetector | None:
        if not self.vad or self.prepared:
            return None
        detector, path = SPEECH_DETECTORS.named_by_user(_detector_name(self.vad)), self.vad_conf_path()
        return options_from_conf(detector, path) if path else detector()
