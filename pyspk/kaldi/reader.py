"""Reading Kaldi's tokens, numbers, vectors and matrices, in binary or text, without trusting their headers."""

import io
import math
import re
import struct

import numpy as np
from kaldiio.matio import read_matrix_or_vector

from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.text import MAX_LINE_CHARACTERS

# Three hours of 80 fbanks take 350 MB.
MAX_RECORD_BYTES = 1 << 30
MAX_TOKEN_BYTES = 4096
_ITEM_BYTES = {"FM": 4, "FV": 4, "DM": 8, "DV": 8, "CM": 1, "CM2": 2, "CM3": 1}
_READ_BYTES = 1 << 22
_KEY_OF_FLOAT_VECTOR = re.compile(rb"([!-~]{1,256}) \0BFV \x04(..\0\0)", re.DOTALL)


class Reader:
    """A Kaldi object stream. `source` names it in errors."""

    def __init__(self, stream: io.BufferedReader, source: object) -> None:
        self.stream, self.source = stream, source
        self.binary = False

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.source}: {problem}")

    def peek(self) -> bytes:
        return self.stream.peek(1)[:1]

    def begin_object(self) -> None:
        """Consume the mark of a binary object, if there is one."""
        self.binary = self.peek() == b"\0"
        if self.binary and self.exactly(2) != b"\0B":
            raise self.error("this is not Kaldi data")

    def exactly(self, size: int) -> bytes:
        # In pieces, so that a damaged header allocates no more than the file holds.
        pieces = []
        while size > 0:
            pieces.append(self.stream.read(min(size, _READ_BYTES)))
            if not pieces[-1]:
                raise self.error("the data ends in the middle of a record. The file is truncated: make it again.")
            size -= len(pieces[-1])
        return b"".join(pieces)

    def token_or_end(self) -> str:
        """The next word and the one space after it; an empty string at the end of the stream."""
        while self.peek().isspace():
            self.stream.read(1)
        word = bytearray()
        while (byte := self.stream.read(1)) and not byte.isspace():
            word += byte
            if byte < b" " or len(word) > MAX_TOKEN_BYTES:
                raise self.error("this is not Kaldi data, or it is damaged")
        try:
            return word.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self.error(f"the name {bytes(word[:40])!r} is not UTF-8") from None

    def plain_vector_record(self) -> tuple[str, Array] | None:
        """The fast path for embeddings: an archive's next key and array, if that is a binary float vector."""
        if not (match := _KEY_OF_FLOAT_VECTOR.match(self.stream.peek(1))):
            return None
        key, start, size = match[1].decode(), match.end(), int.from_bytes(match[2], "little")
        if len(record := self.stream.read(start + 4 * size)) < start + 4 * size:
            raise self.error(f"the data ends in the middle of '{key}'. The file is truncated: make it again.")
        return key, np.frombuffer(record, np.float32, size, start).copy()

    def token(self) -> str:
        if token := self.token_or_end():
            return token
        raise self.error("the data ends too early. The file is truncated: make it again.")

    def expect(self, *tokens: str) -> None:
        for expected in tokens:
            if (found := self.token()) != expected:
                raise self.error(f"expected {expected}, found '{found[:40]}'")

    def line(self) -> bytes:
        line = self.stream.readline(MAX_LINE_CHARACTERS + 1)
        if len(line) > MAX_LINE_CHARACTERS:
            raise self.error(f"a line has over {MAX_LINE_CHARACTERS:,} characters, which is the limit.")
        return line

    def integer(self) -> int:
        """A binary int32."""
        size, value = struct.unpack("<bi", self.exactly(5))
        if size != 4:
            raise self.error("expected an integer. The file is damaged.")
        return int(value)

    def array_header(self) -> tuple[bytes, tuple[int, ...], int]:
        """Of a binary vector or matrix: the header's bytes, the shape, and how many bytes follow."""
        kind = self.token()
        if kind not in _ITEM_BYTES:
            raise self.error(f"expected a float matrix or vector, found '{kind[:20]}'")
        if kind.startswith("CM"):
            header = self.exactly(16)
            shape = struct.unpack("<ii", header[8:])
        else:
            shape = tuple(self.integer() for _ in range(2 if "M" in kind else 1))
            header = b"".join(struct.pack("<bi", 4, size) for size in shape)
        if min(shape) < 0 or 4 * math.prod(max(size, 1) for size in shape) > MAX_RECORD_BYTES:
            raise self.error(f"a record claims the size {shape}; the limit is 1 GiB. The file is probably damaged.")
        size = math.prod(shape) * _ITEM_BYTES[kind] + (8 * shape[1] if kind == "CM" else 0)
        return kind.encode() + b" " + header, shape, size

    def array(self) -> Array:
        """A vector or matrix: float64 if it is text or was stored so, and otherwise float32."""
        if not self.binary:
            return self._text_array()
        header, _, size = self.array_header()
        # kaldiio unpickles and truncates what it is left to read alone, so it gets one checked record.
        with np.errstate(all="ignore"):
            array = read_matrix_or_vector(io.BytesIO(b"\0B" + header + self.exactly(size)))
            return np.ascontiguousarray(array, np.float64 if header.startswith(b"D") else np.float32)

    def _text_array(self) -> Array:
        while self.peek().isspace():
            self.stream.read(1)
        if self.stream.read(1) != b"[":
            raise self.error("expected a Kaldi matrix or vector. Other kinds of record are never loaded.")
        lines = [self.line()]
        while b"]" not in lines[-1]:
            lines.append(self.line())
            if not lines[-1]:
                raise self.error("a text matrix has no closing ']'. The file is truncated: make it again.")
        lines[-1], _, rest = lines[-1].partition(b"]")
        if rest.strip():
            raise self.error("expected the end of the line after ']'")
        try:
            rows = np.array([fields for line in lines if (fields := line.split())], np.float64)
        except ValueError:
            raise self.error("a text matrix has rows of different lengths, or a value that is no number") from None
        return rows.reshape(-1) if len(lines) == 1 else rows
