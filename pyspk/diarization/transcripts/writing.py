"""Writing segments with their speakers as JSON, SRT, WebVTT or plain text."""

import html
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from pyspk.diarization.transcripts.segments import Segment, Word

# The key is None where the file is that of one recording, and need not name it.
Transcripts = Mapping[str | None, Sequence[Segment]]


def _clock(seconds: float, point: str = ".") -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{point}{milliseconds % 1000:03}"


def _timed(item: Segment | Word, key: str) -> dict[str, Any]:
    return {"start": round(item.start, 3), "end": round(item.end, 3), key: item.text, "speaker": item.speaker}


def _json(transcripts: Transcripts) -> Iterator[str]:
    """The layout of WhisperX, with a segment on each line."""
    segments = (
        ({} if recording is None else {"recording": recording})
        | _timed(segment, "text")
        | {"words": [_timed(word, "word") for word in segment.words]}
        for recording, own in transcripts.items()
        for segment in own
    )
    yield '{"segments": ['
    yield ",\n".join(json.dumps(segment, ensure_ascii=False) for segment in segments)
    yield "]}"


def _cue_text(text: str) -> str:
    """A blank line would end the cue, and a line of times would start another."""
    return (" " if "->" in text else "\n").join(filter(None, map(str.strip, text.splitlines())))


def _labelled(speaker: str | None, text: str) -> str:
    return ": ".join(filter(None, [speaker, text]))


def _srt(transcripts: Transcripts) -> Iterator[str]:
    [segments] = transcripts.values()
    for number, segment in enumerate(segments, 1):
        times = f"{_clock(segment.start, ',')} --> {_clock(segment.end, ',')}"
        yield f"{number}\n{times}\n{_labelled(segment.speaker, _cue_text(segment.text))}\n"


def _vtt(transcripts: Transcripts) -> Iterator[str]:
    """Players do not show a voice tag, so a cue with no other text has the name as its text."""
    [segments] = transcripts.values()
    yield "WEBVTT\n"
    for segment in segments:
        name, text = (html.escape(part, quote=False) for part in (segment.speaker or "", _cue_text(segment.text)))
        yield f"{_clock(segment.start)} --> {_clock(segment.end)}\n{f'<v {name}>' if name else ''}{text or name}\n"


def _text(transcripts: Transcripts) -> Iterator[str]:
    """A line for each change of speaker."""
    for recording, segments in transcripts.items():
        if recording is not None:
            yield f"# {recording}"
        for speaker, group in groupby(segments, lambda segment: segment.speaker):
            run = list(group)
            text = " ".join(word for segment in run for word in segment.text.split())
            yield f"[{_clock(run[0].start)} - {_clock(run[-1].end)}] {_labelled(speaker, text)}"


FORMATS: dict[str, Callable[[Transcripts], Iterator[str]]] = {".json": _json, ".srt": _srt, ".vtt": _vtt, ".txt": _text}
ONE_RECORDING_FORMATS = (".srt", ".vtt")
