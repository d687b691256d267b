"""Files with several sound tracks, as screen recorders write for the microphone and the far end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from pyspk.data.recording import BLOCK_VALUES, MAX_CHANNELS, AudioError, Recording, resampled, within_limits
from pyspk.util.arrays import Array


def _side_by_side(tracks: Sequence[Recording], rate: int) -> Iterator[Array]:
    """Blocks (samples, channels of all tracks). A track that ends early goes on as silence."""
    step = BLOCK_VALUES // sum(track.channels for track in tracks)
    streams = [resampled(track.blocks, track.rate, rate) for track in tracks]
    waiting = [np.zeros((0, track.channels), np.float32) for track in tracks]
    while True:
        for number, stream in enumerate(streams):
            while len(waiting[number]) < step and (block := next(stream, None)) is not None:
                waiting[number] = np.concatenate([waiting[number], block])
        if not (length := min(step, max(map(len, waiting)))):
            return
        yield np.hstack([np.pad(part[:length], ((0, max(length - len(part), 0)), (0, 0))) for part in waiting])
        waiting = [part[length:] for part in waiting]


def with_other_tracks(first: Recording, decode: Callable[[int], Recording]) -> Recording:
    """`decode` opens the track with a number. One in another language is a dub, and stays unread."""
    if len(first.unread_tracks) >= MAX_CHANNELS:
        raise AudioError(f"has {len(first.unread_tracks) + 1} sound tracks, but the limit is {MAX_CHANNELS}")
    tracks, unread = [first], dict(enumerate(first.unread_tracks, 1))
    for number, language in list(unread.items()):
        if language in ("", first.language) or not first.language:
            with suppress(AudioError):  # Phones add a spatial track in a coding that FFmpeg lacks.
                tracks.append(decode(number))
                del unread[number]
    if len(tracks) == 1:
        return first
    rate, channels = max(track.rate for track in tracks), sum(track.channels for track in tracks)
    blocks = _side_by_side(tracks, rate)
    return within_limits(Recording(rate, channels, blocks, None, first.language, tuple(unread.values())))
