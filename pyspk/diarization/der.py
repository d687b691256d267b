"""Diarization error rate and Jaccard error rate, computed on exact times."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from pyspk.diarization.rttm import Regions, Turns
from pyspk.diarization.turns import TIME_PRECISION, Turn, join_spans, spans_by_speaker
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Errors:
    """Times in seconds. `speech` is the scored reference time, in which overlap counts once for each speaker.

    `jaccard` is the sum of the Jaccard errors of the scored reference speakers.
    """

    speech: float = 0.0
    missed: float = 0.0
    false_alarm: float = 0.0
    confusion: float = 0.0
    jaccard: float = 0.0
    reference_speakers: int = 0
    hypothesis_speakers: int = 0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def _percent(self, seconds: float) -> float:
        """Without reference speech, any error counts as 100%."""
        return 100 * (seconds / self.speech if self.speech else float(seconds > 0))

    @property
    def der(self) -> float:
        return self._percent(self.missed + self.false_alarm + self.confusion)

    @property
    def jer(self) -> float:
        return 100 * self.jaccard / self.reference_speakers if self.reference_speakers else self.der

    def as_json(self) -> dict[str, float]:
        return {
            "der": self.der,
            "missed": self._percent(self.missed),
            "false_alarm": self._percent(self.false_alarm),
            "confusion": self._percent(self.confusion),
            "jer": self.jer,
            "speech_seconds": self.speech,
            "reference_speakers": self.reference_speakers,
            "hypothesis_speakers": self.hypothesis_speakers,
        }


@dataclass(frozen=True)
class Comparison:
    """`matches` gives the reference speaker of each hypothesis speaker that has one.

    `mistakes` holds the (start, end) spans (n, 2) of each kind of error.
    """

    errors: Errors
    matches: dict[str, str]
    mistakes: dict[str, Array]


def _covered(groups: Iterable[Array], middles: Array) -> sparse.csr_array:
    """(groups, pieces): 1 where one of a group's disjoint spans covers the piece with that middle."""
    rows = [
        np.concatenate([np.zeros(0, int), *(np.arange(*ends) for ends in np.searchsorted(middles, spans))])
        for spans in groups
    ]
    columns = np.concatenate([np.zeros(0, int), *rows])
    row_starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((np.ones(len(columns)), columns, row_starts), shape=(len(rows), len(middles)))


def compare(
    reference: Sequence[Turn],
    hypothesis: Sequence[Turn],
    regions: Sequence[tuple[float, float]] | None = None,
    collar: float = 0.0,
    skip_overlap: bool = False,
) -> Comparison:
    """Score one recording, within `regions` if there are any.

    `collar` seconds on each side of each reference boundary are not scored.
    """
    true_spans, found_spans = spans_by_speaker(reference), spans_by_speaker(hypothesis)
    boundaries = [time for spans in true_spans.values() for time in spans.ravel()]
    collars = join_spans((time - collar, time + collar) for time in boundaries)
    allowed = join_spans(regions or [])

    # Between two neighbouring edges, nothing changes.
    edges = np.unique(np.concatenate([*true_spans.values(), *found_spans.values(), collars, allowed]))
    middles, seconds = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    true, found = _covered(true_spans.values(), middles), _covered(found_spans.values(), middles)
    true_count, found_count = true.sum(axis=0), found.sum(axis=0)
    in_collar, in_regions = _covered([collars, allowed], middles).toarray() > 0
    seconds[in_collar | (seconds < TIME_PRECISION)] = 0
    if regions is not None:
        seconds[~in_regions] = 0
    if skip_overlap:
        seconds[true_count > 1] = 0

    shared = (true.multiply(seconds) @ found.T).toarray()
    true_time, found_time = true @ seconds, found @ seconds
    union = true_time[:, None] + found_time - shared
    overlap_ratio = shared / np.maximum(union, TIME_PRECISION)
    # Of mappings that share equally much time, the one with the lower Jaccard error wins, whatever the names are.
    rows, columns = linear_sum_assignment(shared + TIME_PRECISION * overlap_ratio, maximize=True)
    right_count = true[rows].multiply(found[columns]).sum(axis=0)
    wrong_counts = {
        "missed": np.maximum(true_count - found_count, 0),
        "false alarm": np.maximum(found_count - true_count, 0),
        "confusion": np.minimum(true_count, found_count) - right_count,
    }
    errors = Errors(
        speech=float(true_time.sum()),
        missed=float(wrong_counts["missed"] @ seconds),
        false_alarm=float(wrong_counts["false alarm"] @ seconds),
        confusion=float(wrong_counts["confusion"] @ seconds),
        jaccard=max(float(np.count_nonzero(true_time) - overlap_ratio[rows, columns].sum()), 0.0),
        reference_speakers=int(np.count_nonzero(true_time)),
        hypothesis_speakers=int(np.count_nonzero(found_time)),
    )
    true_names, found_names = list(true_spans), list(found_spans)
    pairs = zip(rows, columns, strict=True)
    matches = {found_names[column]: true_names[row] for row, column in pairs if shared[row, column]}
    pieces = np.column_stack([edges[:-1], edges[1:]])
    mistakes = {kind: join_spans(pieces[counts * seconds > 0].tolist()) for kind, counts in wrong_counts.items()}
    return Comparison(errors, matches, mistakes)


