"""LDA and PLDA back ends."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pyspk.api.checks import PathLike, embedding_matrix, integer, numbers
from pyspk.scoring import backend
from pyspk.scoring.choice import SYSTEM_FILE
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few


@dataclass(frozen=True, repr=False, eq=False)
class Backend:
    """A mean, an LDA transform and a PLDA model, from `train_backend` or `load_backend`. Give it to `score`."""

    _parts: backend.Backend

    def __repr__(self) -> str:
        present = [name for name, part in vars(self._parts).items() if part is not None]
        return f"<pyspk.Backend: {', '.join(present)}>"

    def transform(self, embeddings: ArrayLike) -> Array:
        """Subtract the mean, apply LDA and normalise the length, as Kaldi's recipe does before PLDA.

        Args:
            embeddings: (dim,) or (n, dim).

        Returns:
            (lda_dim,) or (n, lda_dim), each of length sqrt(lda_dim).
        """
        return self._parts.project(numbers(embeddings, "embeddings", {1: "(dim,)", 2: "(n, dim)"}))

    def save(self, directory: PathLike) -> None:
        """Write Kaldi's mean.vec, transform.mat and plda into `directory`, which is made if need be."""
        if Path(directory, SYSTEM_FILE).is_file():
            raise UserError(
                f"{directory} is a model, whose calibration belongs to the back end that it has. "
                "Save to another directory, or replace the model's back end with pyspk train-backend."
            )
        self._parts.write(Path(directory))


def train_backend(
    embeddings: ArrayLike | Mapping[str, ArrayLike],
    speakers: Sequence[str | int] | Array | Mapping[str, str],
    *,
    lda_dim: int | None = 200,
    shrinkage: float = 0.0,
) -> Backend:
    """Estimate the mean, LDA and PLDA, as Kaldi's x-vector recipe does.

    Args:
        embeddings: An array (n, dim), or a mapping from utterance to (dim,) such as `read_archive` gives.
        speakers: The speaker of each row (n,), or for a mapping an utt2spk mapping.
        lda_dim: How many dimensions LDA keeps, if the data supports so many. None keeps all.
        shrinkage: The share of the mean within-speaker variance to add to every direction. It helps with few speakers.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> speakers = np.repeat(np.arange(20), 5)
        >>> embeddings = rng.normal(size=(20, 16))[speakers] + 0.3 * rng.normal(size=(100, 16))
        >>> backend = pyspk.train_backend(embeddings, speakers, lda_dim=8)
        >>> backend.save("backend")
        >>> pyspk.load_backend("backend").transform(embeddings).shape
        (100, 8)
    """
    vectors = embedding_matrix(embeddings, "embeddings")
    if isinstance(embeddings, Mapping) != isinstance(speakers, Mapping):
        raise UserError("give embeddings and speakers both as mappings from utterance ids, or both as sequences.")
    if isinstance(embeddings, Mapping) and isinstance(speakers, Mapping):
        if unlabelled := [str(key) for key in embeddings if key not in speakers]:
            raise UserError(f"{len(unlabelled)} embeddings have no speaker: {first_few(unlabelled)}.")
        speakers = [speakers[key] for key in embeddings]
    names = np.asarray(speakers).astype(str)
    if names.shape != (len(vectors),):
        raise UserError(f"there are {len(vectors)} embeddings, but speakers has the shape {names.shape}.")
    if not 0 <= shrinkage < math.inf:
        raise UserError(f"shrinkage must be 0 or more, not {shrinkage}.")
    kept_dim = None if lda_dim is None else integer(lda_dim, "lda_dim", 1)
    return Backend(backend.Backend.train(lambda: zip(names.tolist(), vectors, strict=True), kept_dim, shrinkage))


def load_backend(directory: PathLike) -> Backend:
    """Read mean.vec, transform.mat and plda, or those of them that are there, from pyspk or from Kaldi.

    Args:
        directory: A back end's directory, or a model's.
    """
    if not any(Path(directory, name).is_file() for name in backend.BACKEND_FILES):
        raise UserError(f"{directory} holds no back end: none of {', '.join(backend.BACKEND_FILES)}.")
    return Backend(backend.Backend.read(Path(directory)))
