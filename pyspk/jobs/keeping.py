"""Keeping earlier outputs in `old-N` and `NAME.old-N`, so that they can be found and still read.

In one directory, N numbers a run: the results in `old-3` are those of the model in `xvector.old-3`.
"""

import logging
import os
import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import count
from pathlib import Path

from pyspk.util.files import copy_permissions, read_json, write_bytes, write_json

log = logging.getLogger(__name__)
_RECORD_FOLDER = ".pyspk"
_RUN_FILE = "run-number"
_KEPT_NAME = re.compile(r"(?:.*\.)?old-([0-9]{1,9})")
# The archive in a script file's line `KEY ARCHIVE:OFFSET[RANGE]`.
_SCRIPT_LINE = re.compile(rb"^(\S+[ \t]+)([^\n\0]+)(?=:\d+(?:\[[\d:,]*\])?[ \t\r]*$)", re.MULTILINE)


def record_folder(directory: Path) -> Path:
    """Where commands keep their records. In a shared directory, a user who cannot write to the first gets another."""
    first, own = directory / _RECORD_FOLDER, directory / f"{_RECORD_FOLDER}-{os.geteuid()}"
    is_anothers = first.exists() and not is_writable(first) and is_writable(directory)
    return own if is_anothers else first


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def _next_unused_number(directory: Path) -> int:
    matches = (_KEPT_NAME.fullmatch(path.name) for path in directory.glob("*old-*"))
    return 1 + max((int(match[1]) for match in matches if match), default=0)


def _run_number(directory: Path) -> int:
    """The N under which the directory's present run will be kept. It holds until `start_next_run`."""
    path = record_folder(directory) / _RUN_FILE
    if not path.parent.is_dir():
        return 1
    if not path.is_file():
        write_json(path, _next_unused_number(directory))
    return int(read_json(path))


def start_next_run(directory: Path) -> None:
    """For when new results are in place. Those of a further test set, in a sub-folder, follow its parent's numbers."""
    parents = record_folder(directory.resolve().parent) / _RUN_FILE
    least = int(read_json(parents)) if parents.is_file() else 1
    write_json(record_folder(directory) / _RUN_FILE, max(least, _next_unused_number(directory)))


def kept_names(stem: Path) -> Iterator[Path]:
    """`STEM-N`, counting up from the present run's N."""
    return (stem.with_name(f"{stem.name}-{number}") for number in count(_run_number(stem.parent)))


def unused_name(stem: Path) -> Path:
    return next(name for name in kept_names(stem) if not os.path.lexists(name))


def _is_script(path: Path) -> bool:
    return path.suffix == ".scp" and path.is_file() and not path.is_symlink()


def _archive(name: bytes) -> Path:
    path = Path(os.fsdecode(name))
    return path.parent.resolve() / path.name


def archives_named(directory: Path, names: Collection[str]) -> set[Path]:
    """The archives that the script files among `names` point into."""
    scripts = filter(_is_script, (directory / name for name in names))
    found = {archive for script in scripts for _, archive in _SCRIPT_LINE.findall(script.read_bytes())}
    return set(map(_archive, found))


def redirect_scripts(directory: Path, names: Collection[str], destination: Path) -> None:
    """The files `names` are about to move to `destination`: make the script files among them follow their archives.

    This comes before the move, so that a crash leaves a script file that fails, never one that reads newer embeddings.
    """
    moves = {directory.resolve() / name: destination.resolve() / name for name in names}

    @cache
    def moved(archive: bytes) -> bytes:
        return os.fsencode(moves.get(_archive(archive), archive))

    for script in filter(_is_script, moves):
        content = script.read_bytes()
        if (redirected := _SCRIPT_LINE.sub(lambda line: line[1] + moved(line[2]), content)) != content:
            write_bytes(script, redirected)


def move_aside(directory: Path) -> None:
    """Rename `directory` to `DIRECTORY.old-N`, and leave an empty one with the same permissions."""
    directory = directory.resolve()
    aside = unused_name(directory.with_name(f"{directory.name}.old"))
    redirect_scripts(directory, [str(path.relative_to(directory)) for path in directory.rglob("*")], aside)
    directory.rename(aside)
    directory.mkdir()
    copy_permissions(aside, directory)
    log.info("Moved the earlier %s aside, to %s", directory.name, aside)
