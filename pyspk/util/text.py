"""The one reader of users' text files."""

import re
from collections.abc import Iterator
from pathlib import Path

from pyspk.util.errors import UserError

# With errors="surrogateescape" a byte that is not UTF-8 becomes a surrogate; NULs betray UTF-16.
_NOT_UTF8 = re.compile("[\udc80-\udcff\0]")
_BLOCK_CHARACTERS = 1 << 22


def line_blocks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield (number of the first line, lines) for blocks of a UTF-8 file, whatever its line ends."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        number = 1
        while block := file.read(_BLOCK_CHARACTERS) + file.readline():
            if (not block.isascii() or "\0" in block) and (bad := _NOT_UTF8.search(block)):
                line = number + block.count("\n", 0, bad.start())
                raise UserError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.")
            # Joining files that each begin with a BOM leaves BOMs in the middle.
            lines = block.replace("\ufeff", "").removesuffix("\n").split("\n")
            yield number, lines
            number += len(lines)


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield (line number, stripped line) for each line that is not blank."""
    for first, lines in line_blocks(path):
        for number, line in enumerate(lines, first):
            if line := line.strip():
                yield number, line


def read_text(path: Path) -> str:
    return "".join(line + "\n" for _, lines in line_blocks(path) for line in lines)
