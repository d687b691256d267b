"""Tables of vectors and matrices, behind rspecifiers and wspecifiers."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from pyspk.kaldi.reader import Reader
from pyspk.kaldi.specifiers import WriteSpecifier, parse_rspecifier, parse_wspecifier
from pyspk.kaldi.streams import as_file, open_input, open_output, split_offset
from pyspk.kaldi.text_tables import Table, read_table
from pyspk.kaldi.writer import BINARY_MARK, encode, encode_compressed, encode_text
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
_RANGE = re.compile(r"(.+?)(\[(?:(\d+):(\d+)|:)(?:,(?:(\d+):(\d+)|:))?\])")
# Kaldi lets a row range overshoot by this much, as segment times are rounded.
_ROW_OVERSHOOT = 3


def split_range(entry: str) -> tuple[str, str]:
    """Split `file:offset[rows,columns]` before its brackets."""
    match = _RANGE.fullmatch(entry) if entry.endswith("]") else None
    return (match[1], match[2]) if match else (entry, "")


def take_range(array: Array, entry: str) -> Array:
    match = _RANGE.fullmatch(entry)
    for axis, (first, last) in enumerate([match.group(3, 4), match.group(5, 6)] if match else []):
        if first is None:
            continue
        size = array.shape[axis] if axis < array.ndim else 0
        if int(first) > int(last) or int(first) >= size or int(last) >= size + (0 if axis else _ROW_OVERSHOOT):
            raise UserError(f"{entry}: the range is outside the record's size {array.shape}.")
        array = array.take(np.arange(int(first), min(int(last) + 1, size)), axis)
    return array


def read_array(entry: str | Path) -> Array:
    """The vector or matrix at an rxfilename, such as the value of a line of feats.scp."""
    with open_input(split_range(entry)[0] if isinstance(entry, str) else entry) as stream:
        reader = Reader(stream, entry)
        reader.begin_object()
        array = reader.array()
    return take_range(array, entry) if isinstance(entry, str) else array


def write_array(path: Path, array: Array, text: bool = False) -> None:
    with open_output(path) as file:
        file.write(encode_text(array) if text else BINARY_MARK + encode(array))


def _read_archive(name: str | Path) -> Iterator[tuple[str, Array]]:
    with open_input(name) as stream:
        reader = Reader(stream, name)
        while True:
            while record := reader.plain_vector_record():
                yield record
            if not (key := reader.token_or_end()):
                return
            reader.source = f"{name}, at '{key}'"
            reader.begin_object()
            yield key, reader.array()
            reader.source = name


def read_arrays(rspecifier: str | Path) -> Iterator[tuple[str, Array]]:
    """Yield (key, array) in table order. With the `p` option, bad entries are passed over as in Kaldi."""
    specifier = parse_rspecifier(rspecifier)

    @contextmanager
    def tolerate() -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            if not specifier.permissive:
                raise
            log.warning("Passed over: %s", error)

    if not specifier.is_script:
        with tolerate():
            yield from _read_archive(specifier.name)
        return
    with as_file(specifier.name) as script:
        entries = read_table(script)
    for key, entry in entries.items():
        with tolerate():
            yield key, read_array(entry)


class TableWriter:
    """Appends records to an archive. `entries` holds the script line of each."""

    def __init__(self, stream: IO[bytes], specifier: WriteSpecifier, compress: bool) -> None:
        self._stream, self._text, self._compress = stream, specifier.text, compress
        self._name = Path(specifier.final_archive or specifier.archive).absolute()
        self._position = 0
        self.entries: Table = {}

    def write_record(self, key: str, record: bytes) -> None:
        if key.split() != [key]:
            raise UserError(f"'{key}' cannot be a key in a Kaldi archive: keys hold no spaces.")
        prefix = encode(key)
        self.entries[key] = f"{self._name}:{self._position + len(prefix)}"
        self._position += self._stream.write(prefix + record)

    def write(self, key: str, array: Array) -> None:
        if self._text:
            self.write_record(key, encode_text(array))
        else:
            compress = self._compress and array.ndim == 2
            self.write_record(key, BINARY_MARK + (encode_compressed(array) if compress else encode(array)))


@contextmanager
def open_table(target: str | Path | WriteSpecifier, compress: bool = False) -> Iterator[TableWriter]:
    """Open a wspecifier. The archive is complete before its script file appears."""
    specifier = target if isinstance(target, WriteSpecifier) else parse_wspecifier(target)
    with ExitStack() as stack:
        script = stack.enter_context(open_output(specifier.script)) if specifier.script else None
        archive = stack.enter_context(open_output(specifier.archive))
        writer = TableWriter(archive, specifier, compress)
        yield writer
        archive.flush()  # A full disk must show before the old script file goes.
        if script and specifier.script:
            script.writelines(f"{key} {entry}\n".encode() for key, entry in writer.entries.items())
            script.flush()
            if Path(specifier.script).is_file() and not Path(specifier.script).is_symlink():
                Path(specifier.script).unlink()  # Its offsets would be wrong for the new archive.


def ark_and_scp(stem: Path, final_folder: Path | None = None) -> WriteSpecifier:
    """`STEM.ark` with `STEM.scp`, whatever characters the path holds. They may be bound for another folder."""
    archive = Path(f"{stem}.ark")
    return WriteSpecifier(archive, Path(f"{stem}.scp"), final_archive=final_folder and final_folder / archive.name)


def files_read(rspecifier: str | Path) -> set[Path]:
    """The files behind an rspecifier: the archive, or the script file and its archives."""
    specifier = parse_rspecifier(rspecifier)
    path = Path(specifier.name)
    if not os.path.isfile(path):  # noqa: PTH113 (false, too, for a command that is too long for a name)
        return set()
    if not specifier.is_script:
        return {path}
    with as_file(path) as script:
        archives = {split_offset(split_range(entry)[0])[0] for entry in read_table(script).values()}
    return {path, *(Path(name) for name in archives if not name.endswith("|"))}


def files_written(wspecifier: str | Path) -> list[Path]:
    specifier = parse_wspecifier(wspecifier)
    names = filter(None, [specifier.archive, specifier.script])
    return [Path(name) for name in names if name != "-" and not str(name).startswith("|")]


def write_arrays(
    target: str | Path | WriteSpecifier, records: Iterable[tuple[str, Array]], compress: bool = False
) -> None:
    with open_table(target, compress) as writer:
        for key, array in records:
            writer.write(key, array)
