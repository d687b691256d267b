"""Cutting speech into the short windows that are embedded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from pyspk.diarization.turns import TIME_PRECISION
from pyspk.scoring.scorers import Scorer
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

WINDOW_SECONDS = 1.5
PERIOD_SECONDS = 0.75
UNKNOWN_SPEAKER = -1
_OVERLAPPED_WEIGHT = 0.2
# The ids of Kaldi's windows count centiseconds.
_SHORTEST_PERIOD = 0.01
# A window or a step may be this much longer, to save a window that would add little.
_SLACK_SECONDS = 0.25


def spread_windows(start: float, end: float) -> Array:
    """(n, 2): windows of one length from `start` to `end`, evenly spread, about PERIOD_SECONDS apart."""
    steps = math.ceil((end - start - WINDOW_SECONDS - _SLACK_SECONDS) / PERIOD_SECONDS)
    if steps < 1:
        return np.array([[start, end]])
    starts = np.linspace(start, end - WINDOW_SECONDS, steps + 1)
    return np.column_stack([starts, starts + WINDOW_SECONDS])


def all_pairs(scorer: Scorer, embeddings: Array) -> Array:
    """(n, dim) -> symmetric scores (n, n)"""
    ones = np.ones(len(embeddings))
    scores = scorer.matrix(scorer.prepare_enrolments(embeddings, ones), scorer.prepare_tests(embeddings, ones))
    return (scores + scores.T) / 2


@dataclass(frozen=True)
class Stretch:
    """Speech that a segmenter takes for one speaker's. All times are (start, end) in seconds.

    spans: (m, 2), the audio to embed. It leaves out pauses and overlap, unless all of it `is_overlapped`.
    windows: (n, 2), what each window stands for in the recording.
    parts: (n, 2), what each window embeds of the joined spans.
    local_speaker: stretches with the same one, close in time, probably have the same speaker.
    """

    spans: Array
    windows: Array
    parts: Array
    local_speaker: int = UNKNOWN_SPEAKER
    is_overlapped: bool = False


@dataclass(frozen=True)
class Windows:
    """A recording's windows by their start: (start, end) `times` (n, 2), `embeddings` (n, dim), and (n,) of the rest.

    seconds: of the audio that is embedded.
    shares: the seconds that count for each, where windows embed some of the same audio.
    stretches: the number of the stretch that each is from.
    """

    times: Array
    embeddings: Array
    seconds: Array
    shares: Array
    stretches: Array
    local_speakers: Array
    is_overlapped: Array

    @classmethod
    def of(cls, stretches: Sequence[Stretch], embeddings: Array) -> Self:
        """`embeddings` are in the order of the stretches' windows."""
        seconds = [np.diff(each.parts)[:, 0] for each in stretches]
        shares = [own * np.diff(each.spans).sum() / own.sum() for own, each in zip(seconds, stretches, strict=True)]
        times = np.concatenate([each.windows for each in stretches])
        owners = np.repeat(np.arange(len(stretches)), list(map(len, seconds)))
        windows = cls(
            times,
            embeddings,
            np.concatenate(seconds),
            np.concatenate(shares),
            owners,
            np.array([each.local_speaker for each in stretches])[owners],
            np.array([each.is_overlapped for each in stretches])[owners],
        )
        return windows[np.argsort(times[:, 0], kind="stable")]

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

    @cached_property
    def weights(self) -> Array:
        """(n,): what each adds to a centroid, in seconds."""
        return self.shares * np.where(self.is_overlapped, _OVERLAPPED_WEIGHT, 1)

    @property
    def reliabilities(self) -> Array:
        """(n,): how much each embedding can be trusted. A complete window without overlap has 1."""
        return np.minimum(self.seconds / WINDOW_SECONDS, 1) * np.where(self.is_overlapped, _OVERLAPPED_WEIGHT, 1)

    def solo_rows(self, at_least: int, least_seconds: float = 0) -> Array:
        """The windows with so much speech and no overlap or, if there are too few, all."""
        rows = np.flatnonzero(~self.is_overlapped & (self.seconds >= least_seconds))
        return rows if len(rows) >= at_least else np.arange(len(self))


@dataclass(frozen=True)
class KaldiWindows:
    """The options of Kaldi's extract_xvectors.sh for diarization, in seconds."""

    window: float = 1.5
    period: float = 0.75
    min_segment: float = 0.5
    hard_min: bool = False

    def __post_init__(self) -> None:
        if not _SHORTEST_PERIOD <= self.period <= self.window < math.inf:
            raise UserError(f"--period must be at least {_SHORTEST_PERIOD} s, and at most --window.")

    def of_segment(self, seconds: float) -> list[tuple[float, float]]:
        """Timed from the segment's start. A last window under `min_segment` starts earlier, to have the full length."""
        if self.hard_min and seconds < self.min_segment - TIME_PRECISION:
            return []
        whole = max(math.ceil((seconds - self.window) / self.period - TIME_PRECISION), 0)
        last_start = whole * self.period
        if seconds - last_start < self.min_segment:
            last_start = max(seconds - self.window, 0)
        starts = [number * self.period for number in range(whole)]
        return [*((start, start + self.window) for start in starts), (last_start, seconds)]
