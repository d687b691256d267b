"""A table of strings as aligned text, Markdown, LaTeX or CSV."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_LATEX_SPECIALS = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, a bracket or a star would belong to the line break before it.
    "*": "{*}",
    "±": r"$\pm$",
}
Row = Sequence[str]


def spreadsheet_text(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@dataclass(frozen=True)
class TextTable:
    """The first `name_columns` columns hold names and align left; the others hold numbers."""

    headings: Row
    rows: Sequence[Row]
    name_columns: int = 1

    def text(self) -> str:
        return "\n".join("  ".join(row).rstrip() for row in self._padded(str))

    def markdown(self) -> str:
        headings, *rows = self._padded(lambda cell: re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell))
        rules = [
            "-" * len(cell) if column < self.name_columns else "-" * (len(cell) - 1) + ":"
            for column, cell in enumerate(headings)
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rules, *rows))

    def latex(self) -> str:
        """A tabular for the booktabs package."""
        padded = self._padded(lambda cell: cell.translate(str.maketrans(_LATEX_SPECIALS)))
        headings, *rows = (" & ".join(row) + r" \\" for row in padded)
        columns = "l" * self.name_columns + "r" * (len(self.headings) - self.name_columns)
        opening = rf"\begin{{tabular}}{{{columns}}}"
        return "\n".join([opening, r"\toprule", headings, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])

    def csv(self) -> str:
        content = io.StringIO()
        names = self.name_columns
        rows = [[*map(spreadsheet_text, row[:names]), *row[names:]] for row in self.rows]
        csv.writer(content, lineterminator="\n").writerows([map(spreadsheet_text, self.headings), *rows])
        return content.getvalue().removesuffix("\n")

    def _padded(self, escape: Callable[[str], str]) -> list[list[str]]:
        """The headings and the rows, with the cells of a column all as wide."""
        rows = [[escape(cell) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def pad(column: int, cell: str) -> str:
            return cell.ljust(widths[column]) if column < self.name_columns else cell.rjust(widths[column])

        return [[pad(column, cell) for column, cell in enumerate(row)] for row in rows]
