"""Names for the speakers of a recording."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count

import numpy as np

from pyspk.diarization.hearing import Speech
from pyspk.diarization.turns import Turn
from pyspk.features.frontend import Frontend
from pyspk.inference.speaker_model import Identification
from pyspk.util.arrays import Array

_SAMPLE_SECONDS = 30


def voice_sample(speech: Speech, turns: Sequence[Turn], frontend: Frontend) -> Array:
    """The network's input (frames, dim) for one speaker, from their longest turns, which are the surest."""
    spans = (speech.frames(start, end) for start, end, _ in sorted(turns, key=lambda turn: turn.start - turn.end))
    frames = np.concatenate([np.arange(*span.indices(len(speech.features))) for span in spans])
    frames = frames[: round(_SAMPLE_SECONDS * speech.frames_per_second)]
    return frontend.prepare(speech.features[frames], None if speech.voiced is None else speech.voiced[frames])


def enrolled_names(answers: Mapping[str, Identification]) -> dict[str, str]:
    """By cluster. A name goes to one cluster only: the one that is most like it."""
    names: dict[str, str] = {}
    for cluster, answer in sorted(answers.items(), key=lambda item: -item[1].candidates[0][1]):
        if answer.speaker is not None and answer.speaker not in names.values():
            names[cluster] = answer.speaker
    return names


def with_names(turns: Sequence[Turn], known: Mapping[str, str], taken: Collection[str] = ()) -> list[Turn]:
    """The other clusters become speaker1, speaker2 and so on as they first speak, passing over `taken` names."""
    anonymous = (name for number in count(1) if (name := f"speaker{number}") not in taken)
    clusters = dict.fromkeys(turn.speaker for turn in turns)
    names = {cluster: known.get(cluster) or next(anonymous) for cluster in clusters}
    return [turn._replace(speaker=names[turn.speaker]) for turn in turns]
