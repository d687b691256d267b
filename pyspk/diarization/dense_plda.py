"""PLDA scores of all pairs of a recording's windows, as Kaldi's ivector-plda-scoring-dense gives them."""

import numpy as np
from scipy.linalg import eigh

from pyspk.diarization.windows import all_pairs
from pyspk.kaldi.plda import Plda
from pyspk.scoring.backend import Backend, check_dim
from pyspk.scoring.scorers import PldaScorer
from pyspk.util.arrays import Array


class _AlreadyProjected(Backend):
    def project(self, vectors: Array) -> Array:
        return vectors


def principal_axes(vectors: Array) -> tuple[Array, Array]:
    """Of (n, dim): the variances (dim,), largest first, and their directions as rows (dim, dim)."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(vectors.T, bias=True)))
    return np.maximum(variances[::-1], 0), axes.T[::-1]


def _in_subspace(plda: Plda, axes: Array) -> Plda:
    back = axes @ np.linalg.inv(plda.transform)
    psi, transform = eigh((back * plda.psi) @ back.T, back @ back.T)
    return Plda(axes @ plda.mean, transform.T, np.maximum(psi, 0))


def dense_plda_scores(plda: Plda, vectors: Array, target_energy: float) -> Array:
    """Projected vectors (n, dim) -> (n, n), in the directions that hold `target_energy` of their variance."""
    check_dim(vectors, "plda", len(plda.psi))
    if target_energy < 1:
        variances, axes = principal_axes(vectors)
        # Kaldi keeps one direction more than it takes to pass the target.
        kept = axes[: np.count_nonzero(np.cumsum(variances) <= target_energy * variances.sum()) + 2]
        plda, vectors = _in_subspace(plda, kept), vectors @ kept.T
    scorer = PldaScorer(_AlreadyProjected(plda=plda))
    return all_pairs(scorer, vectors)
