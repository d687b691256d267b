"""One label for one voice across several recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pyspk.diarization.agglomerative import Tree
from pyspk.diarization.naming import Names, anonymous_names
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.voices import Voice, embeddings_of
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError

# All pairs of speakers are scored, which takes the square of their number in memory.
MAX_LINKED_RECORDINGS = 1000
_NEVER = -1e12


@dataclass(frozen=True)
class LinkSettings:
    """The least mean scores between the samples of one voice.

    cosine: the user's choice, which then counts for any model.
    llr: for a calibrated model.
    uncalibrated_cosine: for any other.
    """

    cosine: float | None = None
    llr: float = 0.0
    uncalibrated_cosine: float = 0.35

    def __post_init__(self) -> None:
        if self.cosine is not None and not -1 < self.cosine < 1:
            raise UserError(f"the threshold for linking is a cosine between -1 and 1, not {self.cosine}.")


def check_linkable(recordings: int) -> None:
    if recordings > MAX_LINKED_RECORDINGS:
        raise UserError(f"at most {MAX_LINKED_RECORDINGS:,} recordings can be linked, not {recordings:,}.")


def _margins(model: LoadedModel, voices: Sequence[Voice], settings: LinkSettings) -> Array:
    """(voices, voices): how far each pair's score is above the threshold."""
    if settings.cosine is None and model.decider.calibration:
        llrs = model.decider.verify_all(voices, voices)[0]
        return (llrs + llrs.T) / 2 - settings.llr
    directions = unit_length(model.backend.centre(embeddings_of(voices).astype(np.float32)))
    return directions @ directions.T - (settings.uncalibrated_cosine if settings.cosine is None else settings.cosine)


def linked_names(
    model: LoadedModel, recordings: Sequence[Mapping[str, Voice]], enrolled: Names, settings: LinkSettings
) -> list[dict[str, str]]:
    """The new name of each recording's speakers. Two of one recording never share one, and `enrolled` names stay."""
    check_linkable(len(recordings))
    speakers = [(number, name) for number, own in enumerate(recordings) for name in own]
    new_names: list[dict[str, str]] = [{} for _ in recordings]
    if not speakers:
        return new_names
    scores = _margins(model, [recordings[number][name] for number, name in speakers], settings)
    numbers = np.array([number for number, _ in speakers])
    known = np.unique([name if name in enrolled else "" for _, name in speakers] + [""], return_inverse=True)[1][:-1]
    are_known, are_namesakes = (known > 0) & (known[:, None] > 0), known == known[:, None]
    scores[are_known & are_namesakes] = max(scores.max(), 1)
    scores[(numbers == numbers[:, None]) | (are_known & ~are_namesakes)] = _NEVER
    tree = Tree.by_average(scores)
    groups = tree.cut(tree.count_at(0)).tolist()

    labels = {group: name for group, (_, name) in zip(groups, speakers, strict=True) if name in enrolled}
    anonymous = anonymous_names(enrolled)
    for group, (number, name) in zip(groups, speakers, strict=True):
        if group not in labels:
            labels[group] = next(anonymous)
        is_taken = labels[group] != name and labels[group] in enrolled and labels[group] in recordings[number]
        new_names[number][name] = next(anonymous) if is_taken else labels[group]
    return new_names
