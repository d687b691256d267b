"""Kaldi's extended file names: a file, `-`, `command |`, `| command` or `file:offset`."""

import gzip
import io
import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

from pyspk.util.errors import UserError
from pyspk.util.files import open_replacement

_OFFSET = re.compile(r"(.+):(\d{1,18})")


def split_offset(name: str) -> tuple[str, int]:
    match = _OFFSET.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, 0)


@contextmanager
def _pipe(command: str, reading: bool) -> Iterator[IO[bytes]]:
    """Run a shell command, and raise its own message if it fails."""
    with tempfile.TemporaryFile() as messages:
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", command],
            stdin=None if reading else subprocess.PIPE,
            stdout=subprocess.PIPE if reading else None,
            stderr=messages,
        )
        stream = cast(IO[bytes], process.stdout if reading else process.stdin)
        failure: Exception | None = None
        try:
            yield stream
        except (UserError, BrokenPipeError) as error:
            failure = error  # Possibly only a symptom of the command's failure, which is then the one to show.
        finally:
            with suppress(BrokenPipeError):
                stream.close()
            status = process.wait()
        if status not in (0, -13, 141):  # SIGPIPE means only that the reader had enough.
            messages.seek(0)
            said = " ".join(messages.read()[-500:].decode(errors="replace").split())
            raise UserError(f"the command '{command.strip()}' failed with status {status}: {said}")
        if failure:
            raise failure


@contextmanager
def open_input(name: str | Path) -> Iterator[io.BufferedReader]:
    """Open an rxfilename. A `Path` is only ever a file."""
    if name == "-":
        yield cast(io.BufferedReader, sys.stdin.buffer)
    elif isinstance(name, str) and name.endswith("|"):
        with _pipe(name[:-1], reading=True) as stream:
            yield cast(io.BufferedReader, stream)
    else:
        path, offset = split_offset(name) if isinstance(name, str) else (str(name), 0)
        with gzip.open(path) if path.endswith(".gz") else Path(path).open("rb") as file:
            try:
                if offset:
                    file.seek(offset)
                yield cast(io.BufferedReader, file)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise UserError(f"{path} is not a complete gzip file: {error}") from None


@contextmanager
def open_output(name: str | Path) -> Iterator[IO[bytes]]:
    """Open a wxfilename. A file gets its name only once it is complete."""
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif isinstance(name, str) and name.startswith("|"):
        with _pipe(name[1:], reading=False) as stream:
            yield stream
    else:
        with open_replacement(Path(name)) as file:
            if str(name).endswith(".gz"):
                with gzip.GzipFile("", "wb", fileobj=file, mtime=0) as compressed:
                    yield cast(IO[bytes], compressed)
            else:
                yield file


@contextmanager
def as_file(name: str | Path) -> Iterator[Path]:
    """A plain file with the bytes of an rxfilename, for readers that seek or read twice."""
    if name != "-" and Path(name).suffix != ".gz" and not str(name).endswith("|") and Path(name).is_file():
        yield Path(name)
        return
    with tempfile.NamedTemporaryFile(prefix="pyspk-input-") as spool:
        with open_input(name) as stream:
            while block := stream.read(1 << 20):
                spool.write(block)
        spool.flush()
        yield Path(spool.name)
