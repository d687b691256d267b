"""A transcript's segments and words, and who said them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from pyspk.diarization.turns import Turn, speakers_at


@dataclass(frozen=True)
class Word:
    start: float
    end: float
    text: str
    speaker: str | None = None


@dataclass(frozen=True)
class Segment:
    """A sentence or a subtitle's cue. `words` is empty if they have no times. Without speech there is no `speaker`."""

    start: float
    end: float
    text: str
    words: tuple[Word, ...] = ()
    speaker: str | None = None


def _texts_of_runs(segment: Segment, runs: Sequence[Sequence[Word]]) -> list[str]:
    """Cut from the segment's own text where possible, which keeps its punctuation and its spacing."""
    cuts, position = [], 0
    for run in runs:
        for word in run:
            if (found := segment.text.find(word.text, position)) < 0:
                return [" ".join(word.text for word in run) for run in runs]
            if word is run[0]:  # An opening quotation mark goes with its word.
                cuts.append(segment.text.rfind(" ", position, found) + 1 or found)
            position = found + len(word.text)
    return [segment.text[start:end].strip() for start, end in zip([0, *cuts[1:]], [*cuts[1:], None], strict=True)]


def _split_by_speaker(segment: Segment) -> Iterator[Segment]:
    runs = [tuple(run) for _, run in groupby(segment.words, lambda word: word.speaker)]
    for run, text in zip(runs, _texts_of_runs(segment, runs), strict=True):
        start = segment.start if run is runs[0] else run[0].start
        end = segment.end if run is runs[-1] else run[-1].end
        yield Segment(start, max(start, end), text, run, run[0].speaker)


def with_speakers(segments: Sequence[Segment], turns: Sequence[Turn]) -> list[Segment]:
    """Each word gets its speaker, and a segment is split where that changes. One without words stays complete."""
    times = [(item.start, item.end) for segment in segments for item in segment.words or [segment]]
    speakers, labelled = iter(speakers_at(np.reshape(times, (-1, 2)), turns)), list[Segment]()
    for segment in segments:
        if words := tuple(replace(word, speaker=next(speakers)) for word in segment.words):
            labelled += _split_by_speaker(replace(segment, words=words))
        else:
            labelled.append(replace(segment, speaker=next(speakers)))
    return labelled
