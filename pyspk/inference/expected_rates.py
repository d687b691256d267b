"""How a calibration will decide on new speakers, measured by leaving some of its own out of the fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pyspk.inference.decision import Decider
from pyspk.inference.voices import Voice
from pyspk.util.arrays import Array

_MOST_FOLDS = 4


@dataclass(frozen=True)
class Rates:
    """The shares of impostor and of target trials that are accepted. None where there is no such trial."""

    impostors: float | None
    targets: float | None

    @property
    def errors(self) -> float:
        return (self.impostors or 0) + 1 - (self.targets or 0)

    def __str__(self) -> str:
        shares = {"impostors": self.impostors, "targets": self.targets}
        return " and ".join(f"{share:.1%} of {name}" for name, share in shares.items() if share is not None)


@dataclass(frozen=True)
class LabelledVoices:
    """`speaker` and `session` are (n,). Two voices are a trial if they share a `condition` (n,), but no session."""

    voices: Sequence[Voice]
    speaker: Array
    session: Array
    condition: Array


def speaker_folds(speaker: Array) -> Iterator[Array]:
    """Booleans (n,) for the rows that each fold leaves out: those of at least two speakers."""
    names, numbers = np.unique(speaker, return_inverse=True)
    count = min(_MOST_FOLDS, len(names) // 2)
    return (numbers % count == fold for fold in range(count))


def left_out_rates(speech: LabelledVoices, decider_without: Callable[[Array], Decider | None]) -> Rates:
    """`decider_without` gets the booleans (n,) of a fold. It gives None if the rest are too few for a fit."""
    impostors, targets = [], []
    for is_left_out in speaker_folds(speech.speaker):
        if (decider := decider_without(is_left_out)) is None:
            continue
        for condition in np.unique(speech.condition[is_left_out]):
            rows = np.flatnonzero(is_left_out & (speech.condition == condition))
            voices = [speech.voices[row] for row in rows.tolist()]
            accepted = decider.verify_all(voices, voices)[1]
            is_target = speech.speaker[rows, None] == speech.speaker[rows]
            impostors += accepted[~is_target].tolist()
            targets += accepted[is_target & (speech.session[rows, None] != speech.session[rows])].tolist()
    return Rates(*(float(np.mean(decisions)) if decisions else None for decisions in (impostors, targets)))
