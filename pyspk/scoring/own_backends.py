"""Users' own back ends. A model stores the arrays that each has fitted, and no code."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from pyspk.scoring.backend import OWN_BACKENDS_FILE
from pyspk.scoring.scorers import Scorer
from pyspk.util.arrays import Array, number_names
from pyspk.util.errors import UserError
from pyspk.util.files import write_bytes
from pyspk.util.own_code import source_digest
from pyspk.util.registry import Registry


class OwnBackend(Scorer):
    """A subclass is built as `Class(**arrays)` from what `fit` gave. By default, a score is a dot product."""

    @classmethod
    def fit(cls, embeddings: Array, speakers: Array) -> dict[str, Array]:
        """From the training speakers' `embeddings` (n, dim) and their numbers `speakers` (n,)."""
        return {}

    def prepare_tests(self, vectors: Array, counts: Array) -> Array:
        return vectors

    def matrix(self, enroll: Array, test: Array) -> Array:
        return np.stack([self.pairs(np.broadcast_to(row, (len(test), len(row))), test) for row in enroll])


_CLASSES = Registry("back end", OwnBackend)


def fit_own_backends(folder: Path, import_paths: Sequence[str], records: Iterable[tuple[str, Array]]) -> None:
    """`records` are (speaker, embedding)."""
    sources = {path: str(source_digest(path)) for path in import_paths}
    speakers, embeddings = zip(*records, strict=True)
    arrays: dict[str, Array] = {}
    for path in import_paths:
        fitted = _CLASSES.named_by_user(path).fit(np.array(embeddings), number_names(list(speakers))[1])
        arrays |= {f"{path}/{name}": np.array(array, order="C") for name, array in fitted.items()}
    write_bytes(folder / OWN_BACKENDS_FILE, safetensors.numpy.save(arrays, sources))


def load_own_backend(directory: Path, import_path: str) -> OwnBackend:
    kind, file, prefix = _CLASSES.named_by_file(import_path), directory / OWN_BACKENDS_FILE, f"{import_path}/"
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            fitted_with, names = (stored.metadata() or {}).get(import_path), stored.keys()
            arrays = {name.removeprefix(prefix): stored.get_tensor(name) for name in names if name.startswith(prefix)}
    except FileNotFoundError:
        fitted_with = None
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is damaged ({error}). Restore it from a copy.") from None
    if fitted_with is None:
        raise UserError(f"{directory} has no back end {import_path}. Add it to backend.systems, and run stage 6.")
    if fitted_with != str(source_digest(import_path)):
        raise UserError(
            f"the source of {import_path} has changed since it was fitted for {directory}. Restore it, or run stage 6."
        )
    return kind(**arrays)
