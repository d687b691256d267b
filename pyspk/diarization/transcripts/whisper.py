"""The JSON of Whisper and its kin: WhisperX, faster-whisper, whisper.cpp, transformers and OpenAI's service."""

from bisect import bisect_right
from dataclasses import replace
from typing import Any

from pyspk.diarization.transcripts.segments import Segment, Word
from pyspk.diarization.turns import parse_seconds
from pyspk.util.errors import UserError

_SEGMENT_LISTS = ("segments", "transcription", "chunks")


def _objects(value: Any, place: str) -> list[tuple[str, dict[str, Any]]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UserError(f"{place}: expected a list of objects, each with a start, an end and a text.")
    return [(f"{place}[{number}]", item) for number, item in enumerate(value)]


def _text(item: dict[str, Any], place: str) -> str:
    if not isinstance(text := item.get("word", item.get("text")), str):
        raise UserError(f"{place} has no text.")
    return text.encode(errors="replace").decode().strip()  # JSON can spell half a character.


def _times(item: dict[str, Any], place: str, otherwise: float | None = None) -> tuple[float, float]:
    """WhisperX leaves numerals without times, and transformers the last segment without an end."""
    times: list[Any]
    match item:
        case {"offsets": {"from": int(start), "to": int(end)}}:
            times = [f"{start}e-3", f"{end}e-3"]
        case {"timestamp": [start, end]}:
            times = [start, end]
        case _:
            times = [item.get("start"), item.get("end")]
    if times[0] is None and otherwise is None:
        raise UserError(f"{place} has no start time. Have the recogniser write timestamps.")
    first = parse_seconds(otherwise if times[0] is None else times[0], place)
    return first, first if times[1] is None else max(parse_seconds(times[1], place), first)


def _words(value: Any, place: str, start: float) -> list[Word]:
    words: list[Word] = []
    for own_place, item in _objects(value or [], place):
        words.append(Word(*_times(item, own_place, words[-1].end if words else start), _text(item, own_place)))
    return [word for word in words if word.text]


def _segment(item: dict[str, Any], place: str) -> Segment:
    start, end = _times(item, place)
    return Segment(start, end, _text(item, place), tuple(_words(item.get("words"), f"{place}.words", start)))


def _shared_out(words: list[Word], segments: list[Segment]) -> list[Segment]:
    starts, own_words = [segment.start for segment in segments], [list[Word]() for _ in segments]
    for word in words:
        own_words[max(bisect_right(starts, (word.start + word.end) / 2) - 1, 0)].append(word)
    return [replace(segment, words=tuple(own)) for segment, own in zip(segments, own_words, strict=True)]


def parse_whisper(content: Any, place: str) -> list[Segment] | list[Word]:
    """Loose words, if it has no segments."""
    content = content if isinstance(content, dict) else {"segments": content}
    key = next((key for key in _SEGMENT_LISTS if content.get(key) is not None), None)
    words = _words(content.get("words"), f"{place}: words", 0)
    if key is None and not words:
        raise UserError(f"{place} has no 'segments' with times. Whisper writes them with --output_format json.")
    segments = [_segment(item, own_place) for own_place, item in _objects(content.get(key, []), f"{place}: {key}")]
    if not words or any(segment.words for segment in segments):
        return segments
    return _shared_out(words, segments) if segments else words
