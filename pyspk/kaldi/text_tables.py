"""Text tables of `key value` lines: wav.scp, utt2spk, feats.scp and their kin."""

import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from pyspk.util.errors import UserError
from pyspk.util.files import write_lines
from pyspk.util.text import numbered_lines

Table = dict[str, str]
_MAX_COUNTED_COLUMNS = 100


def read_table(path: Path, columns: Collection[int] = (), drop_repeats: bool = False) -> Table:
    """Map each line's first word to the rest, in file order.

    With `columns`, each line must have one of those column counts; without, the rest is kept verbatim.
    `drop_repeats` lets through a key that comes again with the same value.
    """
    table: Table = {}
    for number, line in numbered_lines(path):
        fields = line.split(None, _MAX_COUNTED_COLUMNS) if columns else line.split(None, 1)
        if len(fields) not in (columns or (2,)):
            expected = " or ".join(map(str, columns)) or "at least 2"
            found = len(fields) if len(fields) <= _MAX_COUNTED_COLUMNS else "many more"
            raise UserError(
                f"{path}:{number}: expected {expected} columns, found {found}: '{line[:80]}'. "
                "Columns are separated by spaces or tabs, and ids hold neither."
            )
        key, value = fields[0], " ".join(fields[1:])
        if key in table and not (drop_repeats and table[key] == value):
            raise UserError(f"{path}:{number}: duplicate key '{key[:80]}'. Remove one of its lines, or rename it.")
        table[sys.intern(key)] = value  # The tables of a directory share their keys.
    return table


def write_table(path: Path, table: Mapping[str, object]) -> None:
    """Write in Kaldi's order: sorting by code point equals sorting UTF-8 bytes."""
    write_lines(path, (f"{key} {table[key]}" for key in sorted(table)))


def read_counts(path: Path) -> dict[str, int]:
    """A table of positive integers, such as num_utts.ark."""
    table = read_table(path, (2,))
    for key, value in table.items():
        if not (value.isdecimal() and int(value) > 0):
            raise UserError(f"{path}: the count of '{key}' is '{value}', not a positive integer.")
    return {key: int(value) for key, value in table.items()}
