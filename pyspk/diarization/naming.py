"""The voices of a recording's speakers, and their names."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Protocol

import numpy as np

from pyspk.diarization.turns import Turn, spans_by_speaker
from pyspk.features.frontend import Frontend
from pyspk.inference.analysis import Analysis
from pyspk.inference.decision import Identification
from pyspk.util.arrays import Array

_SAMPLE_SECONDS = 30


class Names(Protocol):
    def __contains__(self, name: str, /) -> bool: ...


def voice_samples(analysis: Analysis, turns: Sequence[Turn], frontend: Frontend) -> dict[str, Array]:
    """The network's input (frames, dim) for each speaker, from their longest turns, which are the surest.

    Overlap, and frames that the model's VAD drops, are left out unless a speaker has no others.
    """
    frames = {}
    for speaker, spans in spans_by_speaker(turns).items():
        longest_first = (analysis.frames(*span) for span in sorted(spans, key=lambda span: span[0] - span[1]))
        frames[speaker] = np.concatenate([np.arange(*span.indices(len(analysis.features))) for span in longest_first])
    is_solo = np.bincount(np.concatenate(list(frames.values())), minlength=len(analysis.features)) == 1
    samples = {}
    for speaker, own in frames.items():
        kept = (own[is_solo[own]] if is_solo[own].any() else own)[: round(_SAMPLE_SECONDS * analysis.frames_per_second)]
        voiced = analysis.voiced[kept] if analysis.voiced is not None and analysis.voiced[kept].any() else None
        samples[speaker] = frontend.prepare(analysis.features[kept], voiced)
    return samples


def enrolled_names(answers: Mapping[str, Identification]) -> dict[str, str]:
    """By cluster. A name goes to one cluster only: the one that is most like it."""
    names: dict[str, str] = {}
    for cluster, answer in sorted(answers.items(), key=lambda item: -item[1].candidates[0][1]):
        if answer.speaker is not None and answer.speaker not in names.values():
            names[cluster] = answer.speaker
    return names


def anonymous_names(taken: Names) -> Iterator[str]:
    return (name for number in count(1) if (name := f"speaker{number}") not in taken)
