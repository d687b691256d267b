"""The one place that accepts, rejects or abstains: quality checks, thresholds and their margins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from pyspk.evaluation.metrics import bayes_threshold
from pyspk.features.degrading import CONDITIONS, NARROWBAND_CONDITIONS
from pyspk.features.frontend import Frontend
from pyspk.features.silero import SileroOptions
from pyspk.inference.gallery import Gallery
from pyspk.inference.quality import HIGH_BAND_HERTZ, Quality
from pyspk.inference.voice_split import split_in_two
from pyspk.inference.voices import Voice, embeddings_of
from pyspk.model.card import ModelCard
from pyspk.scoring.backend import Backend
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.system import System
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError

_ADAPT = "pyspk calibrate --unlabelled MODEL FOLDER on your own recordings"
NO_CALIBRATION = f"the model has no calibration. Run {_ADAPT}"
_NOT_CLEAR_OF_IMPOSTORS = (
    "the voices are alike, but so can different people be in audio unlike that which calibrated the model. "
    f"To adapt it, run {_ADAPT}"
)

# The share of impostors whom `identify` may name, however many people are enrolled.
IDENTIFY_FALSE_ACCEPTS = 0.02
# From this many enrolled speakers, the runners-up show how high an impostor scores, and the head count stops counting.
_LEAST_COHORT = 20
RUNNERS_UP = 63
# A threshold that is fitted to so few scores is noisy, and real tails are heavier than a normal one. So it aims lower.
_COHORT_FALSE_ACCEPTS = 0.005

_LEAST_SPEECH_SECONDS = 0.25
_MOST_OTHER_SOUND = 0.5
_MOST_TONE_SECONDS = 0.15
# In decibels below full scale. Read speech is at about -25.
_LEVELS = (-37, -12)
_LEAST_HIGH_BAND_DECIBELS = -35

# The cosine floor rises as a pair's familiarity falls through this range.
_FAMILIAR, _UNFAMILIAR = 1.0, 0.7
# Each by the number of narrowband sides. Two narrowband sides already share a channel in the calibration.
_DEVIATIONS_AT_HOME, _DEVIATIONS_AWAY = np.array([1.5, 1.5, 2.2]), np.array([3.5, 3.3, 2.5])
# On one unknown telephone line, a small model's impostors come as close as a large one's.
_LOWEST_FLOORS_AWAY = np.array([0, 0, 0.6])
# A weak model's impostors spread so widely that nothing would pass.
_HIGHEST_FLOOR = 0.8
# For calibrations that recorded no domain: the floors of a model with its own back end, and of a published one.
_FLOORS_WITH_BACKEND, _FLOORS_WITHOUT_BACKEND = np.array([0.31, 0.25, 0.6]), np.array([0.47, 0.36, 0.6])
_LEAST_NARROWBAND_POSTERIOR = 0.2

# A recording has several voices if two groups of its windows are this much less alike than the windows in a group.
_SEVERAL_VOICES_RATIO = 0.65
# A single window may differ for other reasons, such as a laugh, so it must differ more.
_ONE_WINDOW_RATIO, _ONE_WINDOW_LLR = 0.45, -3.0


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
    if calibration.impostor_llrs is None:
        return shared_prior
    impostors = NormalDist(*calibration.impostor_llrs)
    return max(shared_prior, calibration.margin, impostors.inv_cdf(1 - IDENTIFY_FALSE_ACCEPTS / enrolled))


def cohort_threshold(ranked: Array, enrolled: int) -> float:
    """What the best of `enrolled` impostors seldom reaches. `ranked` has a voice's highest scores, in falling order.

    Whoever speaks, the runners-up are impostors. A normal tail is fitted to their scores by rank, and extrapolated.
    """
    runners_up, normal = ranked[1 : RUNNERS_UP + 1], NormalDist()
    quantiles = [-normal.inv_cdf((rank - 0.5) / enrolled) for rank in range(2, len(runners_up) + 2)]
    deviation, mean = np.polyfit(quantiles, runners_up, 1)
    return float(mean - deviation * normal.inv_cdf(_COHORT_FALSE_ACCEPTS / enrolled))


def is_narrowband(quality: Quality, frontend: Frontend) -> bool:
    """To a model for 8 kHz, no audio is."""
    is_wideband_model = frontend.audio_options().rate > 2.5 * HIGH_BAND_HERTZ
    return is_wideband_model and quality.high_band < _LEAST_HIGH_BAND_DECIBELS


@dataclass(frozen=True)
class _CosineFloor:
    """The least cosine that an accepted pair must have, whatever its ratio.

    In another domain all voices share an offset, which raises impostors' scores. So the floor lies some deviations
    above the calibration's impostors, and more for recordings that are unlike the calibration's.
    """

    backend: Backend
    calibration: Calibration

    def _is_narrowband(self, voice: Voice) -> bool:
        """Without the audio, the calibration's classifier guesses. It leans to narrowband, which is stricter."""
        if voice.narrowband is not None or not self.calibration.channels:
            return bool(voice.narrowband)
        posteriors = self.calibration.channel_posteriors(voice.embedding[None])[0]
        return bool(posteriors[np.isin(sorted(CONDITIONS), NARROWBAND_CONDITIONS)].sum() > _LEAST_NARROWBAND_POSTERIOR)

    def _floors(self, narrow_sides: Array, enrolled_units: Array, tested_units: Array) -> Array:
        """(enrolled, tested), as is `narrow_sides`."""
        if (domain := self.calibration.domain) is None:
            return (_FLOORS_WITHOUT_BACKEND if self.backend.mean is None else _FLOORS_WITH_BACKEND)[narrow_sides]
        strictest = max(filter(None, domain.impostors), default=[0, 0])
        means, spreads = np.transpose([band or strictest for band in domain.impostors])
        # At home, a cohort from the user's own domain already shows what impostors reach.
        at_home = means if self.calibration.cohort else means + _DEVIATIONS_AT_HOME * spreads
        away = np.maximum(means + _DEVIATIONS_AWAY * spreads, _LOWEST_FLOORS_AWAY)
        familiarity = np.add.outer(domain.familiarity(enrolled_units), domain.familiarity(tested_units)) / 2
        share_away = np.interp(familiarity, [_UNFAMILIAR, _FAMILIAR], [1, 0])
        floors = (1 - share_away) * at_home[narrow_sides] + share_away * away[narrow_sides]
        return np.minimum(floors, _HIGHEST_FLOOR)

    def clearance(self, enrolled: Sequence[Voice], tested: Sequence[Voice]) -> Array:
        """(enrolled, tested): by how much each pair's cosine exceeds its floor."""
        units = [unit_length(self.backend.project(embeddings_of(side))) for side in (enrolled, tested)]
        narrowband = [[int(self._is_narrowband(voice)) for voice in side] for side in (enrolled, tested)]
        return units[0] @ units[1].T - self._floors(np.add.outer(*narrowband), *units)


