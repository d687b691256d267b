"""A table of embeddings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from pyspk.kaldi.tables import read_arrays
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError


def checked_vectors(rspecifier: str | Path) -> Iterator[tuple[str, Array]]:
    """Stream a table, refusing repeated keys, changes of size and NaN."""
    seen: set[str] = set()
    shape = None
    for key, vector in read_arrays(rspecifier):
        shape = shape or vector.shape
        if key in seen:
            raise UserError(f"{rspecifier}: duplicate key '{key}'.")
        if vector.shape != shape or not vector.size:
            raise UserError(f"{rspecifier}: '{key}' has size {vector.shape}, but the first embedding has {shape}.")
        if not np.isfinite(vector).all():
            raise UserError(f"{rspecifier}: '{key}' holds NaN or infinite values.")
        seen.add(key)
        yield key, vector
    if not seen:
        raise UserError(f"{rspecifier} holds no embeddings.")


@dataclass
class Vectors:
    """`values` is (keys, dim), or (keys, crops, dim) for multi-crop embeddings."""

    keys: Sequence[str]
    values: Array

    @classmethod
    def collect(cls, records: Iterable[tuple[str, Array]]) -> Self:
        table = dict(records)
        return cls(list(table), np.array(list(table.values()), np.float32))

    @classmethod
    def read(cls, rspecifier: str | Path) -> Self:
        return cls.collect(checked_vectors(rspecifier))

    @cached_property
    def rows(self) -> dict[str, int]:
        return {key: row for row, key in enumerate(self.keys)}

    def __iter__(self) -> Iterator[tuple[str, Array]]:
        return zip(self.keys, self.values, strict=True)
