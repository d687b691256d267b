"""A page that shows who speaks when, beside the reference if there is one. It is one file with nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from pyspk.diarization.der import Comparison, Errors, total_errors
from pyspk.diarization.rttm import Turns
from pyspk.diarization.turns import Turn, spans_by_speaker
from pyspk.util.arrays import Array
from pyspk.util.files import write_lines

_GOLDEN_ANGLE = 137.5
_FIRST_HUE = 210


@dataclass(frozen=True)
class Lane:
    """`kind` is "found", "reference" or "mistake". `spans` (n, 2) are (start, end) in seconds."""

    name: str
    kind: str
    spans: Array
    hue: float = 0

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.spans)


@dataclass(frozen=True)
class Chart:
    recording: str
    lanes: list[Lane]
    errors: Errors | None

    @property
    def seconds(self) -> float:
        return max([1.0, *(end for lane in self.lanes for _, end in lane.spans)])


def _clock(seconds: float, decimals: int) -> str:
    minutes, rest = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    tail = f"{rest:0{3 + decimals}.{decimals}f}"
    return f"{hours}:{minutes:02}:{tail}" if hours else f"{minutes}:{tail}"


def _chart(recording: str, found: Sequence[Turn], reference: Sequence[Turn], comparison: Comparison | None) -> Chart:
    """A speaker's lane lies above that of the reference speaker it is matched with, in the same colour."""
    found_spans, true_spans = spans_by_speaker(found), spans_by_speaker(reference)
    matches = comparison.matches if comparison else {}
    pairs: list[tuple[str | None, str | None]] = [(speaker, matches.get(speaker)) for speaker in found_spans]
    pairs += [(None, speaker) for speaker in true_spans if speaker not in matches.values()]
    lanes = []
    for number, (speaker, true_speaker) in enumerate(pairs):
        hue = (_FIRST_HUE + number * _GOLDEN_ANGLE) % 360
        if speaker is not None:
            lanes.append(Lane(speaker, "found", found_spans[speaker], hue))
        if true_speaker is not None:
            lanes.append(Lane(true_speaker, "reference", true_spans[true_speaker], hue))
    if comparison is None:
        return Chart(recording, lanes, None)
    lanes += [Lane(kind, "mistake", spans) for kind, spans in comparison.mistakes.items()]
    return Chart(recording, lanes, comparison.errors)


def write_timeline(
    target: Path,
    found: Turns,
    reference: Turns | None = None,
    comparisons: Mapping[str, Comparison] | None = None,
    scoring: str = "",
) -> None:
    """With a reference, the recordings of `comparisons` are shown. `scoring` says how they were scored."""
    reference, comparisons = reference or {}, comparisons or {}
    charts = [
        _chart(recording, found.get(recording, []), reference.get(recording, []), comparisons.get(recording))
        for recording in sorted(comparisons or found)
    ]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("pyspk.report", "."), autoescape=True)
    total = total_errors(comparisons.values()) if comparisons else None
    page = templates.get_template("timeline.html").render(charts=charts, total=total, scoring=scoring, clock=_clock)
    write_lines(target, [page])
