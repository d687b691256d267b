"""Binary nnet3 examples with one input chunk and one class label."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from kaldi_python_io import Nnet3EgsReader

from pyspk.kaldi.reader import Reader
from pyspk.kaldi.streams import open_input
from pyspk.kaldi.writer import BINARY_MARK, encode, encode_compressed
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError


@dataclass(frozen=True, slots=True)
class ExampleHeader:
    """An example, and the bytes of its archive that `decode_example` needs."""

    key: str
    label: int
    frames: int
    dim: int
    offset: int
    size: int


def encode_example(chunk: Array, label: int, classes: int, compress: bool = True) -> bytes:
    """The record of `chunk` (frames, dim), without its key."""
    return b"".join(
        [
            BINARY_MARK + encode("<Nnet3Eg>", "<NumIo>", 2, "<NnetIo>", "input", "<I1V>", len(chunk)),
            b"\0" + b"\1" * (len(chunk) - 1),  # Time steps between frames.
            encode_compressed(chunk) if compress else encode(chunk),
            encode("</NnetIo>", "<NnetIo>", "output", "<I1V>", 1) + b"\0",
            encode("SM", 1, "SV", classes, 1, label, 1.0, "</NnetIo>", "</Nnet3Eg>"),
        ]
    )


_BEFORE_FRAMES = encode("<Nnet3Eg>", "<NumIo>", 2, "<NnetIo>", "input", "<I1V>")
_BEFORE_LABEL = encode("</NnetIo>", "<NnetIo>", "output", "<I1V>", 1) + b"\0" + encode("SM", 1, "SV")
_AFTER_LABEL = encode(1.0, "</NnetIo>", "</Nnet3Eg>")


def scan_examples(path: Path) -> Iterator[ExampleHeader]:
    """Check every record of an archive and list it, without decoding the features."""
    with open_input(path) as stream:
        reader = Reader(stream, path)

        def require(holds: bool) -> None:
            if not holds:
                raise reader.error("this is not an x-vector example, with one chunk of frames and one speaker label")

        while key := reader.token_or_end():
            reader.source = f"{path}, at '{key}'"
            reader.begin_object()
            if not reader.binary:
                raise reader.error("egs must be binary. Convert text egs with nnet3-copy-egs.")
            offset = stream.tell()
            require(reader.exactly(len(_BEFORE_FRAMES)) == _BEFORE_FRAMES)
            frames = reader.integer()
            require(0 < frames < 1 << 24 and reader.exactly(frames) == b"\0" + b"\1" * (frames - 1))
            _, shape, size = reader.array_header()
            require(len(shape) == 2 and shape[0] == frames and shape[1] > 0)
            stream.seek(size, io.SEEK_CUR)
            require(reader.exactly(len(_BEFORE_LABEL)) == _BEFORE_LABEL)
            classes, labels, label = reader.integer(), reader.integer(), reader.integer()
            require(labels == 1 and 0 <= label < classes and reader.exactly(len(_AFTER_LABEL)) == _AFTER_LABEL)
            yield ExampleHeader(key, label, frames, shape[1], offset, stream.tell() - offset)


def decode_example(record: bytes) -> Array:
    """The chunk (frames, dim) of a record that `scan_examples` has checked."""
    try:
        # The reader opens archives by name and cannot seek, so the record becomes an archive in memory.
        with os.fdopen(os.memfd_create("example"), "wb", buffering=0) as archive, np.errstate(all="ignore"):
            archive.write(encode("key") + BINARY_MARK + record)
            [(_, [features, _])] = Nnet3EgsReader(f"/proc/self/fd/{archive.fileno()}")
            return np.asarray(features["matrix"], np.float32)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise UserError(f"an egs archive changed while it was being read: {error}") from None
