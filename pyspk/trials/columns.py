"""Reading the columns of a trial or score list, in blocks, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from pyspk.data.folder import as_id
from pyspk.trials.fields import Fields, split_regular
from pyspk.trials.titles import is_header
from pyspk.util.errors import UserError
from pyspk.util.text import line_blocks, numbered_lines, text_blocks

_SAMPLED_ROWS = 1000
# As R writes tables.
_QUOTED_CELLS = re.compile(r'(?:^|\s)"[^"]+"([\t ])"[^"]+"(?:\s|$)')
_MAX_LINE_CHARACTERS = 100_000


def _cells(line: str, delimiter: str) -> list[str]:
    """Spaces within a cell become `_`, as they do in the ids of a folder's files."""
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [as_id(cell.strip()) for cell in cells]


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def _header_delimiter(first: str, second: str) -> str | None:
    """Tabs are as good as spaces, unless titles hold spaces or there are other columns, whose cells may."""
    needs_tabs = "\t" in first and len(first.split()) > 3 and first.count("\t") == second.count("\t")
    for delimiter in ",;\t" if needs_tabs else ",;":
        if is_header(_filled(_cells(first, delimiter)), _cells(second, delimiter)):
            return delimiter
    return None


def _record_delimiter(line: str, widths: Sequence[int]) -> str | None:
    """Ids may hold commas, and the cells of a spreadsheet spaces."""
    for delimiter in ";,":
        if len(_filled(_cells(line, delimiter))) in widths:
            has_spaces_in_cells = any(len(cell.split()) > 1 for cell in line.split(delimiter))
            if not has_spaces_in_cells or len(line.split()) not in widths:
                return delimiter
    return None


class Columns:
    """The first line sets the delimiter and the number of columns, which without titles must be one of `widths`.

    `expected` describes a line, and `name` the file, for messages.
    """

    def __init__(self, path: Path, widths: Sequence[int], expected: str, name: object) -> None:
        self.path, self.name, self._expected = path, name, expected
        blocks = line_blocks(path, _MAX_LINE_CHARACTERS)
        lines = (numbered for start, block in blocks for numbered in enumerate(block, start))
        head = list(islice(((number, line) for number, line in lines if line.strip().strip(",;")), 2))
        if not head:
            raise UserError(f"{name} is empty.")
        (number, first), second = head[0], head[1][1] if head[1:] else ""
        self.titles: list[str] = []
        self.delimiter = _header_delimiter(first, second)
        if quoted := _QUOTED_CELLS.search(first):
            self.delimiter = quoted[1]
            cells = _cells(first, self.delimiter)
            self.titles = cells if is_header(_filled(cells), _cells(second, self.delimiter)) else []
        elif self.delimiter:
            self.titles = _cells(first, self.delimiter)
        elif is_header(words := first.lstrip("# ").split(), second.split()):
            self.titles = words
        else:
            self.delimiter = _record_delimiter(first, widths)
        self._first_line = number + bool(self.titles)
        self.width = len(self.titles or self._split(first))
        if not self.titles and self.width not in widths:
            raise self._bad_line(number, first)

    def _split(self, line: str) -> list[str]:
        """Under titles a cell may be empty. Without them, empty cells do not count."""
        if self.delimiter is None:
            return line.split()
        cells = _cells(line, self.delimiter)
        if not self.titles or not any(cells):
            return _filled(cells)
        return cells if any(cells[self.width :]) else (cells + [""] * self.width)[: self.width]

    def _bad_line(self, number: int, line: str) -> UserError:
        expected = f"the {self.width} columns of the header" if self.titles else self._expected
        return UserError(f"{self.name}:{number}: expected {expected} on every line, found '{line.strip()[:80]}'.")

    def _records(self) -> Iterator[tuple[int, str]]:
        return ((n, line) for n, line in numbered_lines(self.path) if n >= self._first_line and self._split(line))

    def first_rows(self) -> list[list[str]]:
        rows = (self._split(line) for _, line in islice(self._records(), _SAMPLED_ROWS))
        return [row for row in rows if len(row) == self.width]

    def _split_lines(self, lines: list[str], first: int, wanted: Sequence[int]) -> list[Fields]:
        split = str.split if self.delimiter is None else self._split
        if self.delimiter or not set(map(len, map(split, lines))) <= {0, self.width}:
            for number, line in enumerate(lines, first):
                if (row := split(line)) and (len(row) != self.width or not all(row[column] for column in wanted)):
                    raise self._bad_line(number, line)
        fields = list(chain.from_iterable(map(split, lines))) if self.delimiter else " ".join(lines).split()
        return [fields[column :: self.width] for column in wanted]

    def blocks(self, wanted: Sequence[int]) -> Iterator[list[Fields]]:
        """Yield the `wanted` columns of successive blocks of lines."""
        for first, text in text_blocks(self.path, _MAX_LINE_CHARACTERS):
            skipped = self._first_line - first
            if skipped > 0:
                first, text = self._first_line, text.split("\n", skipped)[-1]
            regular = split_regular(text, self.delimiter, self.width, wanted)
            yield regular or self._split_lines(text.split("\n"), first, wanted)

    def unexpected_row(self, row: int) -> UserError:
        return self._bad_line(*next(islice(self._records(), row, None)))

    def error_at(self, row: int, problem: str) -> UserError:
        """An error that names the line of the `row`-th record."""
        number, _ = next(islice(self._records(), row, None))
        return UserError(f"{self.name}:{number}: {problem}")
