"""The steps that refit a model's calibration. The one that it had is kept, in the model's old-N.

Each returns its report for the user.
"""

import dataclasses
import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from pyspk.data.datadir import DataDir
from pyspk.data.entries import data_digest
from pyspk.data.held_out import speakers_of, without_named
from pyspk.evaluation.metrics import cllr
from pyspk.inference import calibrating
from pyspk.inference.calibrating import ScoredTrials
from pyspk.inference.decision import Decider
from pyspk.inference.degraded_speech import DegradedSpeech
from pyspk.inference.expected_rates import LabelledVoices, left_out_rates, speaker_folds
from pyspk.inference.extractor import Extractor
from pyspk.inference.systems import assemble_system
from pyspk.inference.unlabelled_speech import UnlabelledSpeech
from pyspk.jobs.outputs import Outputs
from pyspk.jobs.records import Step
from pyspk.model.card import ModelCard
from pyspk.model.parts import changed_parts, check_complete, part_digests
from pyspk.scoring.backend import Backend
from pyspk.scoring.calibration import Calibration, trial_sides
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)
_STEP = "calibrate"
# Fewer speakers than this replace a calibration only if it does worse on them than a fit that left them out.
_SPEAKERS_TO_REPLACE = 20
# Of the share of misses plus that of false accepts. A few speakers have few impostor pairs, so these are noisy.
_CLEAR_GAIN = 0.1
_FEWEST_UNLABELLED_VOICES = 10
_FORCE = f"To replace it, give {_SPEAKERS_TO_REPLACE} speakers, or add --force."


