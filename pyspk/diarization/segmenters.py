"""The part of a `Diarizer` that finds the speech, and cuts it into windows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pyspk.diarization.turns import (
    TIME_PRECISION,
    Turn,
    join_spans,
    joined_turns,
    lie_within,
    turns_from_windows,
    turns_within,
)
from pyspk.diarization.windows import WINDOW_SECONDS, Stretch, spread_windows
from pyspk.features.silero import SileroOptions
from pyspk.inference.analysis import Analysis
from pyspk.inference.local_speakers import LocalSpeakers, SegmentationNetwork
from pyspk.util.arrays import Array, true_runs
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)

Spans = Sequence[tuple[float, float]]


class Segmenter(Protocol):
    @property
    def needs_speech_probabilities(self) -> bool: ...

    @property
    def network(self) -> SegmentationNetwork | None: ...

    def stretches(self, analysis: Analysis) -> list[Stretch]: ...

    def turns(self, analysis: Analysis, windows: Array, speakers: Sequence[str]) -> list[Turn]:
        """From the times (n, 2) of the windows, and their speakers."""


def _check_pause(seconds: float) -> None:
    if not 0 <= seconds < np.inf:
        raise UserError(f"the longest pause is a number of seconds from 0 up, not {seconds}.")


def _sliding_windows(segments: Array) -> list[Stretch]:
    """Nothing is known of the speakers, so the windows overlap, to place a change of speaker more exactly."""
    windows = [spread_windows(start, end) for start, end in segments]
    return [Stretch(segment[None], own, own - segment[0]) for segment, own in zip(segments, windows, strict=True)]


@dataclass(frozen=True)
class SileroSegmenter:
    """Finds speech, but neither overlap nor changes of speaker.

    max_pause: a speaker's pause of up to so many seconds is part of their turn.
    off_threshold: lower than for verification, where losing some of the speech costs nothing.
    padding: in seconds. Silero cuts off the soft beginnings and ends of words.
    """

    max_pause: float = 0.3
    off_threshold: float = 0.15
    padding: float = 0.1
    needs_speech_probabilities = True
    network = None

    def __post_init__(self) -> None:
        _check_pause(self.max_pause)

    def stretches(self, analysis: Analysis) -> list[Stretch]:
        assert analysis.speech_probabilities is not None
        regions = SileroOptions(off_threshold=self.off_threshold).regions(analysis.speech_probabilities)
        return _sliding_windows(np.minimum(join_spans(regions.tolist()), analysis.seconds))

    def turns(self, analysis: Analysis, windows: Array, speakers: Sequence[str]) -> list[Turn]:
        padded = np.clip(windows + np.array([-self.padding, self.padding]), 0, analysis.seconds)
        return turns_from_windows(padded, speakers, self.max_pause)


@dataclass(frozen=True)
class NetworkSegmenter:
    """Finds speech, overlap and most changes of speaker.

    max_pause: a speaker's pause of up to so many seconds is part of their turn.
    speech_threshold, overlap_threshold: the probabilities from which one speaker, or two, are taken to talk.
    bridged_pause: a window may reach over a pause this long.
    least_speech: shorter sounds are dropped.
    least_solo: a stretch with less speech on its own than this is embedded with its overlap.
    """

    network: SegmentationNetwork
    max_pause: float = 0.3
    speech_threshold: float = 0.5
    overlap_threshold: float = 0.35
    bridged_pause: float = 0.3
    least_speech: float = 0.25
    least_solo: float = 0.2
    needs_speech_probabilities = False

    def __post_init__(self) -> None:
        _check_pause(self.max_pause)

    def _stretch(self, local: LocalSpeakers, speaker: int, first: int, is_solo: Array) -> Stretch:
        """`is_solo` has the stretch's frames, from `first`. Its windows share out those in which it is on its own."""
        is_overlapped = is_solo.sum() * local.frame_seconds < self.least_solo
        is_embedded = is_solo | is_overlapped
        frames = first + np.flatnonzero(is_embedded)
        count = max(round(len(frames) * local.frame_seconds / WINDOW_SECONDS), 1)
        cuts = np.linspace(0, len(frames), count + 1).round().astype(int)
        between = (frames[cuts[1:-1] - 1] + 1 + frames[cuts[1:-1]]) / 2
        edges = local.seconds(np.array([first, *between, first + len(is_solo)]))
        windows, parts = (np.column_stack([each[:-1], each[1:]]) for each in (edges, cuts * local.frame_seconds))
        return Stretch(local.seconds(first + true_runs(is_embedded)), windows, parts, speaker, bool(is_overlapped))

    def stretches(self, analysis: Analysis) -> list[Stretch]:
        local, stretches = analysis.local_speakers, []
        assert local is not None
        talking = (local.speech > self.speech_threshold) * (1 + (local.overlap > self.overlap_threshold))
        ranks = np.argsort(np.argsort(-local.activity, axis=1), axis=1)
        bridged_frames = min(self.bridged_pause, self.max_pause) / local.frame_seconds
        for speaker, is_active in enumerate(talking > ranks.T):
            for first, after in join_spans(true_runs(is_active).tolist(), bridged_frames).astype(int):
                if (after - first) * local.frame_seconds >= self.least_speech:
                    is_solo = is_active[first:after] & (talking[first:after] == 1)
                    stretches.append(self._stretch(local, speaker, first, is_solo))
        return stretches

    def turns(self, analysis: Analysis, windows: Array, speakers: Sequence[str]) -> list[Turn]:
        named = zip(np.minimum(windows, analysis.seconds).tolist(), speakers, strict=True)
        return joined_turns((Turn(start, end, name) for (start, end), name in named), self.max_pause)


