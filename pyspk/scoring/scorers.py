"""Ways to compare embeddings. Each prepares its two sides once, so that a trial costs little."""

from abc import ABC, abstractmethod

import numpy as np

from pyspk.scoring.backend import Backend, check_dim
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError

_BLOCK_BYTES = 1 << 18


class Scorer(ABC):
    """`is_symmetric` says that two single utterances score the same whichever is enrolled."""

    is_symmetric = False

    @abstractmethod
    def prepare_tests(self, vectors: Array, counts: Array) -> Array:
        """The test side of `pairs` and `matrix`, against enrolments that average `counts` utterances."""

    def prepare_enrolments(self, vectors: Array, counts: Array) -> Array:
        """The enrolment side. `counts` says how many utterances each averages."""
        return self.prepare_tests(vectors, counts)

    def pairs(self, enroll: Array, test: Array) -> Array:
        """Row against row: (n,)."""
        return np.vecdot(enroll, test)

    def matrix(self, enroll: Array, test: Array) -> Array:
        """All against all: (enrolments, tests)."""
        return enroll @ test.T

    def indexed(self, enroll: Array, test: Array, enroll_rows: Array, test_rows: Array) -> Array:
        """The listed pairs, in blocks that stay in the processor's cache."""
        step = max(_BLOCK_BYTES // enroll[0].nbytes, 16)
        scores = np.empty(len(enroll_rows))
        for start in range(0, len(scores), step):
            block = slice(start, start + step)
            scores[block] = self.pairs(enroll.take(enroll_rows[block], 0), test.take(test_rows[block], 0))
        return scores


class CosineScorer(Scorer):
    """After subtracting the back end's mean and, with `lda`, applying its transform."""

    is_symmetric = True

    def __init__(self, backend: Backend, lda: bool = False) -> None:
        if lda and backend.transform is None:
            raise UserError("LDA scoring needs transform.mat: name a trained back end with --backend-dir or --model.")
        self._map = backend.project if lda else backend.centre

    def prepare_tests(self, vectors: Array, counts: Array) -> Array:
        return unit_length(self._map(vectors)).astype(np.float32)


class MultiCropScorer(CosineScorer):
    """Minus the mean distance between the unit-length crops of two (crops, dim) embeddings."""

    def pairs(self, enroll: Array, test: Array) -> Array:
        cosines = enroll.astype(np.float64) @ test.swapaxes(-1, -2)
        return -np.sqrt(np.maximum(2 - 2 * cosines, 0)).mean(axis=(-1, -2))


class PldaScorer(Scorer):
    """Kaldi's log-likelihood ratio, rearranged as one dot product a trial."""

    is_symmetric = True

    def __init__(self, backend: Backend) -> None:
        if backend.plda is None:
            raise UserError("PLDA scoring needs a plda file: name a trained back end with --backend-dir or --model.")
        self._backend, self._plda = backend, backend.plda

    def _latent(self, vectors: Array, counts: Array | int) -> Array:
        projected, psi = self._backend.project(vectors), self._plda.psi
        check_dim(projected, "plda", len(psi))
        latent = (projected - self._plda.mean) @ self._plda.transform.T
        spread = (latent**2 / (psi + 1 / counts)).mean(axis=1, keepdims=True)
        return latent / np.sqrt(np.maximum(spread, 1e-300))

    def _variance(self, counts: Array) -> Array:
        """(enrolments, dim): of a test vector about what its speaker's enrolment predicts."""
        psi = self._plda.psi
        return 1 + psi / (counts[:, None] * psi + 1)

    def _curvature(self, counts: Array) -> Array:
        """(enrolments, dim): the weights of the test vector's squares."""
        return -0.5 * (1 / self._variance(counts) - 1 / (1 + self._plda.psi))

    def prepare_enrolments(self, vectors: Array, counts: Array) -> Array:
        psi, n, variance = self._plda.psi, counts[:, None], self._variance(counts)
        expected = self._latent(vectors, n) * n * psi / (n * psi + 1)
        constant = -0.5 * (np.log(variance / (1 + psi)) + expected**2 / variance).sum(axis=1)
        curvature = np.ones(len(counts)) if _all_equal(counts) else self._curvature(counts)
        return np.column_stack([expected / variance, curvature, constant])

    def prepare_tests(self, vectors: Array, counts: Array) -> Array:
        latent = self._latent(vectors, 1)
        squares = latent**2
        if _all_equal(counts):  # Then the square term is the same for every enrolment, and is summed here.
            squares = squares @ self._curvature(counts[:1])[0]
        return np.column_stack([latent, squares, np.ones(len(latent))])


def _all_equal(counts: Array) -> bool:
    return bool((counts == counts[0]).all())