def _scored_recordings(reference: Turns, hypothesis: Turns, regions: Regions | None) -> list[str]:
    if not reference:
        raise UserError("the reference has no SPEAKER lines, so there is nothing to score against.")
    for name, other in (("hypothesis", hypothesis), ("UEM", regions)):
        if other and not reference.keys() & other.keys():
            raise UserError(
                f"the reference and the {name} share no recording: one has {first_few(sorted(reference))}, the other "
                f"{first_few(sorted(other))}. A recording's id is its file's name without the suffix."
            )
    if regions is not None and not regions:
        raise UserError("the UEM has no regions, so there is nothing to score.")
    scored = reference.keys() if regions is None else regions.keys()
    if left_out := sorted((reference.keys() | hypothesis.keys()) - scored):
        source = "reference" if regions is None else "UEM"
        log.warning("Not scored, as the %s lacks them: %d recordings (%s)", source, len(left_out), first_few(left_out))
    if lacking := sorted((scored & reference.keys()) - hypothesis.keys()):
        log.warning("Counted as missed, as the hypothesis lacks them: %d (%s)", len(lacking), first_few(lacking))
    return sorted(scored)


def compare_recordings(
    reference: Turns, hypothesis: Turns, regions: Regions | None = None, collar: float = 0.0, skip_overlap: bool = False
) -> dict[str, Comparison]:
    """Score the recordings of `regions`, or else those of the reference."""
    if not 0 <= collar < np.inf:
        raise UserError(f"the collar is a number of seconds from 0 up, not {collar}.")
    return {
        recording: compare(
            reference.get(recording, []),
            hypothesis.get(recording, []),
            None if regions is None else regions[recording],
            collar,
            skip_overlap,
        )
        for recording in _scored_recordings(reference, hypothesis, regions)
    }


def total_errors(comparisons: Iterable[Comparison]) -> Errors:
    return sum((comparison.errors for comparison in comparisons), Errors())


def format_table(title: str, rows: Sequence[tuple[str, Errors]]) -> str:
    """`title` heads the column of the rows' names."""
    lines: list[tuple[str, ...]]
    lines = [(title, "speakers", "found", "speech s", "missed %", "false alarm %", "confusion %", "DER %", "JER %")]
    for name, errors in rows:
        values = errors.as_json()
        rates = (f"{values[key]:.2f}" for key in ("missed", "false_alarm", "confusion", "der", "jer"))
        counts = str(errors.reference_speakers), str(errors.hypothesis_speakers)
        lines.append((name, *counts, f"{errors.speech:.1f}", *rates))
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)
