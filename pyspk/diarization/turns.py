"""Speaker turns, and how labelled windows become them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

# Times closer than this are one moment. Sums of decimal fractions are seldom exact.
TIME_PRECISION = 1e-6
MAX_SECONDS = 10_000_000
# A speaker's pause up to this long is part of their turn.
MAX_PAUSE_SECONDS = 1.5
# The speech detector cuts off the soft beginnings and ends of words.
_PADDING_SECONDS = 0.1


class Turn(NamedTuple):
    """A stretch in which one speaker talks, in seconds from the start of the recording."""

    start: float
    end: float
    speaker: str


def parse_seconds(text: str | float, place: str) -> float:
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


def turns_of_detected_speech(windows: Array, speakers: Sequence[str], seconds: float, max_pause: float) -> list[Turn]:
    """As `turns_from_windows`, for what a speech detector found in a recording of `seconds`."""
    padded = np.clip(windows + np.array([-_PADDING_SECONDS, _PADDING_SECONDS]), 0, seconds)
    return turns_from_windows(padded, speakers, max_pause)
