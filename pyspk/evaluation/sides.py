"""A model's embeddings of the two sides of a test set's trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from pyspk.evaluation.copies import first_copies
from pyspk.kaldi.text_tables import read_counts
from pyspk.scoring.calibration import TrialSide, trial_side
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array


@dataclass(frozen=True)
class Embedded:
    """`frames` has each id's frames of speech, and `members` the utterances behind each id that is a speaker."""

    vectors: Vectors
    frames: Mapping[str, int]
    members: Mapping[str, list[str]]

    @classmethod
    def read(cls, directory: Path, spk2utt: Mapping[str, list[str]] | None = None) -> Self:
        """From what extraction wrote. With `spk2utt`, each speaker's mean is there beside the utterances."""
        vectors, frames = Vectors.read(directory / "xvector.ark"), read_counts(directory / "utt2num_frames")
        if spk2utt is None:
            return cls(vectors, frames, {})
        means = Vectors.read(directory / "spk_xvector.ark")
        members = {speaker: [key for key in spk2utt[speaker] if key in frames] for speaker in means.keys}
        totals = {speaker: sum(frames[key] for key in keys) for speaker, keys in members.items()}
        return cls(Vectors.collect([*vectors, *means]), frames | totals, members)

    def utterances_of(self, key: str) -> list[str]:
        return self.members.get(key, [key])


@dataclass(frozen=True)
class Sides:
    """Without separate enrolment data, `enroll` is `test`."""

    enroll: Embedded
    test: Embedded

    def are_embedded(self, trials: Trials) -> Array:
        """Booleans (trials,)."""
        has_enrolment = np.array([key in self.enroll.frames for key in trials.enroll_ids])
        has_test = np.array([key in self.test.frames for key in trials.test_ids])
        return has_enrolment[trials.enroll] & has_test[trials.test]

    def share_audio(self, trials: Trials) -> Array:
        """Booleans (trials,): the target trials whose test audio is also enrolled, under whatever name."""
        enroll, test = self.enroll.vectors, self.test.vectors
        first = first_copies(test.values if enroll is test else np.concatenate([enroll.values, test.values]))
        enrolled = [{first[enroll.rows[key]] for key in self.enroll.utterances_of(name)} for name in trials.enroll_ids]
        tested = first[-len(test.keys) :][[test.rows[key] for key in trials.test_ids]]
        shared, targets = np.zeros(len(trials), bool), np.flatnonzero(trials.labels())
        shared[targets] = [tested[trials.test[row]] in enrolled[trials.enroll[row]] for row in targets]
        return shared

    def scores(self, system: System, trials: Trials) -> Array:
        counts = {key: len(self.enroll.utterances_of(key)) for key in trials.enroll_ids}
        return system.score_trials(trials, self.enroll.vectors, self.test.vectors, counts)

    def trial_sides(self, trials: Trials) -> tuple[TrialSide, TrialSide]:
        return (
            trial_side(trials.enroll_ids, trials.enroll, self.enroll.vectors, self.enroll.frames),
            trial_side(trials.test_ids, trials.test, self.test.vectors, self.test.frames),
        )
