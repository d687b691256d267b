"""The part of a `Diarizer` that finds the speech."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from pyspk.data.audio import AudioError
from pyspk.data.utterances import MAX_OVERSHOOT_SECONDS
from pyspk.diarization.turns import (
    MAX_PAUSE_SECONDS,
    TIME_PRECISION,
    Turn,
    join_spans,
    turns_from_windows,
    turns_of_detected_speech,
)
from pyspk.features.silero import SileroOptions
from pyspk.inference.analysis import Analysis
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

Spans = Sequence[tuple[float, float]]


class Segmenter(Protocol):
    needs_speech_probabilities: ClassVar[bool]

    def segments(self, analysis: Analysis) -> Array:
        """(n, 2): the start and end of each stretch of speech, in time order."""

    def turns(self, analysis: Analysis, windows: Array, speakers: Sequence[str]) -> list[Turn]:
        """From the times (n, 2) of the windows, and their speakers."""


@dataclass(frozen=True)
class SileroSegmenter:
    """A speaker's pause of up to `max_pause` seconds is part of their turn.

    `off_threshold` is lower than for verification, where losing some of the speech costs nothing.
    """

    needs_speech_probabilities: ClassVar[bool] = True
    max_pause: float = MAX_PAUSE_SECONDS
    off_threshold: float = 0.15

    def __post_init__(self) -> None:
        if not 0 <= self.max_pause < np.inf:
            raise UserError(f"the longest pause is a number of seconds from 0 up, not {self.max_pause}.")

    def segments(self, analysis: Analysis) -> Array:
        assert analysis.speech_probabilities is not None
        regions = SileroOptions(off_threshold=self.off_threshold).regions(analysis.speech_probabilities)
        return np.minimum(join_spans(regions.tolist()), analysis.seconds)

    def turns(self, analysis: Analysis, windows: Array, speakers: Sequence[str]) -> list[Turn]:
        return turns_of_detected_speech(windows, speakers, analysis.seconds, self.max_pause)


@dataclass(frozen=True)
class GivenSegments:
    """An end of infinity is that of the recording."""

    needs_speech_probabilities: ClassVar[bool] = False
    spans: Spans

    @classmethod
    def checked(cls, segments: Spans) -> Self:
        try:
            spans = [(float(start), float(end)) for start, end in segments]
        except (TypeError, ValueError):
            raise UserError("segments must be pairs of a start and an end, in seconds.") from None
        for start, end in spans:
            if not 0 <= start < end:
                raise UserError(f"the segment ({start}, {end}) must start at 0 or later, and end after its start.")
        return cls(spans)

    def segments(self, analysis: Analysis) -> Array:
        seconds = analysis.seconds
        for start, end in self.spans:
            if start >= seconds or seconds + MAX_OVERSHOOT_SECONDS < end < np.inf:
                raise AudioError(f"the segment {start}-{end} s lies outside its recording of {seconds:.2f} s")
        return np.minimum(join_spans(self.spans, max_gap=-2 * TIME_PRECISION), seconds)

    def turns(self, analysis: Analysis, windows: Array, speakers: Sequence[str]) -> list[Turn]:
        return turns_from_windows(windows, speakers)
