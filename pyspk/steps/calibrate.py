"""The steps that refit a model's calibration. The one that it had is kept, in the model's old-N."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from pyspk.data.datadir import DataDir
from pyspk.data.held_out import speakers_of
from pyspk.evaluation.metrics import cllr
from pyspk.evaluation.selection import FEWEST_JUDGING_SPEAKERS
from pyspk.inference.calibrating import DegradedSpeech
from pyspk.inference.extractor import Extractor
from pyspk.inference.systems import assemble_system
from pyspk.jobs.outputs import Outputs
from pyspk.model.parts import check_complete, part_digests
from pyspk.scoring.calibration import Calibration, trial_sides
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)


def _system_as_it_stands(model: Path) -> System:
    """Parts that were changed on purpose are what a new calibration is for."""
    choice = SystemChoice.read(model)
    check_complete(model, choice)
    return assemble_system(choice, model)


def _store(model: Path, calibration: Calibration) -> None:
    choice = dataclasses.replace(SystemChoice.read(model), calibration=calibration, parts=part_digests(model))
    with Outputs(model, "calibrate", keep_earlier=True).writing() as folder:
        choice.write(folder)


def calibrate_on_trials(
    model: Path,
    trials: Trials,
    vectors: tuple[Vectors, Vectors],
    measures: Collection[str],
    frames: Mapping[str, int] | None,
    num_utts: Mapping[str, int] | None,
) -> float:
    """Returns the Cllr of the trials."""
    scores = _system_as_it_stands(model).score_trials(trials, *vectors, num_utts)
    sides = trial_sides(trials, *vectors, frames)
    calibration = Calibration.fit(scores, trials.labels(), set(measures), sides)
    _store(model, calibration)
    return cllr(calibration.apply(scores, sides), trials.labels())


def calibrate_on_speakers(model: Path, data: DataDir, device: str) -> None:
    """Speakers whom the model was trained on are left out: it tells them apart too easily."""
    system, extractor = _system_as_it_stands(model), Extractor(model, device)
    if "wav.scp" not in data:
        raise UserError(f"{data.path} has no audio. With features, run pyspk calibrate MODEL TRIALS ENROLL TEST.")
    seen = speakers_of(data) & set(extractor.card.speakers)
    unseen = data.subset([key for key, speaker in data["utt2spk"].items() if speaker not in seen])
    if seen:
        if len(speakers_of(unseen)) < 2:
            raise UserError(
                f"{model} was trained on the speakers of {data.path} ({first_few(sorted(seen))}). Use others."
            )
        log.info("Left out %d speakers whom the model was trained on", len(seen))
    if len(speakers_of(unseen)) < FEWEST_JUDGING_SPEAKERS:
        log.warning("With only %d speakers the calibration is rough. Twenty would do well.", len(speakers_of(unseen)))
    _store(model, DegradedSpeech.of(extractor, unseen).calibration(system))