def checked_segments(segments: Spans) -> Spans:
    try:
        spans = [(float(start), float(end)) for start, end in segments]
    except (TypeError, ValueError):
        raise UserError("segments must be pairs of a start and an end, in seconds.") from None
    for start, end in spans:
        if not start <= end:
            raise UserError(f"the segment ({start}, {end}) ends before it starts. Give an end, not a duration.")
    return spans


@dataclass(frozen=True)
class GivenSegments:
    """The speech is that of `spans`, clipped to the recording. A network of `detector` still tells speakers apart.

    word_seconds: a span up to this long has one speaker.
    word_pause: without a network, such spans share their windows unless they lie further apart than this.
    """

    spans: Spans
    detector: Segmenter
    word_seconds: float = 1.0
    word_pause: float = 0.3
    needs_speech_probabilities = False

    @property
    def network(self) -> SegmentationNetwork | None:
        return self.detector.network

    def _clipped(self, analysis: Analysis) -> Array:
        spans = np.clip(np.reshape(self.spans, (-1, 2)), 0, analysis.seconds)
        return join_spans(spans[spans[:, 1] - spans[:, 0] > TIME_PRECISION].tolist(), max_gap=-2 * TIME_PRECISION)

    def _phrases(self, spans: Array) -> Array:
        is_word = spans[:, 1] - spans[:, 0] <= self.word_seconds
        goes_on = is_word[:-1] & is_word[1:] & (spans[1:, 0] - spans[:-1, 1] <= self.word_pause)
        return np.column_stack([spans[np.append(True, ~goes_on), 0], spans[np.append(~goes_on, True), 1]])

    def stretches(self, analysis: Analysis) -> list[Stretch]:
        if late := [f"{start:g}" for start, _ in self.spans if start >= analysis.seconds]:
            log.warning(
                "Left out: %d segments that start after the recording's %.2f s (at %s)",
                *(len(late), analysis.seconds, first_few(late)),
            )
        spans, local = self._clipped(analysis), analysis.local_speakers
        if not len(spans):
            return []
        if local is not None:
            middles = local.seconds(np.arange(len(local.speech)) + 0.5)
            given = replace(local, speech=lie_within(spans, middles).astype(int))
            if stretches := self.detector.stretches(replace(analysis, local_speakers=given)):
                return stretches
        return _sliding_windows(self._phrases(spans))

    def turns(self, analysis: Analysis, windows: Array, speakers: Sequence[str]) -> list[Turn]:
        found = (
            self.detector.turns(analysis, windows, speakers) if self.network else turns_from_windows(windows, speakers)
        )
        return turns_within(found, self._clipped(analysis), self.word_seconds)


def segmenter_for(network: SegmentationNetwork | None, max_pause: float | None = None) -> Segmenter:
    segmenter = NetworkSegmenter(network) if network else SileroSegmenter()
    return segmenter if max_pause is None else replace(segmenter, max_pause=max_pause)
