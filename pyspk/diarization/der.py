"""Diarization and Jaccard error rates, on exact times. DER is that of md-eval, and JER that of dscore."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from pyspk.diarization.marks import Marks
from pyspk.diarization.rttm import Regions, Turns
from pyspk.diarization.turns import MAX_SECONDS, TIME_PRECISION, Turn, join_spans, lie_within, spans_by_speaker
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)
# Mapping takes the product of the two files' speakers in memory.
MAX_SPEAKERS, MAX_SPEAKERS_AT_ONCE = 2000, 100


@dataclass(frozen=True)
class Errors:
    """Times in seconds. `speech` is the scored reference time, in which overlap counts once for each speaker.

    `jaccard` is the sum of the Jaccard errors of the reference speakers.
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
        if not self.reference_speakers:
            return 100.0 if self.hypothesis_speakers else 0.0
        return 100 * self.jaccard / self.reference_speakers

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


def _within(spans: Iterable[Sequence[float]], middles: Array) -> Array:
    """(pieces,): whether any of the spans covers the piece with that middle."""
    return lie_within(join_spans(spans), middles)


def _shared_time(true: sparse.csr_array, found: sparse.csr_array, seconds: Array) -> tuple[Array, Array]:
    """For each (reference, hypothesis) pair of speakers: the time that they share, and its Jaccard index."""
    shared = (true.multiply(seconds) @ found.T).toarray()
    union = (true @ seconds)[:, None] + found @ seconds - shared
    return shared, shared / np.maximum(union, TIME_PRECISION)


def compare(
    reference: Sequence[Turn],
    hypothesis: Sequence[Turn],
    regions: Sequence[tuple[float, float]] | None = None,
    collar: float = 0.0,
    skip_overlap: bool = False,
    marks: Marks | None = None,
) -> Comparison:
    """Score one recording. Without `regions`, DER covers the reference's extent, and JER that of both.

    `collar` seconds on each side of each reference boundary are left out of DER.
    """
    marks = marks or Marks()
    true_spans, found_spans = spans_by_speaker(reference), spans_by_speaker(hypothesis)
    boundaries = np.concatenate([np.zeros((0, 2)), *true_spans.values()]).ravel()
    annotated = np.append(boundaries, marks.annotated)
    extent = [(annotated.min(), annotated.max())] if len(annotated) else []
    forgiven = [*((time - collar, time + collar) for time in boundaries), *marks.non_lexical_zones(boundaries)]

    # Between two neighbouring edges, nothing changes.
    limits = np.reshape([*extent, *(regions or []), *marks.no_score, *forgiven], (-1, 2))
    edges = np.unique(np.concatenate([*true_spans.values(), *found_spans.values(), limits]))
    middles, lengths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    true, found = _covered(true_spans.values(), middles), _covered(found_spans.values(), middles)
    true_count, found_count = true.sum(axis=0), found.sum(axis=0)
    lengths[_within(marks.no_score, middles) | (lengths < TIME_PRECISION)] = 0
    evaluated = lengths * _within(extent if regions is None else regions, middles)
    seconds = evaluated * ~_within(forgiven, middles)
    if skip_overlap:
        seconds[true_count > 1] = 0

    jer_seconds = lengths if regions is None else evaluated
    jaccard = _shared_time(true, found, jer_seconds)[1]
    true_speakers, found_speakers = (int(np.count_nonzero(each @ jer_seconds)) for each in (true, found))
    jaccard_error = true_speakers - jaccard[linear_sum_assignment(jaccard, maximize=True)].sum()

    # Speakers are mapped before the collars are removed. Ties go to the higher Jaccard index, whatever the names are.
    shared, tie_break = _shared_time(true, found, evaluated)
    rows, columns = linear_sum_assignment(shared + TIME_PRECISION * tie_break, maximize=True)
    right_count = true[rows].multiply(found[columns]).sum(axis=0)
    wrong_counts = {
        "missed": np.maximum(true_count - found_count, 0),
        "false alarm": np.maximum(found_count - true_count, 0),
        "confusion": np.minimum(true_count, found_count) - right_count,
    }
    errors = Errors(
        speech=float(true_count @ seconds),
        missed=float(wrong_counts["missed"] @ seconds),
        false_alarm=float(wrong_counts["false alarm"] @ seconds),
        confusion=float(wrong_counts["confusion"] @ seconds),
        jaccard=max(float(jaccard_error), 0.0),
        reference_speakers=true_speakers,
        hypothesis_speakers=found_speakers,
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


def _check_size(turns: Sequence[Turn], name: str) -> None:
    by_speaker = spans_by_speaker(turns)
    if len(by_speaker) > MAX_SPEAKERS:
        raise UserError(f"{name} has {len(by_speaker):,} speakers, and the limit is {MAX_SPEAKERS:,}. Check column 8.")
    starts, ends = np.sort(np.concatenate([np.zeros((0, 2)), *by_speaker.values()]), axis=0).T
    at_once = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts + TIME_PRECISION)
    if at_once.max(initial=0) > MAX_SPEAKERS_AT_ONCE:
        raise UserError(
            f"{name} has {at_once.max():,} speakers at once, and the limit is {MAX_SPEAKERS_AT_ONCE}. "
            "Column 5 is a duration, not an end."
        )


def compare_recordings(
    reference: Turns,
    hypothesis: Turns,
    regions: Regions | None = None,
    collar: float = 0.0,
    skip_overlap: bool = False,
    marks: Mapping[str, Marks] | None = None,
) -> dict[str, Comparison]:
    """Score the recordings of `regions`, or else those of the reference."""
    if not 0 <= collar <= MAX_SECONDS:
        raise UserError(f"the collar is a number of seconds from 0 to {MAX_SECONDS:,}, not {collar}.")
    comparisons = {}
    for recording in _scored_recordings(reference, hypothesis, regions):
        true, found = reference.get(recording, []), hypothesis.get(recording, [])
        _check_size(true, f"the reference of '{recording}'")
        _check_size(found, f"the hypothesis of '{recording}'")
        own_regions = None if regions is None else regions[recording]
        comparisons[recording] = compare(true, found, own_regions, collar, skip_overlap, (marks or {}).get(recording))
    return comparisons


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
