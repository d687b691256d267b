"""The two groups of a recording's windows that are least alike."""

from dataclasses import dataclass

import numpy as np

from pyspk.util.arrays import Array


@dataclass(frozen=True)
class Split:
    """The rows of each group, and the mean cosine of windows `between` the groups and `within` them."""

    groups: tuple[Array, Array]
    between: float
    within: float


def split_in_two(units: Array) -> Split:
    """`units` (n, dim) have length 1, and n is at least 3. They are cut along their first principal axis."""
    order = np.argsort(np.linalg.svd(units - units.mean(axis=0), full_matrices=False)[0][:, 0])
    cosines = units[order] @ units[order].T
    cut = min(range(1, len(units)), key=lambda cut: cosines[:cut, cut:].mean())
    is_first = np.arange(len(units)) < cut
    is_within = (is_first[:, None] == is_first) & ~np.eye(len(units), dtype=bool)
    return Split((order[:cut], order[cut:]), float(cosines[:cut, cut:].mean()), float(cosines[is_within].mean()))