class _Model:
    """As it stands: parts that were changed on purpose are what a new calibration is for."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.card, self.choice = directory, ModelCard.read(directory), SystemChoice.read(directory)
        check_complete(directory, self.choice)
        self.backend = Backend.read(directory)
        self.system = assemble_system(self.choice, directory, backend=self.backend)

    def calibration_to_beat(self, speakers: int, force: bool) -> Calibration | None:
        if force or speakers >= _SPEAKERS_TO_REPLACE or changed_parts(self.directory, self.choice):
            return None
        return self.choice.calibration

    def decider(self, calibration: Calibration | None) -> Decider | None:
        return Decider(self.card, self.backend, self.system, calibration) if calibration else None

    def write(self, calibration: Calibration, folder: Path) -> None:
        dataclasses.replace(self.choice, calibration=calibration, parts=part_digests(self.directory)).write(folder)

    def store(self, calibration: Calibration) -> None:
        with Outputs(self.directory, _STEP, keep_earlier=True).writing() as folder:
            self.write(calibration, folder)


def _if_possible(fit: Callable[[], Calibration]) -> Calibration | None:
    """For a part of the speakers, who may be too few."""
    try:
        return fit()
    except UserError:
        return None


def _left_out_llrs(trials: ScoredTrials, measures: Collection[str]) -> Array:
    """(trials,), each from a fit without its speakers. NaN where there is no such fit."""
    llrs = np.full(len(trials.scores), np.nan)
    for is_left_out in speaker_folds(trials.speakers.ravel()):
        left_out_sides = is_left_out.reshape(trials.speakers.shape).sum(axis=0)
        fitted, tested = trials[left_out_sides == 0], trials[left_out_sides == 2]
        if len(tested.scores) and (calibration := _if_possible(partial(fitted.fit, measures))):
            llrs[left_out_sides == 2] = calibration.apply(tested.scores, tested.sides)
    return llrs


def calibrate_on_trials(
    directory: Path,
    trials: Trials,
    vectors: tuple[Vectors, Vectors],
    measures: Collection[str],
    frames: Mapping[str, int] | None,
    num_utts: Mapping[str, int] | None,
    force: bool = False,
) -> str:
    model = _Model(directory)
    scores = model.system.score_trials(trials, *vectors, num_utts)
    scored = ScoredTrials.of(trials, scores, trial_sides(trials, *vectors, frames))
    calibrating.check_enough_speakers(scored.speaker_count, scored.speaker_count)
    calibration = calibrating.fit_on_trials(scored, set(measures), model.backend)
    if earlier := model.calibration_to_beat(scored.speaker_count, force):
        llrs = _left_out_llrs(scored, set(measures))
        tested = scored[np.isfinite(llrs)]
        if len(set(tested.is_target.tolist())) < 2:
            return f"Kept the calibration of {directory}: so few speakers cannot show a better one. {_FORCE}"
        new = cllr(llrs[np.isfinite(llrs)], tested.is_target)
        old = cllr(earlier.apply(tested.scores, None if earlier.score_only else tested.sides), tested.is_target)
        if new > old:
            return f"Kept the calibration of {directory}: its Cllr is {old:.3f}, and a new one's {new:.3f}. {_FORCE}"
    model.store(calibration)
    fitted = cllr(calibration.apply(scored.scores, scored.sides), scored.is_target)
    return f"Stored the calibration in {directory}. On the trials that fitted it, Cllr is {fitted:.3f}."


def _unseen_speakers(model: _Model, data: DataDir) -> DataDir:
    """The model tells its training speakers apart too easily."""
    unseen = without_named(data, model.card.speakers)
    if seen := speakers_of(data) - speakers_of(unseen):
        if len(speakers_of(unseen)) < calibrating.FEWEST_SPEAKERS:
            raise UserError(
                f"{model.directory} was trained on the speakers of {data.path} ({first_few(sorted(seen))}). Use others."
            )
        log.info("Left out %d speakers whom the model was trained on", len(seen))
    return unseen


def _check_has_audio(data: DataDir) -> None:
    if "wav.scp" not in data:
        raise UserError(f"{data.path} has no audio. With features, run pyspk calibrate MODEL TRIALS ENROLL TEST.")


def calibrate_on_speakers(directory: Path, data: DataDir, device: str, force: bool = False) -> str:
    model = _Model(directory)
    _check_has_audio(data)
    speech = DegradedSpeech.of(Extractor(directory, device), _unseen_speakers(model, data))
    calibrating.check_enough_speakers(*speech.speaker_counts())
    calibration = calibrating.fit_across_conditions(speech, model.backend, model.system)

    def refitted(is_left_out: Array) -> Decider | None:
        fit = partial(calibrating.fit_across_conditions, speech[~is_left_out], model.backend, model.system)
        return model.decider(_if_possible(fit))

    labelled = LabelledVoices(speech.voices(), speech.speaker, speech.trial_sessions(), speech.condition)
    expected, speakers = left_out_rates(labelled, refitted), speech.speaker_counts()[0]
    if earlier := model.calibration_to_beat(speakers, force):
        found = left_out_rates(labelled, lambda _: model.decider(earlier))
        if expected.errors > found.errors - _CLEAR_GAIN:
            return (
                f"Kept the calibration of {directory}. Of these {speakers} speakers it accepts {found}; "
                f"a new one would accept {expected}. {_FORCE}"
            )
    model.store(calibration)
    return (
        f"Stored the calibration in {directory}, from {speakers} speakers.\n"
        f"On speakers left out of the fit, in {len(set(speech.condition))} conditions, it accepts {expected}."
    )


def calibrate_unlabelled(directory: Path, data: DataDir, device: str) -> str:
    model = _Model(directory)
    _check_has_audio(data)
    inputs = {"data": data_digest(data), "model": part_digests(directory)}
    step = Step(directory, _STEP, keep_earlier=True, inputs=inputs)

    def write(folder: Path) -> str:
        speech = UnlabelledSpeech.of(Extractor(directory, device), data)
        if (count := len(set(speech.speaker.tolist()))) < _FEWEST_UNLABELLED_VOICES:
            raise UserError(
                f"{data.path} seems to hold {count} different voices, and adapting needs {_FEWEST_UNLABELLED_VOICES}. "
                "Add recordings of more people; thirty or more would do well."
            )
        model.write(calibrating.fit_unlabelled(speech, model.backend, model.system), folder)
        everyone = np.arange(len(speech.speaker))
        expected = left_out_rates(
            LabelledVoices(speech.voices, speech.speaker, everyone, np.zeros_like(everyone)),
            lambda rows: model.decider(calibrating.fit_unlabelled(speech[~rows], model.backend, model.system)),
        )
        return (
            f"Stored the calibration in {directory}, from {len(everyone)} recordings of about {count} voices.\n"
            f"On voices left out of the fit, it accepts {expected}. The model grouped these voices itself, "
            "so the share of targets is optimistic."
        )

    if not step.skips(f"The calibration of {directory}"):
        step.run(write)
    return step.result()
