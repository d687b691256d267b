"""Cutting speech into the short windows that are embedded."""

import math
from dataclasses import dataclass

import numpy as np

from pyspk.diarization.turns import TIME_PRECISION
from pyspk.scoring.scorers import Scorer
from pyspk.util.arrays import Array, group_rows
from pyspk.util.errors import UserError

WINDOW_SECONDS = 1.5
PERIOD_SECONDS = 0.75
_LONG_WEIGHT = 2 / 3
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
class Windows:
    """A recording's windows in time order: their (start, end) `times` (n, 2), and their `embeddings` (n, dim)."""

    times: Array
    embeddings: Array

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Array | slice) -> "Windows":
        return Windows(self.times[rows], self.embeddings[rows])

    @property
    def weights(self) -> Array:
        """(n,): how much each window's embedding can be trusted. A whole window has 1."""
        return np.minimum((self.times[:, 1] - self.times[:, 0]) / WINDOW_SECONDS, 1)

    def long_rows(self, at_least: int) -> Array:
        """The windows that are long enough to found a speaker or, if there are too few, all."""
        rows = np.flatnonzero(self.weights >= _LONG_WEIGHT)
        return rows if len(rows) >= at_least else np.arange(len(self))

    def neighbours(self, labels: Array) -> tuple[Array, Array]:
        """The rows of long windows, and of the next one in the same cluster that shares no audio with each."""
        long, pairs = self.long_rows(at_least=3), []
        for cluster in group_rows(labels[long]):
            rows = long[cluster]
            following = np.searchsorted(self.times[rows, 0], self.times[rows, 1] - TIME_PRECISION)
            exists = following < len(rows)
            pairs.append([rows[exists], rows[following[exists]]])
        first, second = np.hstack(pairs)
        return first, second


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
