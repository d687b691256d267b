"""Splitting trials by what a `utt2*` or `spk2*` table says about their two sides."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from pathlib import Path
from typing import Literal, Self

import numpy as np

from pyspk.evaluation.bootstrap import speaker_of
from pyspk.evaluation.condition_files import parse_numbers, read_condition_files, read_conditions
from pyspk.kaldi.text_tables import Table
from pyspk.trials.lists import Trials, find_id
from pyspk.util.arrays import Array, group_rows, number_names
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)
Side = Literal["both", "enroll", "test"]
_DURATION_EDGES = (1.0, 2.0, 5.0, 10.0, 20.0)
_UNLISTED = -1
# More distinct numbers than this are a measure, such as an age, and not the names of conditions.
_MAX_NUMBERED_CONDITIONS = 10
# More conditions than this make too many pairs to list each.
_MAX_PAIRED_CONDITIONS = 4
# A table with more conditions than this is shown only when it is asked for.
_MAX_AUTOMATIC_CONDITIONS = 20
_EDGE = r"-?\d+(?:\.\d+)?"
_WITH_EDGES = re.compile(rf"(.+):({_EDGE}(?:,{_EDGE})*)")


@dataclass(frozen=True)
class ConditionTable:
    """`conditions` are in the order to show them. `positions` maps an utterance or a speaker to one of them."""

    name: str
    conditions: list[str]
    positions: Mapping[str, int]
    is_of_durations: bool = False

    @property
    def is_of_speakers(self) -> bool:
        return self.name.startswith("spk2")

    @classmethod
    def read(cls, path: Path, edges: Sequence[float] = ()) -> Self:
        values = read_conditions(path)
        try:
            return cls.of(path.name, values, edges)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None

    @classmethod
    def of(cls, name: str, values: Table, edges: Sequence[float] = ()) -> Self:
        """Numbers are put into ranges: between `edges`, or by default the quartiles if there are many."""
        numbers, unit, others = parse_numbers(values)
        others.pop(next(iter(values)), None)  # It may be a header.
        is_of_durations, distinct = name.startswith("utt2dur"), sorted(set(numbers.values()))
        is_measure = len(distinct) > max(_MAX_NUMBERED_CONDITIONS, len(set(others.values())))
        if others and (edges or is_of_durations or is_measure):
            key, value = next(iter(others.items()))
            raise UserError(f"'{key}' has '{value}', which is not a number. Write NA for a missing value.")
        if is_of_durations:
            return cls.of_durations(name, numbers, edges or _DURATION_EDGES)
        if others or not numbers:
            conditions, positions = number_names(list(values.values()))
            return cls(name, conditions, dict(zip(values, positions.tolist(), strict=True)))
        array, unit = np.array(list(numbers.values())), unit and f" {unit}"
        if edges or is_measure:
            quartiles = np.quantile(array, [0.25, 0.5, 0.75], method="higher").tolist()
            conditions, positions = _ranges(array, edges or quartiles, unit)
        else:
            conditions, positions = [f"{number:.15g}{unit}" for number in distinct], np.searchsorted(distinct, array)
        return cls(name, conditions, dict(zip(numbers, positions.tolist(), strict=True)))

    @classmethod
    def of_durations(cls, name: str, seconds: Mapping[str, float], edges: Sequence[float] = _DURATION_EDGES) -> Self:
        conditions, positions = _ranges(np.array(list(seconds.values())), edges, " s")
        return cls(name, conditions, dict(zip(seconds, positions.tolist(), strict=True)), is_of_durations=True)

    def split(self, trials: Trials, utt2spk: Mapping[str, str], side: Side = "both") -> dict[str, Array]:
        """The numbers of the trials in each condition. Every trial is in exactly one.

        With "both", a trial has the condition that its sides share, or that of the pair; for durations, the shorter.
        A side of which the table lists no id at all, such as speakers' enrolments in a `utt2*` table, does not count.
        """
        enroll = self._look_up(trials.enroll_ids, utt2spk)[trials.enroll]
        test = self._look_up(trials.test_ids, utt2spk)[trials.test]
        asked = {"enroll": [enroll], "test": [test], "both": [enroll, test]}[side]
        listed = [positions for positions in asked if (positions != _UNLISTED).any()]
        if not listed:
            hint = " A spk2* table needs utt2spk beside it, or --utt2spk." if self.is_of_speakers else ""
            raise UserError(
                f"{self.name} lists none of the ids in the trials. It has {first_few(self.positions)}; "
                f"they have {first_few(trials.enroll_ids if side == 'enroll' else trials.test_ids)}.{hint}"
            )
        names, positions = self._combine(np.minimum(listed[0], listed[-1]), np.maximum(listed[0], listed[-1]))
        return {names[positions[rows[0]]]: rows for rows in group_rows(positions)}

    def _look_up(self, ids: Sequence[str], utt2spk: Mapping[str, str]) -> Array:
        if self.is_of_speakers:
            ids = [speaker_of(name, utt2spk) for name in ids]
        keys = [find_id(name, self.positions) for name in ids]
        return np.array([_UNLISTED if key is None else self.positions[key] for key in keys])

    def _combine(self, lower: Array, higher: Array) -> tuple[list[str], Array]:
        """Names for the conditions of trials, and each trial's position among them."""
        names, positions = list(self.conditions), lower.copy()
        present = np.setdiff1d(np.union1d(lower, higher), [_UNLISTED]).tolist()  # A header's title is not.
        if self.is_of_durations:
            pass  # The lower position is the shorter side.
        elif len(present) <= _MAX_PAIRED_CONDITIONS:
            for first, second in combinations(present, 2):
                positions[(lower == first) & (higher == second)] = len(names)
                names.append(f"{self.conditions[first]} against {self.conditions[second]}")
        else:
            positions[lower != higher] = len(names)
            names.append("(sides differ)")
        positions[lower == _UNLISTED] = len(names)
        return [*names, "(not listed)"], positions


def path_and_edges(argument: str) -> tuple[Path, list[float]]:
    """`argument` is a table's path, or `PATH:2,5,10` to put its numbers into ranges with these edges."""
    match = _WITH_EDGES.fullmatch(argument)
    if match is None or Path(argument).exists():
        return Path(argument), []
    return Path(match[1]), [float(edge) for edge in match[2].split(",")]


def _ranges(numbers: Array, edges: Sequence[float], unit: str) -> tuple[list[str], Array]:
    """The names of the ranges, and the range of each number. A range includes its lower edge."""
    edges = sorted(set(edges))
    inner = [f"{low:g} to {high:g}{unit}" for low, high in pairwise(edges)]
    names = [f"under {edges[0]:g}{unit}", *inner, f"{edges[-1]:g}{unit} or more"]
    return names, np.searchsorted(edges, numbers, side="right")


def condition_tables_in(test_dir: Path, enroll_dir: Path | None = None) -> list[ConditionTable]:
    """The tables of the test data that have a few conditions. Enrolment data adds its speakers to them."""
    files = read_condition_files(test_dir)
    for name, values in (read_condition_files(enroll_dir) if enroll_dir else {}).items():
        if name.startswith("spk2"):
            files[name] = values | files.get(name, {})
    tables = []
    for name, values in files.items():
        try:
            table = ConditionTable.of(name, values)
        except UserError as error:
            log.warning("There will be no results by %s: %s", name, error)
            continue
        if len(table.conditions) > _MAX_AUTOMATIC_CONDITIONS:
            log.info("%s has %d conditions. For results by them, pass --by.", name, len(table.conditions))
        elif len(set(table.positions.values())) > 1:
            tables.append(table)
    return tables
