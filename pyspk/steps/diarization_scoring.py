"""Scoring RTTM files against a reference."""

from dataclasses import dataclass
from pathlib import Path

from pyspk.diarization.der import Comparison, compare_recordings
from pyspk.diarization.rttm import read_marks, read_rttm, read_uem
from pyspk.jobs.outputs import writing_file


@dataclass(frozen=True)
class DerOptions:
    collar: float
    skip_overlap: bool = False
    uem: Path | None = None

    def describe(self) -> str:
        overlap = "is not scored" if self.skip_overlap else "is scored"
        return f"The collar is {self.collar:g} s on each side, and overlapping speech {overlap}."


def score_rttm(
    reference: Path, hypothesis: Path, options: DerOptions, timeline: Path | None = None
) -> dict[str, Comparison]:
    """By recording. `timeline` is where the page goes."""
    true_turns, found_turns = read_rttm(reference), read_rttm(hypothesis)
    regions = read_uem(options.uem) if options.uem else None
    marks = read_marks(reference)
    comparisons = compare_recordings(true_turns, found_turns, regions, options.collar, options.skip_overlap, marks)
    if timeline:
        from pyspk.report.timeline import Page, write_timeline

        inputs = [path for path in (reference, hypothesis, options.uem) if path]
        files = [file for path in inputs for file in (path, *path.glob("*.rttm"), *path.glob("*.uem"))]
        with writing_file(timeline, files) as path:
            write_timeline(path, Page(timeline, found_turns, true_turns, comparisons, options.describe()))
    return comparisons
