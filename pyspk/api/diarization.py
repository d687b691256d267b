"""What `model.diarize` returns."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pyspk.api.embedding import Embedding
from pyspk.diarization.transcripts.reading import read_transcripts, whisper_segments
from pyspk.diarization.transcripts.segments import Segment, with_speakers
from pyspk.diarization.turns import Turn, spans_by_speaker
from pyspk.inference.voices import Voice
from pyspk.util.arrays import Array


@dataclass(frozen=True)
class DiarizedSpeaker(Embedding):
    """A speaker who talks for `seconds`. It stands in for their audio in `enroll`, `verify` and `identify`."""

    seconds: float = 0.0

    @property
    def embedding(self) -> Array:
        """(dim,), of up to 30 s from their longest turns, without overlap."""
        return np.asarray(self.values)


class Diarization(list[Turn]):
    """A list of (start, end, speaker) turns by their start, in seconds. Those of different speakers may overlap."""

    def __init__(self, turns: Iterable[Turn], voices: Callable[[], Mapping[str, Voice]]) -> None:
        super().__init__(turns)
        self._voices = voices

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy for another process cannot take the model along, so the voices are embedded now."""
        return Diarization, (list(self), dict(self._voices()).copy)

    @cached_property
    def speakers(self) -> dict[str, DiarizedSpeaker]:
        """By name, in the order in which they first speak. They are embedded on first use."""
        seconds = {name: float(np.diff(spans).sum()) for name, spans in spans_by_speaker(self).items()}
        return {
            name: DiarizedSpeaker(voice.embedding, voice.frames, name, seconds.get(name, 0.0))
            for name, voice in self._voices().items()
        }

    def renamed(self, names: Mapping[str, str]) -> "Diarization":
        """A copy in which the speakers of `names` have their new ones."""
        voices = {names.get(name, name): voice for name, voice in self._voices().items()}
        return Diarization((turn._replace(speaker=names.get(turn.speaker, turn.speaker)) for turn in self), voices.copy)

    def transcript(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> list[Segment]:
        """Segments with `start`, `end`, `text`, `speaker` and `words`, split where the speaker changes.

        `source` is a file of Whisper's JSON, SRT, WebVTT or CTM, or the dictionary that Whisper returns.
        """
        if isinstance(source, str | os.PathLike):
            return with_speakers(read_transcripts(Path(source), ["the recording"])["the recording"], self)
        return with_speakers(whisper_segments(source, "the transcript"), self)
