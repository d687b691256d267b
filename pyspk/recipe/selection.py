"""Choosing between systems on the validation speakers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyspk.kaldi.text_tables import read_table
from pyspk.recipe.experiment import Experiment
from pyspk.scoring.bootstrap import bootstrap_eers, trial_speakers
from pyspk.scoring.metrics import eer
from pyspk.scoring.trials import Trials, read_trials
from pyspk.scoring.vectors import Vectors
from pyspk.util.arrays import Array

# A few speakers are a noisy judge, and several systems get a chance to be lucky.
_CONFIDENCE = 0.99
_LEAST_GAIN = 0.1


@dataclass(frozen=True)
class HeldOut:
    """One model's embeddings of the validation or the test part, with that part's trials."""

    vectors: Vectors
    trials: Trials
    is_target: Array
    speakers: tuple[Array, Array]
    dropped: int

    @classmethod
    def read(cls, experiment: Experiment, model: str, part: str, may_drop: bool = True) -> Self:
        """With `may_drop`, trials of utterances without an embedding are left out and counted."""
        vectors = Vectors.read(experiment.xvectors(model, part) / "xvector.ark")
        listed = read_trials(path := experiment.data_dir(part) / "trials", "last")
        trials = listed.among(vectors.rows) if may_drop else listed
        speakers = trial_speakers(trials, read_table(experiment.data_dir(part) / "utt2spk"))
        return cls(vectors, trials, trials.labels(path), speakers, len(listed) - len(trials))


def choose(scores: Mapping[str, Array], preferred: str, valid: HeldOut) -> str:
    """`preferred`, unless the best other system has a tenth fewer errors and wins on nearly every resampling."""
    errors = {name: eer(values, valid.is_target) for name, values in scores.items()}
    if preferred not in scores:
        return min(errors, key=errors.__getitem__)
    baseline = bootstrap_eers(scores[preferred], valid.is_target, valid.speakers)
    for name in sorted(errors, key=errors.__getitem__):
        if errors[name] >= (1 - _LEAST_GAIN) * errors[preferred] or not len(baseline):
            break
        if np.mean(bootstrap_eers(scores[name], valid.is_target, valid.speakers) < baseline) >= _CONFIDENCE:
            return name
    return preferred
