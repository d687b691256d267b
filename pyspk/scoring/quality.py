"""Quality measures of both sides of each trial, as columns of a score file and as inputs of a fusion."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from pyspk.features.options import shift_seconds
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials, match_ids, read_score_column
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

MEASURES = ("duration", "magnitude", "cohort-mean")
_LOGARITHMIC = ("duration", "magnitude")


def _titles(measure: str) -> list[str]:
    return [f"{side}_{measure.replace('-', '_')}" for side in ("enroll", "test")]


def quality_columns(
    measures: Collection[str],
    system: System,
    trials: Trials,
    vectors: tuple[Vectors, Vectors],
    frames: Mapping[str, int],
    num_utts: Mapping[str, int] | None,
) -> dict[str, Array]:
    """(trials,) for each side of each measure, by its column title. `frames` is needed for the duration alone."""
    ids = trials.enroll_ids, trials.test_ids
    keys = [match_ids(names, side.rows, "embedding") for names, side in zip(ids, vectors, strict=True)]
    enroll, test = (side.values[[side.rows[key] for key in own]] for own, side in zip(keys, vectors, strict=True))

    def of_ids(measure: str) -> list[Array]:
        if measure == "duration":
            counts = ([frames[key] for key in match_ids(own, frames, "count in utt2num_frames")] for own in keys)
            return [np.array(own) * shift_seconds(None) for own in counts]
        if measure == "magnitude":  # Multi-crop embeddings get the mean of their crops'.
            return [np.linalg.norm(side, axis=-1).reshape(len(side), -1).mean(axis=1) for side in (enroll, test)]
        utterances = np.array([num_utts[key] if num_utts else 1 for key in keys[0]], np.float64)
        sides = system.enrolments(enroll, utterances), system.tests(test, np.ones(1))
        if not (means := [side.moments[:, 0] for side in sides if side.moments is not None]):
            raise UserError("the cohort mean needs a cohort: add --norm snorm or --norm asnorm.")
        return means

    return {
        title: values[rows]
        for measure in measures
        for title, values, rows in zip(_titles(measure), of_ids(measure), (trials.enroll, trials.test), strict=True)
    }


def fusion_inputs(sides: list[Array]) -> Array:
    """(trials, 2): the lower and the higher of the two sides' values, so that swapping the sides changes nothing."""
    return np.sort(np.column_stack(sides), axis=1)


def read_measure(measure: str, scores: Path, trials: Trials) -> Array | None:
    """The `fusion_inputs` of a measure, or None if the score file lacks its columns."""
    sides = [side for title in _titles(measure) if (side := read_score_column(scores, trials, title)) is not None]
    if len(sides) < 2:
        return None
    inputs = fusion_inputs(sides)
    if measure in _LOGARITHMIC and inputs.min() <= 0:
        raise UserError(f"{scores} has a {measure} of {inputs.min():g}, but each must be above 0.")
    return np.log(inputs) if measure in _LOGARITHMIC else inputs
