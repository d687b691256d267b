"""progress.tsv: the loss of a training while it runs. This module does not import torch."""

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path

from pyspk.util.errors import UserError
from pyspk.util.files import write_lines
from pyspk.util.text import numbered_lines

PROGRESS_FILE = "progress.tsv"


@dataclass(frozen=True)
class ProgressRow:
    """`loss` and `accuracy` are means since the row before. `seconds` does not run from a stop to a resume."""

    step: int
    loss: float
    accuracy: float
    learning_rate: float
    seconds: float

    def line(self) -> str:
        return f"{self.step}\t{self.loss:.6g}\t{self.accuracy:.4f}\t{self.learning_rate:.6g}\t{self.seconds:.2f}"


_COLUMNS = [field.name for field in dataclasses.fields(ProgressRow)]


class ProgressLog:
    """Starts the file afresh from `rows`, those of the checkpoint, which drops the steps that a stopped run repeats."""

    def __init__(self, model_dir: Path, rows: list[ProgressRow]) -> None:
        self._path = model_dir / PROGRESS_FILE
        self.rows = rows
        self._started = time.monotonic() - (rows[-1].seconds if rows else 0)
        write_lines(self._path, ["\t".join(_COLUMNS), *(row.line() for row in rows)])

    def add(self, step: int, loss: float, accuracy: float, learning_rate: float) -> None:
        row = ProgressRow(step, loss, accuracy, learning_rate, time.monotonic() - self._started)
        self.rows.append(row)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(row.line() + "\n")


def read_progress(model_dir: Path) -> list[ProgressRow]:
    """The rows so far, also of a training that still runs. A model without the file, such as an import, has none."""
    path = model_dir / PROGRESS_FILE
    if not path.is_file():
        return []
    lines = [(number, line.split()) for number, line in numbered_lines(path)][1:]
    if lines and len(lines[-1][1]) < len(_COLUMNS):  # A kill or a full disk cut the last line short.
        lines.pop()
    rows = []
    for number, fields in lines:
        try:
            rows.append(ProgressRow(int(fields[0]), *map(float, fields[1:])))
        except (TypeError, ValueError):
            raise UserError(f"{path}:{number}: expected the numbers {', '.join(_COLUMNS)}.") from None
    return rows
