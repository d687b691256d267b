"""The one place that accepts, rejects or abstains: quality checks, thresholds and their margins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from pyspk.evaluation.metrics import bayes_threshold
from pyspk.features.silero import SileroOptions
from pyspk.inference.gallery import Gallery
from pyspk.inference.quality import HIGH_BAND_HERTZ, Quality
from pyspk.inference.voices import Voice
from pyspk.model.card import ModelCard
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.system import System
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

NO_CALIBRATION = "the model has no calibration. Run pyspk calibrate MODEL FOLDER on recordings of some speakers"
# The share of impostors whom `identify` may name, however many people are enrolled.
IDENTIFY_FALSE_ACCEPTS = 0.02
# From this many enrolled speakers, the runners-up show how high an impostor scores, and the head count stops counting.
_LEAST_COHORT = 20
RUNNERS_UP = 63
# A threshold that is fitted to so few scores is noisy, and real tails are heavier than a normal one. So it aims lower.
_COHORT_FALSE_ACCEPTS = 0.005
# An enrolment is refused as another person's only if that is twenty times as likely.
_OTHER_VOICE_LLR = -3.0
_LEAST_SPEECH_SECONDS = 0.25
_MOST_OTHER_SOUND = 0.5
_MOST_TONE_SECONDS = 0.15
# In decibels below full scale. Read speech is at about -25.
_LEVELS = (-37, -12)
_LEAST_HIGH_BAND_DECIBELS = -35


@dataclass(frozen=True)
class Verification:
    """`llr` is the natural-log likelihood ratio. If there is no decision, `same_speaker` is None and `reason` why."""

    score: float
    llr: float | None
    threshold: float
    same_speaker: bool | None
    reason: str | None = None


@dataclass(frozen=True)
class Identification:
    """`candidates` holds (name, llr), best first.

    `speaker` is None for an unknown voice, and for audio that the model cannot judge: then `reason` says why.
    """

    speaker: str | None
    candidates: list[tuple[str, float]]
    threshold: float
    reason: str | None = None


def _prior_threshold(p_target: float) -> float:
    if not 0 < p_target < 1:
        raise UserError(f"p_target is a probability between 0 and 1, not {p_target}.")
    return bayes_threshold(p_target)


def identification_margin(calibration: Calibration, enrolled: int) -> float:
    """What to add to the threshold when a voice is compared with so many speakers."""
    shared_prior = math.log(enrolled)
    if calibration.stranger_llrs is None:
        return shared_prior
    impostors = NormalDist(*calibration.stranger_llrs)
    return max(shared_prior, calibration.caution, impostors.inv_cdf(1 - IDENTIFY_FALSE_ACCEPTS / enrolled))


def cohort_threshold(ranked: Array, enrolled: int) -> float:
    """What the best of `enrolled` impostors seldom reaches. `ranked` has a voice's highest scores, in falling order.

    Whoever speaks, the runners-up are impostors. A normal tail is fitted to their scores by rank, and extrapolated.
    """
    runners_up, normal = ranked[1 : RUNNERS_UP + 1], NormalDist()
    quantiles = [-normal.inv_cdf((rank - 0.5) / enrolled) for rank in range(2, len(runners_up) + 2)]
    deviation, mean = np.polyfit(quantiles, runners_up, 1)
    return float(mean - deviation * normal.inv_cdf(_COHORT_FALSE_ACCEPTS / enrolled))


class Decider:
    """A model's weaknesses follow from its front end, and from what its calibration was fitted on."""

    def __init__(self, card: ModelCard, system: System, calibration: Calibration | None) -> None:
        self.system, self.calibration = system, calibration
        self._frontend = frontend = card.frontend
        self._keeps_other_sounds = not isinstance(frontend.vad, SileroOptions)
        self._depends_on_level = not frontend.cmn_window and not card.network.level_range
        self._knows_one_bandwidth = calibration is not None and not calibration.spans_conditions

    @property
    def needs_quality(self) -> bool:
        return self._keeps_other_sounds or self._depends_on_level or self._knows_one_bandwidth

    def quality_problem(self, quality: Quality) -> str | None:
        """The end of a sentence about the recording, if the model cannot judge it."""
        if quality.speech_seconds < _LEAST_SPEECH_SECONDS:
            return "seems to hold no speech"
        if self._depends_on_level and not _LEVELS[0] <= quality.level <= _LEVELS[1]:
            return (
                f"is at {quality.level:.0f} dB, and this model judges speech between {_LEVELS[0]} and {_LEVELS[1]} dB"
            )
        is_wideband_model = self._frontend.audio_options().rate > 2.5 * HIGH_BAND_HERTZ
        if self._knows_one_bandwidth and is_wideband_model and quality.high_band < _LEAST_HIGH_BAND_DECIBELS:
            return "is of telephone bandwidth, for which this model is not calibrated"
        if self._keeps_other_sounds and not self._frontend.cmn_window:
            if quality.other_sound > _MOST_OTHER_SOUND:
                return "is mostly other sound than speech, which this model would take for the voice"
            if quality.tone_seconds > _MOST_TONE_SECONDS:
                return "holds a tone, which this model would take for part of the voice"
        return None

    def problem(self, voice: Voice) -> str | None:
        """Why no decision can be made about this voice."""
        least_frames = self.calibration.least_frames if self.calibration else 0
        if voice.problem is None and voice.frames < least_frames:
            return f"a recording has only {voice.frames} frames of speech, and a decision needs {least_frames}"
        return voice.problem

    def require_calibration(self) -> Calibration:
        if self.calibration is None:
            raise UserError(f"unknown voices cannot be told from enrolled ones, since {NO_CALIBRATION}.")
        return self.calibration

    def verify(self, enrolled: Sequence[Voice], tested: Voice, p_target: float = 0.5) -> Verification:
        threshold = _prior_threshold(p_target) + (self.calibration.caution if self.calibration else 0)
        scores, llrs = Gallery({"": enrolled}, self.system, self.calibration).compare(tested)
        score = float(scores[0])
        if llrs is None:
            return Verification(score, None, threshold, None, NO_CALIBRATION)
        llr = float(llrs[0])
        reason = self.problem(Voice.mean(enrolled)) or self.problem(tested)
        return Verification(score, llr, threshold, None if reason else llr >= threshold, reason)

    def is_another_voice(self, enrolled: Sequence[Voice], tested: Voice) -> bool:
        """Whether `tested` must not be added to a speaker's `enrolled` recordings."""
        llr = self.verify(enrolled, tested).llr
        return llr is not None and llr < _OTHER_VOICE_LLR

    def identify(
        self, gallery: Gallery, voice: Voice, p_target: float = 0.5, enrolled: int | None = None
    ) -> Identification:
        """`gallery` may hold only the nearest of all the `enrolled` speakers."""
        calibration, llrs = self.require_calibration(), gallery.compare(voice)[1]
        assert llrs is not None
        order, enrolled = np.argsort(-llrs, kind="stable"), enrolled or len(llrs)
        least = identification_margin(calibration, min(enrolled, _LEAST_COHORT))
        if enrolled >= _LEAST_COHORT:
            least = max(least, cohort_threshold(llrs[order], enrolled))
        threshold = _prior_threshold(p_target) + least
        candidates = list(zip(gallery.names[order].tolist(), llrs[order].tolist(), strict=True))
        nearest, llr = candidates[0]
        reason = self.problem(voice)
        return Identification(nearest if llr >= threshold and not reason else None, candidates, threshold, reason)
