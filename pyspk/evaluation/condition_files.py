"""Reading `utt2*` and `spk2*` tables of conditions, as people and spreadsheets save them."""

import csv
import logging
import re
from pathlib import Path

from pyspk.data.folder import as_id
from pyspk.kaldi.text_tables import Table
from pyspk.util.errors import UserError
from pyspk.util.text import numbered_lines

log = logging.getLogger(__name__)
_CONDITION_FILE = re.compile(r"(utt|spk)2(?!(spk|utt|uniq|session|num_frames|num_samples|num_utts)$)\w+")
_MISSING = re.compile(r"#?n/?a|-?nan|<na>|null|none|unknown|[-?.]", re.IGNORECASE)
_NUMBER = re.compile(r"([-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)) ?([a-z%]*)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_CELL_DELIMITER = re.compile(r'"[^"]*"([;,\t ])|[^\s;,]+([;,])')


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return line.split(None, 1)
    return [
        cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if cell.strip()
    ]


def read_conditions(path: Path) -> Table:
    """Each id's value. An id without a value is left out."""
    lines = list(numbered_lines(path))
    # The first line may be a header, whose titles may hold spaces.
    marks = {
        (mark := _CELL_DELIMITER.match(line)) and (mark[1] or mark[2]) for _, line in lines[1:] if line.strip(",;")
    }
    delimiter = marks.pop() if len(marks) == 1 else None
    table: Table = {}
    for number, line in lines:
        key, *cells = _cells(line, delimiter) or [""]
        if len(cells) > 1:
            raise UserError(f"{path}:{number}: expected an id and one value, found '{line[:80]}'.")
        if cells and table.setdefault(as_id(key), value := " ".join(cells[0].split())) != value:
            raise UserError(f"{path}:{number}: '{key[:80]}' already has another value. Remove one of its lines.")
    if not table:
        raise UserError(f"{path} has no line with an id and a value.")
    return table


def read_condition_files(directory: Path) -> dict[str, Table]:
    """The tables of a directory that may describe conditions. Being optional, a faulty one gets a warning."""
    tables = {}
    for path in sorted(directory.iterdir()):
        if _CONDITION_FILE.fullmatch(path.name) and path.is_file():
            try:
                tables[path.name] = read_conditions(path)
            except UserError as error:
                log.warning("There will be no results by %s. %s", path.name, error)
    return tables


def parse_numbers(table: Table) -> tuple[dict[str, float], str, Table]:
    """The values that are numbers, their unit if all have one, and the values that are neither numbers nor missing."""
    matches = {key: _NUMBER.fullmatch(value.replace("\N{MINUS SIGN}", "-")) for key, value in table.items()}
    units = {match[2] for match in matches.values() if match and "inf" not in match[1].lower()}
    unit = units.pop() if len(units) == 1 else ""
    texts = {key: match[1] for key, match in matches.items() if match and match[2] in (unit, "")}
    with_comma = {key: text for key, text in texts.items() if "," in text}
    if 0 < len(with_comma) < len(texts) and all(map(_THOUSANDS.fullmatch, with_comma.values())):
        key, text = next(iter(with_comma.items()))
        raise UserError(
            f"'{key}' has '{text}', whose comma may mark thousands. Write it with a decimal point, or none."
        )
    others = {key: value for key, value in table.items() if key not in texts and not _MISSING.fullmatch(value)}
    return {key: float(text.replace(",", ".")) for key, text in texts.items()}, unit, others
