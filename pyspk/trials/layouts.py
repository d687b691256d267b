"""Which columns of a trial or score list hold the ids, the label and the score."""

from collections.abc import Callable
from typing import NamedTuple

from pyspk.trials.columns import Columns
from pyspk.trials.labels import LABEL_WORDS
from pyspk.trials.titles import is_number, titled_columns
from pyspk.util.errors import UserError


class Layout(NamedTuple):
    """Column numbers."""

    enroll: int
    test: int
    label: int | None = None
    score: int | None = None


# By the number of columns. Kaldi's and VoxSRC's; WeSpeaker's, SpeechBrain's and others; WeSpeaker's normalised scores.
_SCORE_LAYOUTS = {
    3: [Layout(0, 1, score=2), Layout(1, 2, score=0)],
    4: [Layout(0, 1, 3, 2), Layout(0, 1, 2, 3), Layout(1, 2, 0, 3), Layout(1, 2, 3, 0), Layout(2, 3, 0, 1)],
    8: [Layout(0, 1, 3, 2)],
}
# WeSpeaker's normalised scores have quality measures.
IMPLIED_TITLES = {8: ["", "", "", "", "enroll_magnitude", "test_magnitude", "enroll_cohort_mean", "test_cohort_mean"]}
TRIAL_WIDTHS = (2, *_SCORE_LAYOUTS)
SCORE_WIDTHS = tuple(_SCORE_LAYOUTS)


def titled_layout(columns: Columns) -> Layout:
    """Where the titles do not say which side is which, the enrolment comes first."""
    found = titled_columns(columns.titles)
    for role, numbers in found.items():
        if len(numbers) > 1:
            first, second = (columns.titles[number] for number in numbers[:2])
            raise UserError(f"{columns.name}: '{first}' and '{second}' could both be the {role} column. Rename one.")
    roles = {role: number for role, [number] in found.items()}
    unused = [number for number, title in enumerate(columns.titles) if title and number not in roles.values()]
    lacking = [side for side in ("enroll", "test") if side not in roles]
    if lacking and len(unused) != len(lacking):
        raise UserError(
            f"{columns.name}: its header does not say which columns hold the ids. Title them 'enroll' and 'test'."
        )
    return Layout(**roles, **dict(zip(lacking, unused, strict=False)))


def _fits(layout: Layout, rows: list[list[str]]) -> bool:
    labels_fit = layout.label is None or all(row[layout.label].lower() in LABEL_WORDS for row in rows)
    return labels_fit and layout.score is not None and is_number(rows[0][layout.score])


def score_layout(columns: Columns, is_trial: Callable[[str, str], bool] = lambda enroll, test: False) -> Layout:
    """Of a list without titles, judged by its first rows. Where ids are numbers too, `is_trial` tells them."""
    rows = columns.first_rows()
    fitting = [layout for layout in _SCORE_LAYOUTS[columns.width] if _fits(layout, rows)]
    if len(fitting) > 1:
        matches = [sum(is_trial(row[layout.enroll], row[layout.test]) for row in rows) for layout in fitting]
        fitting = [layout for layout, count in zip(fitting, matches, strict=True) if count == max(matches)]
    if columns.width == 3:  # If neither fits, reading it as Kaldi's names the faulty value.
        return (fitting or _SCORE_LAYOUTS[3])[0]
    if not fitting:
        raise columns.unexpected_row(0)
    if len(fitting) > 1:
        raise UserError(
            f"{columns.name}: the labels cannot be told from the scores. "
            "Add a first line that names the columns, such as 'enroll test score label'."
        )
    return fitting[0]
