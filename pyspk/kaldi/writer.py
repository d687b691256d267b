"""Encoding Kaldi's tokens, numbers, vectors and matrices."""

import io
import struct

import numpy as np
from kaldiio.matio import write_array

from pyspk.util.arrays import Array

BINARY_MARK = b"\0B"
_CODE_STEPS = np.array([64, 128, 63], np.float32)


def encode(*values: str | bool | int | float | Array) -> bytes:
    """The binary form of each value in turn. A string is a token."""
    out = bytearray()
    for value in values:
        if isinstance(value, str):
            out += value.encode() + b" "
        elif isinstance(value, bool):
            out += b"T" if value else b"F"
        elif isinstance(value, int | float):
            out += struct.pack("<bi" if isinstance(value, int) else "<bf", 4, value)
        else:
            record = io.BytesIO()
            write_array(record, value if value.dtype == np.float64 else value.astype(np.float32, copy=False))
            out += record.getbuffer()[len(BINARY_MARK) :]
    return bytes(out)


def encode_text(array: Array) -> bytes:
    number = "%.17g" if array.dtype == np.float64 else "%.9g"
    row_format = " ".join([number] * array.shape[-1])
    rows = [row_format % tuple(row) for row in np.atleast_2d(array).tolist()]
    return (f" [ {rows[0]} ]\n" if array.ndim == 1 else " [\n  " + " \n  ".join(rows) + " ]\n").encode()


def encode_compressed(matrix: Array) -> bytes:
    """Kaldi's one-byte feature compression. kaldiio's encoder would take longer than computing the MFCCs."""
    rows, columns = matrix.shape
    if rows <= 8:  # The column headers would cost more than they save.
        return encode(matrix)
    by_column = np.ascontiguousarray(matrix.T, np.float32)
    quartiles = np.sort(by_column)[:, [0, rows // 4, 3 * (rows // 4), rows - 1]]
    low, high = quartiles.min(), quartiles.max()
    span = high - low if high > low else 1 + abs(low)
    marks = ((quartiles - low) / span * 65535 + 0.499).astype(np.int32)
    rank = np.arange(4)
    marks = np.minimum(np.maximum.accumulate(marks - rank, axis=1), 65532) + rank  # Strictly increasing.
    edges = (low + span / 65535 * marks).astype(np.float32)
    slopes = _CODE_STEPS / np.maximum(np.diff(edges), np.float32(1e-20))
    codes = np.full(by_column.shape, 0.5, np.float32)
    for piece, steps in enumerate(_CODE_STEPS):
        part = by_column - edges[:, piece, None]
        part *= slopes[:, piece, None]
        codes += np.clip(part, 0, steps, out=part)
    header = struct.pack("<ffii", low, span, rows, columns)
    return b"CM " + header + marks.astype("<u2").tobytes() + codes.astype(np.uint8).tobytes()
