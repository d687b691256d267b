"""The audio of a data directory, utterance by utterance."""

import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Protocol

import numpy as np

from pyspk.data.audio import AudioError, AudioLoader, join_blocks, open_audio
from pyspk.data.datadir import DataDir, Segment
from pyspk.data.recording import BLOCK_VALUES, Recording
from pyspk.data.skipped import Skipped
from pyspk.util.arrays import Array

# As in Kaldi's extract-segments.
MAX_OVERSHOOT_SECONDS = 0.5
# Half an hour of one channel at 16 kHz. Longer recordings wait in a temporary file.
_MAX_HELD_BYTES = 1 << 27
_SAMPLE_BYTES = 4


class Blocks(Protocol):
    def __call__(self) -> Iterator[Array]:
        """Yield an utterance's samples, or raise AudioError."""


def by_recording(data: DataDir) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for utterance in data.utterances():
        groups[data.recording(utterance)].append(utterance)
    return groups


class _DecodedOnce:
    """One recording that serves all its segments."""

    def __init__(self, entry: str, loader: AudioLoader) -> None:
        self._loader, self._failure, self._samples = loader, "", 0
        self._store = tempfile.SpooledTemporaryFile(_MAX_HELD_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._store.close)
        try:
            with open_audio(entry) as recording:
                self._rate, self._channels = recording.rate, recording.channels
                for block in recording.blocks:
                    self._store.write(block.tobytes())
                    self._samples += len(block)
        except AudioError as error:
            self._failure = str(error)

    def _blocks(self, start: int, end: int) -> Iterator[Array]:
        """(samples, channels) for each block. There is at least one."""
        step = BLOCK_VALUES // self._channels
        for first in range(start, end, step) or [start]:
            block = np.empty((min(step, end - first), self._channels), np.float32)
            self._store.seek(first * self._channels * _SAMPLE_BYTES)
            self._store.readinto(block.data)
            yield block

    def cut(self, segment: Segment) -> Iterator[Array]:
        if self._failure:
            raise AudioError(self._failure)
        seconds = self._samples / self._rate
        end = seconds if segment.end is None else segment.end
        if segment.start >= seconds or end > seconds + MAX_OVERSHOOT_SECONDS:
            raise AudioError(f"the segment {segment.start}-{end} s lies outside its recording of {seconds:.2f} s")
        first, last = (min(int(time * self._rate + 0.5), self._samples) for time in (segment.start, end))
        part = Recording(self._rate, self._channels, self._blocks(first, last))
        yield from self._loader.convert(part, segment.channel)


def utterance_audio(data: DataDir, loader: AudioLoader) -> Iterator[tuple[str, Blocks]]:
    """Yield each utterance with a function that reads it, so that the caller decides what a failure means."""
    for recording, utterances in by_recording(data).items():
        entry = data["wav.scp"][recording]
        if "segments" in data:
            decoded = _DecodedOnce(entry, loader)
            yield from ((utterance, partial(decoded.cut, data.segment(utterance))) for utterance in utterances)
        else:
            yield recording, partial(loader.stream, entry)


def readable_waves(data: DataDir, loader: AudioLoader, skipped: Skipped) -> Iterator[tuple[str, Array]]:
    """Yield each utterance with all its samples. Those that cannot be read go to `skipped`."""
    for utterance, blocks in utterance_audio(data, loader):
        try:
            wave = join_blocks(blocks())
        except AudioError as error:
            skipped.lose(utterance, str(error))
            continue
        yield utterance, wave


def duration(data: DataDir, utterance: str) -> float:
    """In seconds. Audio is decoded only where neither segments nor a header says."""
    segment = data.segment(utterance)
    end = segment.end
    if end is None:
        with open_audio(data["wav.scp"][segment.recording]) as recording:
            end = (recording.samples or sum(map(len, recording.blocks))) / recording.rate
    return round(end - segment.start, 7)
