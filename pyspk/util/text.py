"""The one reader of users' text files."""

import re
from collections.abc import Iterator
from pathlib import Path

from pyspk.util.errors import UserError

# With errors="surrogateescape" a byte that is not UTF-8 becomes a surrogate; NULs betray UTF-16.
_NOT_UTF8 = re.compile("[\udc80-\udcff\0]")
_BLOCK_CHARACTERS = 1 << 22
# A line of spk2utt for a speaker with a million utterances.
MAX_LINE_CHARACTERS = 32_000_000


def line_blocks(path: Path, longest: int = MAX_LINE_CHARACTERS) -> Iterator[tuple[int, list[str]]]:
    """Yield (number of the first line, lines) for blocks of a UTF-8 file, whatever its line ends."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        number = 1
        while block := file.read(_BLOCK_CHARACTERS) + file.readline(longest + 1):
            if (not block.isascii() or "\0" in block) and (bad := _NOT_UTF8.search(block)):
                line = number + block.count("\n", 0, bad.start())
                raise UserError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.")
            # Joining files that each begin with a BOM leaves BOMs in the middle.
            lines = block.replace("\ufeff", "").removesuffix("\n").split("\n")
            if len(block) > longest and max(map(len, lines)) > longest:
                line = next(line for line, text in enumerate(lines, number) if len(text) > longest)
                raise UserError(f"{path}:{line}: the line has over {longest:,} characters, which is the limit.")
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
