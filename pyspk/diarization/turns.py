"""Speaker turns, how labelled windows become them, and who speaks at a given time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

# Times closer than this are one moment. Sums of decimal fractions are seldom exact.
TIME_PRECISION = 1e-6
MAX_SECONDS = 10_000_000
# Where two speakers both cover a word, it goes to the one who talks more this near it.
_CONTEXT_SECONDS, _CONTEXT_WEIGHT = 1.0, 0.5


class Turn(NamedTuple):
    """A stretch in which one speaker talks, in seconds from the start of the recording."""

    start: float
    end: float
    speaker: str


def parse_seconds(text: Any, place: str) -> float:
    """`place` says where the time stands, for the message."""
    try:
        seconds = float(text)
    except (ValueError, TypeError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds <= MAX_SECONDS:
        raise UserError(
            f"{place}: '{text!s:.40}' is not a time. Times are seconds from 0 to {MAX_SECONDS:,}, with a decimal point."
        )
    return seconds


def join_spans(spans: Iterable[Sequence[float]], max_gap: float = 0.0) -> Array:
    """(start, end) pairs in any order -> (n, 2) in time order, with those at most `max_gap` apart made one."""
    joined: list[list[float]] = []
    for start, end in sorted(map(tuple, spans)):
        if joined and start - joined[-1][1] <= max_gap + TIME_PRECISION:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    return np.reshape(np.array(joined, float), (-1, 2))


def lie_within(spans: Array, times: Array) -> Array:
    """Whether each of `times` is inside one of the `spans` (n, 2), which are disjoint and in time order."""
    return np.searchsorted(spans.ravel(), times) % 2 == 1


def spans_by_speaker(turns: Iterable[Turn]) -> dict[str, Array]:
    """Each speaker's (start, end) spans (n, 2), with the speakers in the order in which they first speak.

    A speaker's overlapping turns become one. Turns that only touch keep their boundary, and so its collar.
    """
    spans = defaultdict(list)
    for start, end, speaker in sorted(turns):
        if end - start > TIME_PRECISION:
            spans[speaker].append((start, end))
    return {speaker: join_spans(own, max_gap=-2 * TIME_PRECISION) for speaker, own in spans.items()}


def turns_from_windows(windows: Array, speakers: Sequence[str], max_pause: float = 0.0) -> list[Turn]:
    """Cut overlapping windows (n, 2) at the middle of their overlap, and join neighbours of one speaker.

    A pause of at most `max_pause` seconds does not end a turn.
    """
    turns: list[Turn] = []
    for (start, end), speaker in sorted(zip(windows.tolist(), speakers, strict=True)):
        last = turns[-1] if turns else None
        if last is None:
            turns.append(Turn(start, end, speaker))
        elif last.speaker == speaker and start - last.end <= max_pause + TIME_PRECISION:
            turns[-1] = last._replace(end=max(last.end, end))
        elif start >= last.end:
            turns.append(Turn(start, end, speaker))
        else:
            cut = max((start + min(last.end, end)) / 2, last.start)
            turns[-1] = last._replace(end=cut)
            turns.append(Turn(cut, max(last.end, end), speaker))
    return [turn for turn in turns if turn.end - turn.start > TIME_PRECISION]


def joined_turns(turns: Iterable[Turn], max_pause: float = 0.0) -> list[Turn]:
    """In time order. A speaker's turns become one over a pause of at most `max_pause`, whoever else talks in it."""
    by_speaker = spans_by_speaker(turns).items()
    return sorted(Turn(a, b, name) for name, spans in by_speaker for a, b in join_spans(spans, max_pause).tolist())


def share_covered(spans: Array, times: Array) -> Array:
    """(n,): how much of each (start, end) of `times` (n, 2) the disjoint `spans` cover."""
    seconds_so_far = np.repeat(np.append(0, np.cumsum(np.diff(spans))), 2)[1:-1]
    covered = np.diff(np.interp(times, spans.ravel(), seconds_so_far))
    return (covered / np.maximum(np.diff(times), TIME_PRECISION))[:, 0]


def _distance(spans: Array, times: Array) -> Array:
    """(n,): the seconds from each of `times` (n, 2) to the nearest of the spans."""
    starts, ends = np.append(spans[:, 0], np.inf), np.append(spans[:, 1], -np.inf)
    following = np.searchsorted(spans[:, 1], times[:, 0])
    return np.maximum(np.minimum(starts[following] - times[:, 1], times[:, 0] - ends[following - 1]), 0)


def speakers_at(times: Array, turns: Sequence[Turn]) -> list[str | None]:
    """For each (start, end) of `times` (n, 2): the speaker who covers most of it, or else the nearest."""
    context = times + np.array([-_CONTEXT_SECONDS, _CONTEXT_SECONDS])
    speakers, best = np.full(len(times), None), np.full(len(times), -np.inf)
    for speaker, spans in spans_by_speaker(turns).items():
        distance = _distance(spans, times)
        covered = share_covered(spans, times) + _CONTEXT_WEIGHT * share_covered(spans, context)
        scores = np.where(distance > 0, -distance, covered)
        speakers[scores > best], best = speaker, np.maximum(scores, best)
    return speakers.tolist()


def turns_within(turns: Sequence[Turn], spans: Array, word_seconds: float) -> list[Turn]:
    """Make the `turns` cover exactly the disjoint `spans` (n, 2). A span of up to `word_seconds` gets one speaker."""
    is_word = spans[:, 1] - spans[:, 0] <= word_seconds
    long, cut = spans[~is_word], list[Turn]()
    for start, end, speaker in turns:
        touched = long[np.searchsorted(long[:, 1], start, "right") : np.searchsorted(long[:, 0], end)]
        cut += [Turn(a, b, speaker) for a, b in np.clip(touched, start, end).tolist()]
    covered = join_spans(turn[:2] for turn in cut).ravel()
    edges = np.unique([*long.ravel(), *covered])
    pieces = np.column_stack([edges[:-1], edges[1:]])
    middles = pieces.mean(axis=1)
    is_left = lie_within(long, middles) & ~lie_within(covered, middles)
    rest = np.concatenate([spans[is_word], pieces[is_left]])
    named = zip(rest.tolist(), speakers_at(rest, turns), strict=True)
    return joined_turns([*cut, *(Turn(a, b, speaker) for (a, b), speaker in named if speaker)])
