"""The results of several models on one test set, from their embeddings."""

import dataclasses
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from pyspk.evaluation.breakdown import Side
from pyspk.evaluation.copies import copied_keys, describe_copies
from pyspk.evaluation.few_shot import FewShotTask
from pyspk.evaluation.figures import Evaluation, Figures, Measures
from pyspk.evaluation.metrics import eer
from pyspk.evaluation.selection import HeldOut
from pyspk.evaluation.sides import Sides
from pyspk.evaluation.test_set import TestSet, generate_trials
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Protocol:
    """What is measured. `side` says whose condition a trial has."""

    few_shot: FewShotTask
    measures: Measures
    side: Side


@dataclass(frozen=True, eq=False)
class TestedModel:
    """`systems` are the ways to score it, of which `own` names the model's. `valid` calibrates the others."""

    name: str
    path: Path
    systems: Sequence[tuple[SystemChoice, System]]
    own: str
    sides: Sides
    few_shot_vectors: Vectors
    valid: HeldOut | None


@dataclass(frozen=True)
class ScoredSystem:
    """`scores` and `llrs` are (trials,)."""

    model: TestedModel
    name: str
    system: System
    scores: Array
    llrs: Array | None
    figures: Figures


@dataclass(frozen=True)
class Results:
    """`conditions` are those of the `final` system."""

    trials: Trials
    systems: Sequence[ScoredSystem]
    final: ScoredSystem
    conditions: list[Figures]
    notes: list[str]

    @classmethod
    def of(cls, models: Sequence[TestedModel], final: str, test_set: TestSet, protocol: Protocol) -> Self:
        utt2spk = test_set.utt2spk
        test_set, notes = _without_copies(test_set, copied_keys(models[0].sides.test.vectors))
        trials = _usable_trials(test_set, [model.sides for model in models], notes)
        source = test_set.trials_file or "the trial list"
        evaluation = Evaluation.of(trials, source, utt2spk, protocol.measures)
        systems = [_score(model, *system, evaluation) for model in models for system in model.systems]
        own = {system.model.name: system for system in systems if system.name == system.model.own}
        _add_few_shot(list(own.values()), test_set, protocol.few_shot)
        conditions = _by_condition(own[final], evaluation, test_set, protocol.side)
        return cls(trials, systems, own[final], conditions, notes)


def _without_copies(test_set: TestSet, copies: set[str]) -> tuple[TestSet, list[str]]:
    """A copy in another folder would pass for another session, so generated trials are made again without copies."""
    if not copies:
        return test_set, []
    found = describe_copies(copies)
    data = test_set.data.subset([key for key in test_set.data.utterances() if key not in copies])
    if test_set.trials_file:
        return dataclasses.replace(test_set, data=data), [f"{found}, and were left out of the few-shot episodes."]
    try:
        trials = generate_trials(data, test_set.enroll)
    except UserError as error:
        raise UserError(f"{found}. Without them, {error}") from None
    return dataclasses.replace(test_set, data=data, trials=trials), [f"{found}, and were left out."]


def _usable_trials(test_set: TestSet, all_sides: Sequence[Sides], notes: list[str]) -> Trials:
    """The trials that every model can score; `notes` gets what was left out. A user's own list is never shortened."""
    trials = test_set.trials
    embedded = np.logical_and.reduce([sides.are_embedded(trials) for sides in all_sides])
    if lost := len(trials) - int(embedded.sum()):
        if test_set.trials_file:
            examples = [f"'{enroll} {test}'" for enroll, test in trials.select(np.flatnonzero(~embedded)[:4]).pairs()]
            raise UserError(
                f"{test_set.trials_file}: {lost} trials have a side that is silent or unreadable: "
                f"{first_few(examples)}. Replace that audio, or remove the trials."
            )
        trials = trials.select(embedded)
        notes.append(f"{lost} generated trials were left out, since an utterance was silent or unreadable.")
    if (repeated := all_sides[0].share_audio(trials)).any():
        found = f"{repeated.sum()} target trials test audio that is also in their enrolment"
        if test_set.trials_file:
            notes.append(f"{found}, so these error rates are too low.")
        elif repeated.sum() == trials.labels().sum():
            raise UserError(f"all {found}. Enrol other recordings than those of {test_set.data.path}.")
        else:
            trials = trials.select(~repeated)
            notes.append(f"{found}, and were left out.")
    return trials


def _score(model: TestedModel, choice: SystemChoice, system: System, evaluation: Evaluation) -> ScoredSystem:
    calibration, on_valid = choice.calibration, {}
    if valid := model.valid:
        valid_scores = valid.scores(system)
        on_valid["valid_eer"] = 100 * eer(valid_scores, valid.is_target)
        with suppress(UserError):  # fit-scoring has already warned.
            calibration = calibration or Calibration.fit(valid_scores, valid.is_target)
    scores = model.sides.scores(system, evaluation.trials)
    llrs = calibration.apply(scores, model.sides.trial_sides(evaluation.trials)) if calibration else None
    figures = {"model": model.name, "backend": choice.name, **evaluation.figures(scores, llrs), **on_valid}
    return ScoredSystem(model, choice.name, system, scores, llrs, figures)


def _add_few_shot(systems: Sequence[ScoredSystem], test_set: TestSet, task: FewShotTask) -> None:
    """All systems are tested on the same episodes."""
    embedded = set(test_set.data.utterances()).intersection(*(scored.model.few_shot_vectors.keys for scored in systems))
    try:
        episodes = task.draw(test_set.data, list(embedded), fewer_ways=True)
    except UserError as error:
        log.info("There is no few-shot accuracy. %s", error)
        return
    for scored in systems:
        figures = episodes.figures(scored.system, scored.model.few_shot_vectors)
        scored.figures["few_shot"] = figures | {"seconds": task.seconds}


def _by_condition(scored: ScoredSystem, evaluation: Evaluation, test_set: TestSet, side: Side) -> list[Figures]:
    rows = []
    for table in (*test_set.tables, test_set.durations()):
        # A table of the test utterances says nothing about separate enrolments, even where the ids are the same.
        of_test_alone = test_set.enroll is not None and not table.is_of_speakers
        try:
            conditions = table.split(evaluation.trials, evaluation.utt2spk, "test" if of_test_alone else side)
        except UserError as error:
            log.warning("%s", error)
            continue
        rows += evaluation.by_condition(table.name, conditions, scored.scores, scored.llrs)
    return rows
