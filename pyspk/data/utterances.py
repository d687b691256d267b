"""The audio of a data directory, utterance by utterance."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Protocol

from pyspk.data.audio import AudioError, AudioLoader, join_blocks, open_audio
from pyspk.data.datadir import DataDir, Segment
from pyspk.util.arrays import Array

# As in Kaldi's extract-segments.
MAX_OVERSHOOT_SECONDS = 0.5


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
        self.loader, self.failure = loader, ""
        try:
            with open_audio(entry) as recording:
                self.rate, self.samples = recording.rate, join_blocks(recording.blocks)
        except AudioError as error:
            self.failure = str(error)

    def cut(self, segment: Segment) -> Iterator[Array]:
        if self.failure:
            raise AudioError(self.failure)
        seconds = len(self.samples) / self.rate
        end = seconds if segment.end is None else segment.end
        if segment.start >= seconds or end > seconds + MAX_OVERSHOOT_SECONDS:
            raise AudioError(f"the segment {segment.start}-{end} s lies outside its recording of {seconds:.2f} s")
        self.loader.note_conversions(self.rate, self.samples.shape[1], segment.channel)
        part = self.samples[int(segment.start * self.rate + 0.5) : int(end * self.rate + 0.5)]
        yield self.loader.resample(self.loader.pick_channel(part, segment.channel), self.rate)


def utterance_audio(data: DataDir, loader: AudioLoader) -> Iterator[tuple[str, Blocks]]:
    """Yield each utterance with a function that reads it, so that the caller decides what a failure means."""
    for recording, utterances in by_recording(data).items():
        entry = data["wav.scp"][recording]
        if "segments" in data:
            decoded = _DecodedOnce(entry, loader)
            yield from ((utterance, partial(decoded.cut, data.segment(utterance))) for utterance in utterances)
        else:
            yield recording, partial(loader.stream, entry)


def duration(data: DataDir, utterance: str) -> float:
    """In seconds. Audio is decoded only where segments does not say."""
    segment = data.segment(utterance)
    end = segment.end
    if end is None:
        with open_audio(data["wav.scp"][segment.recording]) as recording:
            end = sum(map(len, recording.blocks)) / recording.rate
    return round(end - segment.start, 7)
