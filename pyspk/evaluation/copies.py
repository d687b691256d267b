"""Finding copies of a recording by their embeddings, whatever their names and file formats."""

import numpy as np

from pyspk.scoring.vectors import Vectors
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import first_few

# Embeddings of the same audio differ by rounding alone.
_MAX_DISTANCE = 1e-4
# An untrained model puts all recordings close together, so the distance must also be small beside their spread.
_MAX_SHARE_OF_SPREAD = 1e-2
_SEARCHED_DIMS = 6


def first_copies(embeddings: Array) -> Array:
    """For each row of `embeddings` (n, dim), the first row with the same audio; most are their own."""
    from scipy.spatial import KDTree

    points, first, inverse = np.unique(unit_length(embeddings), axis=0, return_index=True, return_inverse=True)
    radius = min(_MAX_DISTANCE, _MAX_SHARE_OF_SPREAD * float(np.linalg.norm(points.std(axis=0))))
    # An orthogonal projection brings no pair further apart, and a tree is fast only in a few dimensions.
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(points.shape[1], _SEARCHED_DIMS)))[0]
    pairs = KDTree(points @ axes).query_pairs(radius, output_type="ndarray")
    pairs = pairs[np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1) <= radius]
    np.minimum.at(first, pairs, first[pairs[:, ::-1]])
    return first[inverse.ravel()]


def copied_keys(vectors: Vectors) -> set[str]:
    """The utterances whose audio an earlier one has too."""
    return {vectors.keys[row] for row, first in enumerate(first_copies(vectors.values)) if first != row}


def describe_copies(copies: set[str]) -> str:
    return f"{len(copies)} test utterances have the same audio as another ({first_few(sorted(copies))})"
