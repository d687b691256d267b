"""A model's embeddings of held-out speakers, and choosing between systems on them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from pyspk.evaluation.bootstrap import bootstrap_eers, trial_speakers
from pyspk.evaluation.metrics import eer
from pyspk.kaldi.text_tables import read_table
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials, read_trials
from pyspk.util.arrays import Array
from pyspk.util.files import content_digest, stat_digest

# An EER on a few speakers is noisy, and each further candidate is another chance of a false win.
_CONFIDENCE = 0.99
_LEAST_GAIN = 0.1
# Resampling fewer speakers than this says nothing about other speakers.
FEWEST_JUDGING_SPEAKERS = 8
# An initial model has usually seen far more conditions than the validation speakers show.
FEWEST_TO_REPLACE_PARENT = 20


def embeddings_file(model: Path, data: Path) -> Path:
    """Where the recipe's steps expect a model's embeddings of a data directory."""
    return model / f"xvectors_{data.resolve().name}" / "xvector.ark"


def embeddings_digest(model: Path, data: Path) -> list[str]:
    """Of the embeddings, their speakers and their trials."""
    return [stat_digest([embeddings_file(model, data).resolve()]), content_digest(data / "trials", data / "utt2spk")]


@dataclass(frozen=True)
class HeldOut:
    """One model's embeddings of a data directory, with its trials."""

    vectors: Vectors
    trials: Trials
    is_target: Array
    speakers: tuple[Array, Array]
    dropped: int

    @classmethod
    def read(cls, model: Path, data: Path, may_drop: bool = True) -> Self:
        """With `may_drop`, trials of utterances without an embedding are left out and counted."""
        vectors = Vectors.read(embeddings_file(model, data))
        listed = read_trials(data / "trials")
        trials = listed.among(vectors.rows) if may_drop else listed
        speakers = trial_speakers(trials, read_table(data / "utt2spk"))
        return cls(vectors, trials, trials.labels(data / "trials"), speakers, len(listed) - len(trials))

    @property
    def speaker_count(self) -> int:
        return len(np.union1d(*self.speakers))

    def scores(self, system: System) -> Array:
        return system.score_trials(self.trials, self.vectors, self.vectors)


def choose(
    score_candidates: Callable[[], Mapping[str, Array]], preferred: str, valid: HeldOut, prefers_parent: bool = False
) -> str:
    """`preferred`, unless the best other system has a tenth fewer errors and wins on nearly every resampling.

    With `prefers_parent`, that is an initial model or its scoring. Too few speakers then keep it without any scores.
    """
    if prefers_parent and valid.speaker_count < FEWEST_TO_REPLACE_PARENT:
        return preferred
    scores = score_candidates()
    errors = {name: eer(values, valid.is_target) for name, values in scores.items()}
    if preferred not in scores:
        return min(errors, key=errors.__getitem__)
    if valid.speaker_count < FEWEST_JUDGING_SPEAKERS:
        return preferred
    baseline = bootstrap_eers(scores[preferred], valid.is_target, valid.speakers)
    for name in sorted(errors, key=errors.__getitem__):
        if errors[name] >= (1 - _LEAST_GAIN) * errors[preferred] or not len(baseline):
            break
        if np.mean(bootstrap_eers(scores[name], valid.is_target, valid.speakers) < baseline) >= _CONFIDENCE:
            return name
    return preferred
