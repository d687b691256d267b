"""A page that shows who says what and when, beside the reference if there is one. It fetches only the audio."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import jinja2
import numpy as np

from pyspk.data.audio import AUDIO_SUFFIXES, plain_file
from pyspk.data.folder import as_id
from pyspk.diarization.der import Comparison, Errors, total_errors
from pyspk.diarization.rttm import Turns
from pyspk.diarization.transcripts.segments import Segment
from pyspk.diarization.turns import TIME_PRECISION, join_spans, spans_by_speaker
from pyspk.util.arrays import Array
from pyspk.util.files import write_lines

_GOLDEN_ANGLE = 137.5
_FIRST_HUE = 210


@dataclass(frozen=True)
class Page:
    """`location` is where it will lie. With a reference, the recordings of `comparisons` are shown.

    scoring: says how they were scored.
    audio: each recording's file or wav.scp value, where that is known.
    """

    location: Path
    found: Turns
    reference: Turns = field(default_factory=dict)
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    scoring: str = ""
    transcripts: Mapping[str, Sequence[Segment]] = field(default_factory=dict)
    audio: Mapping[str, str | Path] = field(default_factory=dict)

    @cached_property
    def _audio_beside(self) -> dict[str, Path]:
        files = sorted(self.location.parent.glob("*"))
        return {as_id(file.stem): file for file in files if file.suffix.lower() in AUDIO_SUFFIXES}

    def audio_links(self, recording: str) -> list[str]:
        """Relative URLs to try: where the file is now, and beside the page, in case both are moved."""
        entry = self.audio.get(recording) or self._audio_beside.get(recording)
        file = plain_file(entry) if isinstance(entry, str) else entry
        if file is None or not os.path.isfile(file):  # noqa: PTH113 (false, too, for a name that is too long)
            return []
        places = dict.fromkeys([os.path.relpath(file, self.location.parent), Path(file).name])
        return [quote(os.fsencode(place)) for place in places]


@dataclass(frozen=True)
class Lane:
    """`kind` is "found", "text", "reference", "overlap" or "mistake". `spans` (n, 2) are (start, end) in seconds."""

    name: str
    kind: str
    spans: Array
    hue: float = 0
    texts: Sequence[str] = ()

    @property
    def seconds(self) -> float:
        return float(np.diff(self.spans).sum())


@dataclass(frozen=True)
class Chart:
    recording: str
    lanes: list[Lane]
    errors: Errors | None
    transcript: Sequence[Segment]
    audio_links: list[str]

    @property
    def seconds(self) -> float:
        return max([1.0, *(lane.spans.max(initial=0) for lane in self.lanes)])

    @cached_property
    def hues(self) -> dict[str, float]:
        return {lane.name: lane.hue for lane in self.lanes if lane.kind == "found"}


def _clock(seconds: float, decimals: int) -> str:
    minutes, rest = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    tail = f"{rest:0{3 + decimals}.{decimals}f}"
    return f"{hours}:{minutes:02}:{tail}" if hours else f"{minutes}:{tail}"


def _overlap(spans: Mapping[str, Array]) -> Array:
    """(n, 2): where several speakers talk."""
    starts, ends = np.sort(np.concatenate([np.zeros((0, 2)), *spans.values()]), axis=0).T
    shared = np.column_stack([starts[1:], ends[:-1]])
    return join_spans(shared[shared[:, 1] - shared[:, 0] > TIME_PRECISION].tolist())


def _chart(page: Page, recording: str) -> Chart:
    """A speaker's lane lies above their words and the reference speaker they are matched with, in the same colour."""
    found_spans, true_spans = (spans_by_speaker(turns.get(recording, [])) for turns in (page.found, page.reference))
    comparison, transcript = page.comparisons.get(recording), page.transcripts.get(recording, [])
    matches = comparison.matches if comparison else {}
    pairs: list[tuple[str | None, str | None]] = [(speaker, matches.get(speaker)) for speaker in found_spans]
    pairs += [(None, speaker) for speaker in true_spans if speaker not in matches.values()]
    lanes = []
    for number, (speaker, true_speaker) in enumerate(pairs):
        hue = (_FIRST_HUE + number * _GOLDEN_ANGLE) % 360
        if speaker is not None:
            lanes.append(Lane(speaker, "found", found_spans[speaker], hue))
            if said := [segment for segment in transcript if segment.speaker == speaker]:
                spans = np.array([(segment.start, segment.end) for segment in said])
                lanes.append(Lane(speaker, "text", spans, hue, [segment.text for segment in said]))
        if true_speaker is not None:
            lanes.append(Lane(true_speaker, "reference", true_spans[true_speaker], hue))
    overlaps = {"overlap": _overlap(found_spans), "reference overlap": _overlap(true_spans)}
    lanes += [Lane(name, "overlap", spans) for name, spans in overlaps.items() if len(spans)]
    if comparison:
        lanes += [Lane(kind, "mistake", spans) for kind, spans in comparison.mistakes.items()]
    return Chart(recording, lanes, comparison.errors if comparison else None, transcript, page.audio_links(recording))


def write_timeline(target: Path, page: Page) -> None:
    charts = [_chart(page, recording) for recording in sorted(page.comparisons or page.found)]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("pyspk.report", "."), autoescape=True)
    total = total_errors(page.comparisons.values()) if page.comparisons else None
    template = templates.get_template("timeline.html")
    write_lines(target, [template.render(charts=charts, total=total, scoring=page.scoring, clock=_clock)])
