"""Estimating and adapting LDA and PLDA, as ivector-compute-lda, ivector-compute-plda and ivector-adapt-plda do."""

import logging

import numpy as np

from pyspk.kaldi.plda import Plda
from pyspk.scoring.statistics import SpeakerStatistics
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
EIGENVALUE_FLOOR = 1e-6
EM_ITERATIONS = 10
_UNSEEN_SHARE = 0.3


def _diagonalise(within: Array, between: Array, name: str = "") -> tuple[Array, Array]:
    """The transform that makes `within` the identity and `between` diagonal, and that diagonal, largest first."""
    variances, axes = np.linalg.eigh(within)
    if variances[-1] <= 0:
        raise UserError("the embeddings of each speaker are all identical, so no back end can be estimated.")
    floor = EIGENVALUE_FLOOR * variances[-1]
    if name and (floored := int((variances < floor).sum())):
        log.info("%s: the within-speaker covariance is singular; floored %d eigenvalues", name, floored)
    whiten = (axes / np.sqrt(np.maximum(variances, floor))).T
    ratios, rotation = np.linalg.eigh(whiten @ between @ whiten.T)
    return rotation[:, ::-1].T @ whiten, np.maximum(ratios[::-1], 0)


def _covariances(statistics: SpeakerStatistics) -> tuple[Array, Array]:
    """Within speakers, and between them."""
    counts, centred = statistics.counts, statistics.means - statistics.mean
    return statistics.within_scatter / counts.sum(), (centred.T * counts) @ centred / counts.sum()


def shrunk(covariance: Array, shrinkage: float) -> Array:
    """With that share of the mean variance added to every direction."""
    return covariance + shrinkage * np.trace(covariance) / len(covariance) * np.eye(len(covariance))


def estimate_lda(statistics: SpeakerStatistics, dim: int | None, shrinkage: float = 0.0) -> Array:
    """The projection (dim, input dim); without `dim` it keeps every dimension."""
    counts = statistics.counts
    supported = min(statistics.means.shape[1], len(counts) - 1, int(counts.sum()) - len(counts))
    if dim and dim > supported:
        log.info("LDA: the data supports %d dimensions, so that many are kept instead of %d", supported, dim)
        dim = supported
    within, between = _covariances(statistics)
    return _diagonalise(shrunk(within, shrinkage), between, "LDA")[0][:dim]


def estimate_embedding_layer(statistics: SpeakerStatistics, dim: int, shrinkage: float) -> Array:
    """An LDA (dim, input dim) that needs no more speakers than dimensions.

    Unseen speakers differ in other ways than the training speakers do. So it takes them to differ also in the
    directions in which one speaker varies.
    """
    within, between = _covariances(statistics)
    return _diagonalise(shrunk(within, shrinkage), between + _UNSEEN_SHARE * within)[0][:dim]


def estimate_plda(statistics: SpeakerStatistics) -> Plda:
    """EM for the two-covariance model, each step taken in the basis where both covariances are diagonal."""
    counts, mean = statistics.counts[:, None], statistics.means.mean(axis=0)
    within = between = np.eye(len(mean))
    for _ in range(EM_ITERATIONS):
        transform, psi = _diagonalise(within, between)
        back = np.linalg.inv(transform)
        observed = (statistics.means - mean) @ transform.T
        uncertainty = psi / (1 + counts * psi)
        speaker = counts * uncertainty * observed
        residual = observed - speaker
        between = back @ (speaker.T @ speaker + np.diag(uncertainty.sum(axis=0))) @ back.T / len(counts)
        unexplained = (counts * residual).T @ residual + np.diag((counts * uncertainty).sum(axis=0))
        within = (statistics.within_scatter + back @ unexplained @ back.T) / counts.sum()
    return Plda(mean, *_diagonalise(within, between, "PLDA"))


def adapt_plda(
    plda: Plda, vectors: Array, within_scale: float = 0.3, between_scale: float = 0.7, mean_diff_scale: float = 1.0
) -> Plda:
    """Share out the variance that unlabelled `vectors` (n, dim) have beyond the model's own."""
    mean = vectors.mean(axis=0)
    shift = mean - plda.mean
    covariance = np.atleast_2d(np.cov(vectors.T, bias=True)) + mean_diff_scale * np.outer(shift, shift)
    to_unit_total = plda.transform / np.sqrt(1 + plda.psi)[:, None]
    variances, axes = np.linalg.eigh(to_unit_total @ covariance @ to_unit_total.T)
    excess = (axes * np.maximum(variances - 1, 0)) @ axes.T
    within = np.diag(1 / (1 + plda.psi)) + within_scale * excess
    between = np.diag(plda.psi / (1 + plda.psi)) + between_scale * excess
    transform, psi = _diagonalise(within, between)
    return Plda(mean, transform @ to_unit_total, psi)
