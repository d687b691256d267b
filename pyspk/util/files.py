"""Writing files so that a crash never leaves a partial one, and telling whether files have changed."""

import fcntl
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from pyspk.util.errors import UserError

log = logging.getLogger(__name__)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, and rename it to `path` if the block succeeds."""
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path  # A device or FIFO, such as /dev/stdout, must not be replaced.
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        remove(temporary)


@contextmanager
def atomic_dir(path: Path, marker: str) -> Iterator[Path]:
    """Yield an empty directory that replaces `path` if the block succeeds.

    An existing `path` is replaced only if it is empty or holds a file matching `marker`, the sign of an earlier output.
    """
    path = path.resolve()
    if path.exists() and any(path.iterdir()) and not any(path.glob(marker)):
        raise UserError(f"{path} already holds other files. Choose a new or empty directory.")
    temporary, replaced = path.with_name(f".{path.name}.new.tmp"), path.with_name(f".{path.name}.old.tmp")
    remove(temporary)
    remove(replaced)
    temporary.mkdir(parents=True)
    try:
        yield temporary
        if path.exists():
            path.rename(replaced)
        temporary.rename(path)
        remove(replaced)
    finally:
        remove(temporary)


def move_aside(path: Path) -> None:
    """Rename `path`, if it exists, to the first free `NAME.old-N`."""
    path = path.resolve()
    if path.exists():
        aside = next(p for n in count(1) if not (p := path.with_name(f"{path.name}.old-{n}")).exists())
        path.rename(aside)
        log.info("Moved the earlier %s aside, to %s", path.name, aside)


def lock(path: Path, busy_message: str | None = None) -> int:
    """Lock `path` until the returned descriptor is closed everywhere. With `busy_message`, refuse rather than wait."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy_message else 0))
    except BlockingIOError:
        os.close(descriptor)
        raise UserError(busy_message) from None
    return descriptor


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(line + "\n" for line in lines)


def write_json(path: Path, value: Any) -> None:
    write_lines(path, [json.dumps(value, indent=1, ensure_ascii=False)])


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. Restore it, or redo the step that wrote it.") from None


def check_format_version(source: Path, found: object, supported: int) -> None:
    if not isinstance(found, int):
        raise UserError(f"{source} has no format version, so pyspk did not write it.")
    if found > supported:
        raise UserError(f"{source} has format version {found}; this pyspk reads up to {supported}. Upgrade pyspk.")


def digest(*values: Any) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def content_digest(*paths: Path) -> str:
    """A short hash of the files' bytes, in which a missing file counts too."""
    hashes = []
    for path in paths:
        if path.is_file():
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        else:
            hashes.append("")
    return digest(hashes)


def stat_digest(paths: Iterable[str | Path]) -> str:
    """A short hash of names, sizes and modification times, for files too large to read again."""
    total = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 (millions of calls)
        except OSError:
            continue
        total.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}\n"))
    return total.hexdigest()[:16]
