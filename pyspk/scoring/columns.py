"""Reading the two or three columns of a trial or score list, in blocks, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.text import line_blocks, numbered_lines

_TITLE = re.compile(
    r"(enrol+(ment)?|test|model|segment|utt(erance)?|file|path|wav|audio|sp(ea)?ke?r|trial|id|ref(erence)?|probe)"
    r"[ _-]?(id|utt|file|path|wav|[12ab])?|label|key|target(_?type)?|is_?target|same(_speaker)?|score|llr",
    re.IGNORECASE,
)


def _is_header(fields: list[str]) -> bool:
    """`utt1 utt2` and `utt1 utt2 target` may be real trials, so they count as such."""
    could_be_trial = fields[2:] in ([], ["target"]) and any(re.fullmatch(r"\w+\d", field) for field in fields[:2])
    return all(_TITLE.fullmatch(field) for field in fields) and not could_be_trial


def _cells(line: str, delimiter: str) -> list[str]:
    """The cells that are not empty."""
    cells = map(str.strip, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
    return [cell for cell in cells if cell]


class Codes:
    """Numbers the distinct strings of a column as they arrive."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self._blocks: list[Array] = []

    def add(self, column: Sequence[str]) -> None:
        names = self.names
        for name in dict.fromkeys(column):
            names.setdefault(name, len(names))
        self._blocks.append(np.fromiter(map(names.__getitem__, column), np.int32, len(column)))

    def codes(self) -> Array:
        return np.concatenate(self._blocks)


class Columns:
    """The first line sets the delimiter and the column count, and is passed over if it holds column titles."""

    def __init__(self, path: Path, widths: Sequence[int], layout: str, name: object) -> None:
        self.path, self.name, self._layout = path, name, layout
        number, line = next(numbered_lines(path), (0, ""))
        if not line:
            raise UserError(f"{name} is empty.")
        self._delimiter = None
        for delimiter in ",;":
            fields = _cells(line, delimiter)
            if len(fields) in widths and all(len(f.split()) == 1 or _TITLE.fullmatch(f) for f in fields):
                self._delimiter = delimiter
        first = self._split(line)
        self.width = len(first)
        if self.width not in widths:
            raise self._bad_line(number, line)
        self._first_line = number + _is_header(first)

    def _split(self, line: str) -> list[str]:
        return line.split() if self._delimiter is None else _cells(line, self._delimiter)

    def _bad_line(self, number: int, line: str) -> UserError:
        return UserError(f"{self.name}:{number}: expected {self._layout} on every line, found '{line.strip()[:80]}'.")

    def blocks(self) -> Iterator[list[list[str]]]:
        """Yield the columns of successive blocks of lines."""
        split = str.split if self._delimiter is None else self._split
        for first, lines in line_blocks(self.path):
            skipped = max(0, self._first_line - first)
            lines = lines[skipped:]
            if not set(map(len, map(split, lines))) <= {0, self.width}:
                number, line = next(
                    pair for pair in enumerate(lines, first + skipped) if len(split(pair[1])) not in (0, self.width)
                )
                raise self._bad_line(number, line)
            fields = list(chain.from_iterable(map(split, lines))) if self._delimiter else " ".join(lines).split()
            yield [fields[column :: self.width] for column in range(self.width)]

    def error_at(self, row: int, problem: str) -> UserError:
        """An error that names the line of the `row`-th record."""
        numbers = (n for n, line in numbered_lines(self.path) if n >= self._first_line and self._split(line))
        return UserError(f"{self.name}:{next(n for i, n in enumerate(numbers) if i == row)}: {problem}")
