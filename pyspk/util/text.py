"""The one reader of users' text files."""

import re
from collections.abc import Iterator
from pathlib import Path

from pyspk.util.errors import UserError

# With errors="surrogateescape" a byte that is not UTF-8 becomes a surrogate; NULs betray UTF-16.
_NOT_UTF8 = re.compile("[\udc80-\udcff\0]")
_BLOCK_CHARACTERS = 1 << 19
# A line of spk2utt for a speaker with a million utterances.
MAX_LINE_CHARACTERS = 32_000_000


def _check_line_lengths(path: Path, block: str, first: int, longest: int) -> None:
    start = 0
    while len(block) - start > longest:
        if (end := block.rfind("\n", start, start + longest + 1)) < 0:
            line = first + block.count("\n", 0, start)
            raise UserError(f"{path}:{line}: the line has over {longest:,} characters, which is the limit.")
        start = end + 1


def text_blocks(path: Path, longest: int = MAX_LINE_CHARACTERS) -> Iterator[tuple[int, str]]:
    """Yield (number of the first line, whole lines) for blocks of a UTF-8 file. Every line ends with a line feed."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        number = 1
        while block := file.read(_BLOCK_CHARACTERS) + file.readline(longest + 1):
            if (not block.isascii() or "\0" in block) and (bad := _NOT_UTF8.search(block)):
                line = number + block.count("\n", 0, bad.start())
                raise UserError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.")
            # Joining files that each begin with a BOM leaves BOMs in the middle.
            block = block.replace("\ufeff", "")
            _check_line_lengths(path, block, number, longest)
            yield number, block if block.endswith("\n") else block + "\n"
            number += block.count("\n")


def line_blocks(path: Path, longest: int = MAX_LINE_CHARACTERS) -> Iterator[tuple[int, list[str]]]:
    """Yield (number of the first line, lines) for blocks of a UTF-8 file, whatever its line ends."""
    return ((number, block[:-1].split("\n")) for number, block in text_blocks(path, longest))


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield (line number, stripped line) for each line that is not blank."""
    for first, lines in line_blocks(path):
        for number, line in enumerate(lines, first):
            if line := line.strip():
                yield number, line


def read_text(path: Path) -> str:
    return "".join(line + "\n" for _, lines in line_blocks(path) for line in lines)
