"""Fitting a calibration: on speakers put through many conditions, on unlabelled recordings, or on trials."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from pyspk.evaluation.bootstrap import trial_speakers
from pyspk.inference.degraded_speech import DegradedSpeech
from pyspk.inference.unlabelled_speech import UnlabelledSpeech
from pyspk.inference.voices import embeddings_of
from pyspk.scoring.backend import Backend
from pyspk.scoring.calibration import Calibration, TrialSide, TrialSides
from pyspk.scoring.domain import Domain
from pyspk.scoring.estimation import shrunk
from pyspk.scoring.in_domain_cohort import InDomainCohort
from pyspk.scoring.system import System
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array, number_names, unit_length
from pyspk.util.errors import UserError

FEWEST_SPEAKERS = 4
_MOST_DOMAIN_ROWS = 1000
_CHANNEL_SHRINKAGE = 3
_TAIL_QUANTILES = (0.9, 0.995)
_LEAST_SPEECH_FRAMES = 50
_WANTED_FALSE_ACCEPTS, _MOST_FALSE_ACCEPTS, _MOST_MISSES = 0.01, 0.055, 0.25
# Without labels, the threshold is a quantile of the likely impostors' normalised scores. Errors of grouping can move
# that far, so it stays within a narrow range.
_COHORT_QUANTILE, _COHORT_THRESHOLDS = 0.997, (2.7, 3.1)
# The ratio then rises as it would between two normal distributions of deviation 1.5 that cross near the threshold.
_COHORT_SLOPE = 2.7


def check_enough_speakers(speakers: int, with_targets: int) -> None:
    if speakers < FEWEST_SPEAKERS or 2 * with_targets < FEWEST_SPEAKERS:
        raise UserError(
            f"a calibration needs at least {FEWEST_SPEAKERS} speakers, {FEWEST_SPEAKERS // 2} of them with two "
            f"different recordings. There are {speakers}, and {with_targets} of those. Twenty would do well."
        )


def _margin(llrs: Array, is_target: Array, condition: Array) -> float:
    """The threshold that lets 1% of impostors pass in the worst condition, or up to 5.5% to keep misses under 25%.

    At even odds, a shift between these speakers and a user's would let many more impostors pass.
    """
    wanted, least, affordable = [0.0], [0.0], []
    for name in set(condition.tolist()) - {""}:
        impostors, targets = llrs[(condition == name) & ~is_target], llrs[(condition == name) & is_target]
        if len(impostors) and len(targets):
            wanted.append(float(np.quantile(impostors, 1 - _WANTED_FALSE_ACCEPTS)))
            least.append(float(np.quantile(impostors, 1 - _MOST_FALSE_ACCEPTS)))
            affordable.append(float(np.quantile(targets, _MOST_MISSES)))
    return max(min([max(wanted), *affordable]), *least)


def _normal_tail(llrs: Array) -> list[float]:
    """The mean and deviation of the normal distribution whose upper tail is that of `llrs`."""
    low, high = np.quantile(llrs, _TAIL_QUANTILES).tolist()
    standard_low, standard_high = map(NormalDist().inv_cdf, _TAIL_QUANTILES)
    deviation = (high - low) / (standard_high - standard_low) or 1.0
    return [low - deviation * standard_low, deviation]


def _least_frames(frames: Array) -> int:
    return min(_LEAST_SPEECH_FRAMES, int(np.median(frames)) // 3)


def _channel_classifier(speech: DegradedSpeech) -> Array:
    """(conditions, dim + 1): a linear discriminant that tells the conditions apart, with its offsets last."""
    units, condition = unit_length(speech.embeddings).astype(np.float64), number_names(speech.condition.tolist())[1]
    means = np.array([units[condition == number].mean(axis=0) for number in range(condition.max() + 1)])
    if len(units) < 2 * len(means):
        raise UserError("the recordings hold too little speech to calibrate on.")
    within = np.atleast_2d(np.cov((units - means[condition]).T, bias=True))
    centre = means.mean(axis=0)
    weights = np.linalg.solve(shrunk(within, _CHANNEL_SHRINKAGE), (means - centre).T).T
    return np.column_stack([weights, -np.vecdot(weights, means + centre) / 2])


def _domain_of(speech: DegradedSpeech, backend: Backend) -> Domain:
    both = speech[np.isin(speech.condition, ["clean", "telephone"])]
    is_clean = both.condition == "clean"
    return Domain.fit(unit_length(backend.project(both.embeddings)), both.speaker, ~is_clean, is_clean)


def fit_across_conditions(speech: DegradedSpeech, backend: Backend, system: System) -> Calibration:
    first, second = speech.pairs()
    scores = system.score(speech.embeddings, np.ones(len(speech.frames)), speech.embeddings, first, second)
    is_target = speech.speaker[first] == speech.speaker[second]
    sides = TrialSide(speech.embeddings, speech.frames, first), TrialSide(speech.embeddings, speech.frames, second)
    calibration = Calibration.fit(scores, is_target, ["channel", "duration"], sides, _channel_classifier(speech))
    llrs = calibration.apply(scores, sides)
    shared_condition = np.where(speech.condition[first] == speech.condition[second], speech.condition[first], "")
    return dataclasses.replace(
        calibration,
        domain=_domain_of(speech, backend),
        impostor_llrs=_normal_tail(llrs[~is_target]),
        least_frames=_least_frames(speech.frames),
        margin=_margin(llrs, is_target, shared_condition),
    )


def fit_unlabelled(speech: UnlabelledSpeech, backend: Backend, system: System) -> Calibration:
    """The likely speakers only say which pairs are impostors."""
    voices, speaker = speech.voices, speech.speaker
    embeddings, frames = embeddings_of(voices), np.array([voice.frames for voice in voices])
    narrowband = np.array([bool(voice.narrowband) for voice in voices])
    domain = Domain.fit(unit_length(backend.project(embeddings)), speaker, narrowband, np.ones(len(voices), bool))
    cohort, (first, second) = InDomainCohort.of(embeddings), np.triu_indices(len(voices), 1)
    prepared, is_impostor = cohort.prepare(embeddings), speaker[first] != speaker[second]
    normalised = cohort.scores(prepared[:, None], prepared)[first, second]
    threshold = float(np.clip(np.quantile(normalised[is_impostor], _COHORT_QUANTILE), *_COHORT_THRESHOLDS))
    llrs = _COHORT_SLOPE * (normalised - threshold)
    scores = system.score(embeddings, np.ones(len(voices)), embeddings, first, second)
    return Calibration(
        [-_COHORT_SLOPE * threshold, _COHORT_SLOPE],
        score_only=np.polyfit(scores, llrs, 1)[::-1].tolist(),
        cohort=cohort,
        domain=domain,
        impostor_llrs=_normal_tail(llrs[is_impostor]),
        least_frames=_least_frames(frames),
    )


@dataclass(frozen=True)
class ScoredTrials:
    """`scores` and `is_target` are (trials,). `speakers` (2, trials) numbers those of the two `sides`."""

    scores: Array
    is_target: Array
    speakers: Array
    sides: TrialSides

    @classmethod
    def of(cls, trials: Trials, scores: Array, sides: TrialSides) -> Self:
        return cls(scores, trials.labels(), np.array(trial_speakers(trials)), sides)

    def __getitem__(self, is_kept: Array) -> Self:
        enroll, test = (dataclasses.replace(side, rows=side.rows[is_kept]) for side in self.sides)
        return type(self)(self.scores[is_kept], self.is_target[is_kept], self.speakers[:, is_kept], (enroll, test))

    @property
    def speaker_count(self) -> int:
        """Of those with a target trial. Nothing says who the others are."""
        return len(np.unique(self.speakers[0, self.is_target]))

    def fit(self, measures: Collection[str]) -> Calibration:
        if self.is_target.all() or not self.is_target.any():
            raise UserError("a calibration needs both target and nontarget trials.")
        return Calibration.fit(self.scores, self.is_target, measures, self.sides)


def fit_on_trials(trials: ScoredTrials, measures: Collection[str], backend: Backend) -> Calibration:
    """Embeddings do not say what bandwidth their audio had, so they are taken to be wideband."""
    calibration, test = trials.fit(measures), trials.sides[1]
    first_trials = np.unique(test.rows, return_index=True)[1]
    sample = np.random.default_rng(0).permutation(first_trials)[:_MOST_DOMAIN_ROWS]
    units, speaker = unit_length(backend.project(test.embeddings[test.rows[sample]])), trials.speakers[1, sample]
    if len(set(speaker.tolist())) < 2:
        return calibration
    domain = Domain.fit(units, speaker, np.zeros(len(units), bool), np.ones(len(units), bool))
    return dataclasses.replace(calibration, domain=domain)
