"""Writing files so that a crash never leaves a partial one, and telling whether files have changed."""

import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from pyspk.util.errors import UserError

_SAMPLE_BYTES = 1 << 16
_SETTLING_SECONDS = 3


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _own_descriptor(path: Path) -> int | None:
    """The number of the open file that a name such as /dev/stdout stands for."""
    descriptors = Path("/proc/self/fd").resolve()
    while path.is_symlink() and path.exists():
        if path.parent.resolve() == descriptors:
            return int(path.name)
        path = path.parent / path.readlink()
    return None


def copy_permissions(earlier: Path, replacement: Path) -> None:
    """What replaces a file or directory has its mode and group, so that no more people can read it."""
    with suppress(FileNotFoundError, PermissionError):  # Some file systems have no modes.
        shutil.copymode(earlier, replacement)
        shutil.chown(replacement, group=earlier.stat().st_gid)


@contextmanager
def open_replacement(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that gets the name `path` only if the block succeeds. Devices and pipes are written to directly."""
    if (descriptor := _own_descriptor(path)) is not None:
        # Opening it by name would empty the file that the shell appends to.
        with os.fdopen(os.dup(descriptor), "wb") as file:
            yield file
    elif path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
    else:
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        try:
            with temporary.open("wb") as file:
                copy_permissions(path, temporary)
                yield file
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process holds the lock file `path`, and hold it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def user_cache() -> Path:
    """For what can be made again. The user may delete it at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pyspk"


def write_bytes(path: Path, content: bytes) -> None:
    with open_replacement(path) as file:
        file.write(content)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with open_replacement(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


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


@lru_cache(maxsize=64)
def _settled_file_hash(path: Path, version: tuple[int, ...]) -> str:
    return _file_hash(path)


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _remembered_file_hash(path: Path) -> str:
    """Loading a model asks for that of its weights several times. A fresh file might change within one clock tick."""
    status = path.stat()
    if time.time() - status.st_ctime < _SETTLING_SECONDS:
        return _file_hash(path)
    return _settled_file_hash(path, (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))


def content_digest(*paths: Path) -> str:
    """A short hash of the files' bytes, in which a missing file counts too."""
    return digest([_remembered_file_hash(path) if path.is_file() else "" for path in paths])


def sample_digest(path: Path) -> str:
    """A short hash of a large file's size and its two ends. Unlike `stat_digest`, it survives a copy."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_SAMPLE_BYTES)
        file.seek(max(size - _SAMPLE_BYTES, 0))
        return digest(size, hashlib.sha256(head + file.read()).hexdigest())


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
