"""RTTM files of speaker turns, and UEM files of the regions to score. Channels are ignored on reading."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pyspk.diarization.marks import Marks
from pyspk.diarization.turns import Turn, parse_seconds
from pyspk.util.errors import UserError
from pyspk.util.files import write_lines
from pyspk.util.text import numbered_lines

Turns = Mapping[str, Sequence[Turn]]
Regions = Mapping[str, Sequence[tuple[float, float]]]

_RTTM_LINE = "SPEAKER recording channel onset duration <NA> <NA> speaker <NA> <NA>"
_TYPES_WITHIN_EXTENT = {"SEGMENT", "LEXEME", "NON-LEX", "FILLER", "EDIT", "IP", "SU", "CB", "A/P"}
_OTHER_RTTM_TYPES = {*_TYPES_WITHIN_EXTENT, "SPKR-INFO", "NOSCORE", "NO_RT_METADATA", "NON-SPEECH"}


def _rows(path: Path, suffix: str) -> Iterator[tuple[str, list[str]]]:
    """Yield (file and line, fields) from a file, or from each file of a folder that has the suffix."""
    files = sorted(path.glob(f"[!.]*{suffix}"))
    if path.is_dir() and not files:
        raise UserError(f"{path} holds no {suffix} files.")
    for file in files or [path]:
        for number, line in numbered_lines(file):
            if not line.startswith((";", "#")):
                yield f"{file}:{number}", line.split()


def _is_confidence(text: str) -> bool:
    return text.upper() in ("<NA>", "NA") or ("." in text and text.replace(".", "", 1).isdecimal()) or text == "1"


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    """Each recording's turns in time order, from a file or a folder of .rttm files."""
    turns = defaultdict(list)
    for place, fields in _rows(path, ".rttm"):
        kind = fields[0].upper()
        if kind in _OTHER_RTTM_TYPES:
            continue
        # The second word of a name would stand where the confidence belongs.
        if kind != "SPEAKER" or not 8 <= len(fields) <= 10 or not all(map(_is_confidence, fields[8:9])):
            raise UserError(
                f"{place}: expected '{_RTTM_LINE}', found '{' '.join(fields)[:100]}'. "
                "Columns are separated by spaces or tabs, and names hold neither."
            )
        onset, duration = parse_seconds(fields[3], place), parse_seconds(fields[4], place)
        turns[fields[1]].append(Turn(onset, onset + duration, fields[7]))
    return {recording: sorted(own) for recording, own in turns.items()}


def read_marks(path: Path) -> dict[str, Marks]:
    """By recording, from the lines of a reference that are not turns."""
    marks: dict[str, Marks] = defaultdict(Marks)
    for place, (kind, *fields) in _rows(path, ".rttm"):
        if (kind := kind.upper()) != "NOSCORE" and kind not in _TYPES_WITHIN_EXTENT:
            continue
        if len(fields) < 4:
            raise UserError(f"{place}: expected '{kind} recording channel onset duration', and more columns.")
        own = marks[fields[0]]
        onset = parse_seconds(fields[2].rstrip("*"), place)  # A star marks a time that was estimated.
        duration = 0 if fields[3].upper() == "<NA>" else parse_seconds(fields[3].rstrip("*"), place)
        spans = {"NOSCORE": own.no_score, "NON-LEX": own.non_lexical, "LEXEME": own.words}.get(kind)
        if spans is not None and duration:
            spans.append((onset, onset + duration))
        if kind in _TYPES_WITHIN_EXTENT:
            own.annotated.append((onset, onset + duration))
    return dict(marks)


def read_uem(path: Path) -> dict[str, list[tuple[float, float]]]:
    """Each recording's (start, end) regions, from a file or a folder of .uem files."""
    regions = defaultdict(list)
    for place, fields in _rows(path, ".uem"):
        if len(fields) != 4:
            raise UserError(f"{place}: expected 'recording channel start end', found '{' '.join(fields)[:100]}'.")
        start, end = parse_seconds(fields[2], place), parse_seconds(fields[3], place)
        if end < start:
            raise UserError(f"{place}: the region ends before it starts. A UEM line has an end, not a duration.")
        regions[fields[0]].append((start, end))
    return dict(regions)


def write_rttm(path: Path, turns: Turns, channel: int = 1) -> None:
    def line(recording: str, turn: Turn) -> str:
        # Rounding the two ends, not the duration, keeps neighbours from overlapping.
        start, end = round(turn.start, 3), round(turn.end, 3)
        speaker = "_".join(turn.speaker.split())  # An enrolled name may hold spaces.
        return f"SPEAKER {recording} {channel} {start:.3f} {end - start:.3f} <NA> <NA> {speaker} <NA> <NA>"

    write_lines(path, (line(recording, turn) for recording in sorted(turns) for turn in turns[recording]))
