"""Reading transcripts. The content chooses the format: Whisper's JSON, SRT, WebVTT or CTM."""

import html
import json
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from pyspk.data.folder import as_id
from pyspk.diarization.transcripts.segments import Segment, Word
from pyspk.diarization.transcripts.whisper import parse_whisper
from pyspk.diarization.turns import parse_seconds
from pyspk.util.errors import UserError, first_few
from pyspk.util.text import read_text

log = logging.getLogger(__name__)
# Whisper writes several formats side by side. The earlier ones here have times for words.
_SUFFIXES = (".json", ".ctm", ".vtt", ".srt")
_CLOCK = r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2}(?:[.,]\d{1,9})?)"
_TIMING = re.compile(rf"{_CLOCK}[ \t]*-->[ \t]*{_CLOCK}(?:\s.*)?")
_LIKE_TIMING = re.compile(r"[-\d:.,; \t]+(?:->|→)")
_SRT_TAG = re.compile(r"</?(?:[biu]|font(?: [^<>]*)?)>|\{\\an\d\}", re.IGNORECASE)
_VTT_TAG = re.compile(r"</?(?:(?:[biucv]|lang|ruby|rt)(?:[. \t][^<>]*)?|[\d:.]+)>")
_VTT_OTHER_BLOCK = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
_SENTENCE_ENDS = tuple(".?!。？！")  # noqa: RUF001
# Loose words are gathered into segments that suit a subtitle.
_PAUSE_SECONDS, _LONGEST_SECONDS = 1.0, 10.0


def _as_segments(words: Sequence[Word]) -> list[Segment]:
    runs: list[list[Word]] = []
    for word in sorted(words, key=lambda word: word.start):
        run = runs[-1] if runs else None
        goes_on = run and word.start - run[-1].end < _PAUSE_SECONDS and not run[-1].text.endswith(_SENTENCE_ENDS)
        if run and goes_on and word.end - run[0].start < _LONGEST_SECONDS:
            run.append(word)
        else:
            runs.append([word])
    return [Segment(run[0].start, run[-1].end, " ".join(word.text for word in run), tuple(run)) for run in runs]


def whisper_segments(content: Any, place: str) -> list[Segment]:
    items = parse_whisper(content, place)
    segments = [item for item in items if isinstance(item, Segment)]
    return segments or _as_segments([item for item in items if isinstance(item, Word)])


def _from_json(text: str, path: Path) -> list[Segment]:
    try:
        return whisper_segments(json.loads(text), str(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None


def _clock_seconds(hours: str | None, minutes: str, seconds: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", "."))


def _cue_text(lines: list[str], is_vtt: bool) -> str:
    if not is_vtt:
        return _SRT_TAG.sub("", "\n".join(filter(None, lines)))
    first, *later = "\n".join(lines).split("\n\n")
    blocks = [first, *(block for block in later if not _VTT_OTHER_BLOCK.match(block.lstrip()))]
    return html.unescape(_VTT_TAG.sub("", "\n".join(blocks))).strip()


def _cues(text: str, path: Path) -> Iterator[Segment]:
    """Formatting tags are dropped. Blank lines may be missing between cues, or stand within one."""
    lines, is_vtt = [line.strip() for line in text.split("\n")], text.lstrip().startswith("WEBVTT")
    rows = [row for row, line in enumerate(lines) if _LIKE_TIMING.match(line) and ":" in line]
    for row, following in zip(rows, [*rows[1:], len(lines)], strict=False):
        if not (timing := _TIMING.fullmatch(lines[row])):
            raise UserError(f"{path}:{row + 1}: expected '00:01:02,500 --> 00:01:04,000', found '{lines[row][:80]}'.")
        start, end = _clock_seconds(*timing.groups()[:3]), _clock_seconds(*timing.groups()[3:])
        if end < start:
            raise UserError(f"{path}:{row + 1}: the cue ends before it starts.")
        body = lines[row + 1 : following]
        while body and not body[-1] and not is_vtt:
            body.pop()
        if following < len(lines) and body and (body[-1].isdecimal() or (is_vtt and body[-2:-1] == [""])):
            body.pop()  # The next cue's number or name.
        yield Segment(start, end, _cue_text(body, is_vtt))


def _from_ctm(text: str, path: Path) -> dict[str, list[Segment]]:
    """The words of two channels never share a segment."""
    words, segments = defaultdict(list), defaultdict[str, list[Segment]](list)
    for number, line in enumerate(text.split("\n"), 1):
        if not (fields := line.split()) or fields[0].startswith((";;", "#")):
            continue
        if len(fields) < 5:
            raise UserError(
                f"{path}:{number}: this is not Whisper's JSON, SRT or WebVTT, nor CTM's "
                f"'recording channel start duration word': '{line[:80]}'."
            )
        start, duration = (parse_seconds(field, f"{path}:{number} (read as CTM)") for field in fields[2:4])
        words[fields[0], fields[1]].append(Word(start, start + duration, fields[4]))
    for (recording, _), own in words.items():
        segments[recording] += _as_segments(own)
    return {recording: sorted(own, key=lambda segment: segment.start) for recording, own in segments.items()}


def _read_file(path: Path) -> dict[str, list[Segment]]:
    """By recording. Only CTM names its recordings; otherwise the file's name does."""
    text, name = read_text(path), as_id(path.stem)
    if text.lstrip().startswith(("{", "[{", "[]", "[\n")):
        return {name: _from_json(text, path)}
    if (cues := list(_cues(text, path))) or text.lstrip().startswith("WEBVTT"):
        return {name: cues}
    return _from_ctm(text, path) or {name: []}


def _read_folder(folder: Path, recordings: Collection[str]) -> dict[str, list[Segment]]:
    """A file is named after its recording, as talk.json, talk.wav.json or talk.en.srt."""
    transcripts: dict[str, list[Segment]] = {}
    for path in transcript_files(folder):
        names = [as_id(path.stem), as_id(Path(path.stem).stem)]
        if path.suffix.lower() == ".ctm":
            transcripts = _read_file(path) | transcripts
        elif (name := next((name for name in names if name in recordings), None)) and name not in transcripts:
            transcripts[name] = next(iter(_read_file(path).values()))
    return transcripts


def transcript_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(path.glob("[!.]*"))
    return [file for suffix in _SUFFIXES for file in files if file.suffix.lower() == suffix]


def read_transcripts(path: Path, recordings: Collection[str]) -> dict[str, list[Segment]]:
    """From a file or a folder. A single transcript is that of a single recording, whatever their names."""
    found = _read_folder(path, recordings) if path.is_dir() else _read_file(path)
    if len(found) == len(recordings) == 1 and not path.is_dir():
        return dict(zip(recordings, found.values(), strict=True))
    missing = sorted(set(recordings) - found.keys())
    if len(missing) == len(recordings):
        raise UserError(
            f"{path} has no transcript of {first_few(missing)}. For several recordings, give a CTM file that names "
            "them, or a folder of transcripts that are named like the audio."
        )
    if missing:
        log.warning("%s has no transcript of %d recordings: %s", path, len(missing), first_few(missing))
    return {recording: found[recording] for recording in recordings if recording in found}
