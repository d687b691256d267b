"""An imported model's front end: the user's word first, then what its files say. An assumption is always logged."""

import logging
from dataclasses import dataclass
from typing import Self

from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.features.options import (
    DecibelFbankOptions,
    FbankOptions,
    FeatureOptions,
    SpeechDetector,
    UnitFbankOptions,
    VadOptions,
)
from pyspk.features.silero import SileroOptions
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
WESPEAKER, SPEAKER3D, SPEECHBRAIN = "wespeaker", "3d-speaker", "speechbrain"
TITLES = {WESPEAKER: "WeSpeaker", SPEAKER3D: "3D-Speaker", SPEECHBRAIN: "SpeechBrain"}
# Those of the weights that each publisher releases.
LICENCES = {WESPEAKER: "CC-BY-4.0", SPEAKER3D: "Apache-2.0", SPEECHBRAIN: "Apache-2.0"}
USUAL_MEL_BINS = 80
# The speech detector of imported models whose publisher uses none.
DEFAULT_DETECTOR: SpeechDetector = SileroOptions()
_HOW_TO_NAME = (
    f"give pyspk import-model --frontend {'|'.join(TITLES)}, or --fbank-config (or --mfcc-config) with --cmn-window"
)


def published_frontend(publisher: str, bins: int, rate: float = 16000.0) -> Frontend:
    """That of the models which this publisher releases."""
    features: FeatureOptions
    if publisher == WESPEAKER:
        features = FbankOptions(sample_frequency=rate, num_mel_bins=bins, window_type="hamming", dither=0.0)
    elif publisher == SPEAKER3D:
        features = UnitFbankOptions(sample_frequency=rate, num_mel_bins=bins)
    else:
        features = DecibelFbankOptions(sample_frequency=rate, num_mel_bins=bins, high_freq=rate / 2)
    return Frontend(features, None, WHOLE_UTTERANCE)


@dataclass(frozen=True)
class FoundFrontend:
    """What a model's files say. `note` says what was assumed and why or, without a `frontend`, why it is unknown."""

    publisher: str | None
    frontend: Frontend | None
    note: str | None = None

    @classmethod
    def assumed(cls, publisher: str, bins: int, reason: str) -> Self:
        note = f"{TITLES[publisher]}'s usual front end at 16 kHz, since {reason}"
        return cls(publisher, published_frontend(publisher, bins), note)


@dataclass(frozen=True)
class GivenFrontend:
    """What the user says. Each of the other fields replaces its part of the `publisher`'s front end."""

    publisher: str | None = None
    features: FeatureOptions | None = None
    vad: VadOptions | None = None
    cmn_window: int | None = None

    def over(self, found: FoundFrontend, feature_dim: int | None) -> Frontend:
        """`feature_dim` is None for a graph that leaves it open."""
        base = found.frontend
        if self.publisher and (base is None or self.publisher != found.publisher):
            base = published_frontend(self.publisher, feature_dim or USUAL_MEL_BINS)
        elif base and found.note and not (self.publisher or self.features):
            log.warning("Assuming %s. If that is wrong, %s.", found.note, _HOW_TO_NAME)
        if base is None:
            if self.features is None or self.cmn_window is None:
                raise UserError(f"its front end is unknown, since {found.note}. To name it, {_HOW_TO_NAME}")
            base = Frontend(self.features, None, self.cmn_window)
        features = self.features or base.features
        if features and feature_dim and features.dim != feature_dim:
            cause = "the .conf that you gave" if self.features else "the config beside it"
            raise UserError(f"it takes {feature_dim} mel bins, not {features.dim}: {cause} is another model's")
        cmn_window = base.cmn_window if self.cmn_window is None else self.cmn_window
        return Frontend(features, self.vad or base.vad or DEFAULT_DETECTOR, cmn_window)
