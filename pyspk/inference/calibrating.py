"""Fitting a model's calibration on labelled trials."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from pyspk.inference.systems import build_system
from pyspk.jobs.outputs import Outputs
from pyspk.scoring.calibration import Calibration, Qualities
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.trials import Trials, match_ids
from pyspk.scoring.vectors import Vectors
from pyspk.util.arrays import Array


def trial_qualities(
    trials: Trials, enroll: Vectors, test: Vectors, measures: Collection[str], frames: Mapping[str, int]
) -> Qualities:
    """`frames` gives the frames of speech of each id, if duration is among the measures."""

    def of_side(measure: str, ids: Collection[str], vectors: Vectors) -> Array:
        if measure == "duration":
            return np.array([frames[key] for key in match_ids(list(ids), frames, "frame count")])
        rows = [vectors.rows[key] for key in match_ids(list(ids), vectors.rows, "embedding")]
        return np.linalg.norm(vectors.values[rows], axis=1)

    return {
        measure: (
            of_side(measure, trials.enroll_ids, enroll)[trials.enroll],
            of_side(measure, trials.test_ids, test)[trials.test],
        )
        for measure in measures
    }


def calibrate(
    model: Path,
    trials: Trials,
    enroll: Vectors,
    test: Vectors,
    qualities: Qualities,
    num_utts: Mapping[str, int] | None = None,
) -> Array:
    """Refit and store the calibration of the model's own system. Returns the trials' log-likelihood ratios."""
    choice = SystemChoice.read(model)
    scores = build_system(choice, model).score_trials(trials, enroll, test, num_utts)
    calibration = Calibration.fit(scores, trials.labels(), qualities)
    with Outputs(model, "calibrate", keep_earlier=True).writing() as folder:
        dataclasses.replace(choice, calibration=calibration).write(folder)
    return calibration.apply(scores, qualities)