class Decider:
    """A model's weaknesses follow from its front end, and from what its calibration was fitted on."""

    def __init__(self, card: ModelCard, backend: Backend, system: System, calibration: Calibration | None) -> None:
        self.system, self.calibration = system, calibration
        self._backend, self._frontend = backend, card.frontend
        self._keeps_other_sounds = not isinstance(card.frontend.vad, SileroOptions)
        self._depends_on_level = not card.frontend.cmn_window and not card.network.level_range

    def _is_calibrated_for_narrowband(self) -> bool:
        if self.calibration is None:  # Then no audio gets a decision, and that is the reason to give.
            return True
        domain = self.calibration.domain
        return self.calibration.channels is not None if domain is None else domain.impostors[2] is not None

    def quality_problem(self, quality: Quality) -> str | None:
        """The end of a sentence about the recording, if the model cannot judge it."""
        if quality.speech_seconds < _LEAST_SPEECH_SECONDS:
            return "seems to hold no speech"
        if self._depends_on_level and not _LEVELS[0] <= quality.level <= _LEVELS[1]:
            return (
                f"is at {quality.level:.0f} dB, and this model judges speech between {_LEVELS[0]} and {_LEVELS[1]} dB"
            )
        if is_narrowband(quality, self._frontend) and not self._is_calibrated_for_narrowband():
            return f"is of telephone bandwidth, for which this model is not calibrated. Run {_ADAPT}"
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

    def _reason_not_to_accept(self, enrolled: Sequence[Voice], tested: Voice) -> str | None:
        floor = _CosineFloor(self._backend, self.require_calibration())
        return None if floor.clearance(enrolled, [tested]).mean() >= 0 else _NOT_CLEAR_OF_IMPOSTORS

    def verify(self, enrolled: Sequence[Voice], tested: Voice, p_target: float = 0.5) -> Verification:
        threshold = _prior_threshold(p_target) + (self.calibration.margin if self.calibration else 0)
        scores, llrs = Gallery({"": enrolled}, self.system, self.calibration).compare(tested)
        score = float(scores[0])
        if llrs is None:
            return Verification(score, None, threshold, None, NO_CALIBRATION)
        llr = float(llrs[0])
        reason = self.problem(Voice.mean(enrolled)) or self.problem(tested)
        if llr >= threshold:
            reason = reason or self._reason_not_to_accept(enrolled, tested)
        return Verification(score, llr, threshold, None if reason else llr >= threshold, reason)

    def verify_all(self, enrolled: Sequence[Voice], tested: Sequence[Voice]) -> tuple[Array, Array]:
        """(enrolled, tested) twice: the ratio of each pair, and whether `verify` accepts it at even odds."""
        calibration = self.require_calibration()
        gallery = Gallery({str(row): [voice] for row, voice in enumerate(enrolled)}, self.system, calibration)
        llrs = np.array([gallery.compare(voice)[1] for voice in tested]).T
        usable = [[self.problem(voice) is None for voice in side] for side in (enrolled, tested)]
        is_clear = _CosineFloor(self._backend, calibration).clearance(enrolled, tested) >= 0
        return llrs, np.outer(usable[0], usable[1]) & (llrs >= calibration.margin) & is_clear

    def are_different_voices(self, first: Voice, second: Voice) -> bool:
        """Of two parts of one recording. They share a session, so one speaker's ratio is well above the threshold."""
        result = self.verify([first], second)
        return result.llr is not None and result.llr < result.threshold

    def has_several_voices(self, windows: Sequence[Voice]) -> bool:
        """From the voices of three or more short windows of a recording."""
        split = split_in_two(unit_length(self._backend.centre(embeddings_of(windows))))
        has_one_window = min(map(len, split.groups)) == 1
        if split.between >= (_ONE_WINDOW_RATIO if has_one_window else _SEVERAL_VOICES_RATIO) * split.within:
            return False
        first, second = (Voice.mean([windows[row] for row in rows]) for rows in split.groups)
        if not has_one_window:
            return self.are_different_voices(first, second)
        llr = self.verify([first], second).llr
        return llr is not None and llr < _ONE_WINDOW_LLR

    def rejects_enrolment(self, enrolled: Sequence[Voice], added: Voice) -> bool:
        """Whether `verify` rejects `added`. Just under its threshold, the cosine must be an impostor's too."""
        result = self.verify(enrolled, added)
        if result.llr is None or result.llr >= result.threshold:
            return False
        return result.llr < 0 or self._reason_not_to_accept(enrolled, added) is not None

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
        if llr >= threshold:
            reason = reason or self._reason_not_to_accept(gallery.speakers[nearest], voice)
        return Identification(nearest if llr >= threshold and not reason else None, candidates, threshold, reason)
