"""Cosines among many embeddings, in bounded memory.

The dot product of two means of unit vectors is the mean cosine between their members, so groups compare like rows.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from pyspk.util.arrays import Array

_BLOCK_VALUES = 1 << 24


def similarity_blocks(queries: Array, keys: Array) -> Iterator[tuple[Array, Array]]:
    """For blocks of `queries` (n, dim): their rows (block,), and their dot products (block, keys) with `keys`."""
    step = max(_BLOCK_VALUES // len(keys), 1)
    for start in range(0, len(queries), step):
        block = queries[start : start + step]
        yield np.arange(start, start + len(block)), block @ keys.T


def nearest_other(queries: Array, keys: Array, own: Array) -> tuple[Array, Array]:
    """Each query's nearest key (n,) apart from its `own` (n,), and their dot product (n,)."""
    nearest, products = np.zeros(len(queries), int), np.zeros(len(queries), np.float32)
    for rows, block in similarity_blocks(queries, keys):
        local = np.arange(len(rows))
        block[local, own[rows]] = -np.inf
        nearest[rows] = block.argmax(axis=1)
        products[rows] = block[local, nearest[rows]]
    return nearest, products


def group_means(vectors: Array, labels: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The mean (groups, dim) and size (groups,) of each group. `labels` (n,) number them from 0, without gaps.

    `weights` (n,) are the sizes of vectors that are themselves means.
    """
    sizes = np.bincount(labels, weights)
    shares = ((1 if weights is None else weights) / sizes[labels]).astype(np.float32)
    return sparse.csr_array((shares, (labels, np.arange(len(labels))))) @ vectors, sizes


def own_similarity(units: Array, means: Array, sizes: Array) -> Array:
    """Each unit vector's mean cosine (n,) with the rest of its group, whose mean (n, dim) and size (n,) are given."""
    return (np.vecdot(units, means) * sizes - 1) / np.maximum(sizes - 1, 1)


def connected_groups(count: int, first: Array, second: Array) -> Array:
    """Labels (count,) that are equal for items which the pairs (first[i], second[i]) link."""
    links = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]
