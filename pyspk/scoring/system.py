"""Scoring a trial list with a scorer and, optionally, S-norm."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyspk.scoring.scorers import MultiCropScorer, Scorer
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials, match_ids
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few

BACKENDS = ("cosine", "lda", "plda", "relation")
_COHORT_BLOCK = 512
_LEAST_DEVIATION = 1e-6


@dataclass(frozen=True)
class Side:
    """Embeddings that are ready to be compared. `moments` (n, 2) has the mean and deviation of their cohort scores."""

    prepared: Array
    moments: Array | None = None

    @classmethod
    def joined(cls, sides: list["Side"]) -> "Side":
        moments = [side.moments for side in sides if side.moments is not None]
        return cls(np.concatenate([side.prepared for side in sides]), np.concatenate(moments) if moments else None)

    def normalise(self, scores: Array, rows: Array) -> Array:
        if self.moments is None:
            return scores
        return (scores - self.moments[rows, 0]) / self.moments[rows, 1]


def _blocks(array: Array) -> Iterator[Array]:
    return (array[start : start + _COHORT_BLOCK] for start in range(0, len(array), _COHORT_BLOCK))


@dataclass(frozen=True)
class System:
    """With a `cohort` (n, dim), scores are normalised by each side's `top` highest cohort scores, or by all."""

    scorer: Scorer
    cohort: Array | None = None
    top: int | None = None

    def _moments(self, scores: Array) -> Array:
        """(n, cohort) -> (n, 2)"""
        if self.top and self.top < scores.shape[1]:
            scores = np.partition(scores, -self.top, axis=1)[:, -self.top :]
        deviations = np.maximum(scores.std(axis=1, dtype=np.float64), _LEAST_DEVIATION)
        return np.column_stack([scores.mean(axis=1, dtype=np.float64), deviations])

    @cached_property
    def _enrolled_cohort(self) -> Array:
        assert self.cohort is not None
        return self.scorer.prepare_enrolments(self.cohort, np.ones(len(self.cohort)))

    @cached_property
    def _tested_cohort(self) -> Array:
        """For enrolments of one utterance each."""
        assert self.cohort is not None
        return self.scorer.prepare_tests(self.cohort, np.ones(1))

    def _check_shape(self, vectors: Array) -> None:
        is_multi_crop = isinstance(self.scorer, MultiCropScorer)
        if vectors.ndim > 2 and (self.cohort is not None or not is_multi_crop):
            raise UserError("these are matrices. Multi-crop embeddings need --backend multicrop, without --norm.")
        if vectors.ndim == 2 and is_multi_crop:
            raise UserError("multi-crop scoring needs embeddings from pyspk extract --crops N --keep-crops.")

    def enrolments(self, vectors: Array, counts: Array) -> Side:
        """`vectors` (n, dim) are means of `counts` (n,) utterances."""
        self._check_shape(vectors)
        prepared = self.scorer.prepare_enrolments(vectors, counts)
        if self.cohort is None:
            return Side(prepared)
        cohort = self._tested_cohort if (counts == 1).all() else self.scorer.prepare_tests(self.cohort, counts)
        moments = [self._moments(self.scorer.matrix(block, cohort)) for block in _blocks(prepared)]
        return Side(prepared, np.concatenate(moments))

    def tests(self, vectors: Array, counts: Array) -> Side:
        """`counts` are those of the enrolments that `vectors` (n, dim) will be compared with."""
        self._check_shape(vectors)
        prepared = self.scorer.prepare_tests(vectors, counts)
        if self.cohort is None:
            return Side(prepared)
        if self.scorer.is_symmetric:  # Rows of scores are far faster to rank than columns.
            return Side(prepared, self.enrolments(vectors, np.ones(len(vectors))).moments)
        for_cohort = prepared if (counts == 1).all() else self.scorer.prepare_tests(vectors, np.ones(1))
        moments = [self._moments(self.scorer.matrix(self._enrolled_cohort, block).T) for block in _blocks(for_cohort)]
        return Side(prepared, np.concatenate(moments))

    def compare(self, enroll: Side, test: Side, enroll_rows: Array, test_rows: Array) -> Array:
        """The score of row `enroll_rows[i]` against row `test_rows[i]`, for each i."""
        scores = self.scorer.indexed(enroll.prepared, test.prepared, enroll_rows, test_rows)
        if self.cohort is not None:
            for block, enrolled, tested in zip(*map(_blocks, (scores, enroll_rows, test_rows)), strict=True):
                block[:] = 0.5 * (enroll.normalise(block, enrolled) + test.normalise(block, tested))
        return scores

    def compare_all(self, enroll: Side, test: Side) -> Array:
        """(enrolments, tests)"""
        scores = self.scorer.matrix(enroll.prepared, test.prepared).astype(np.float64)
        if self.cohort is None:
            return scores
        enroll_rows, test_rows = np.arange(len(scores))[:, None], np.arange(scores.shape[1])
        return 0.5 * (enroll.normalise(scores, enroll_rows) + test.normalise(scores, test_rows))

    def score(self, enroll: Array, counts: Array, test: Array, enroll_rows: Array, test_rows: Array) -> Array:
        if enroll.shape[-1] != test.shape[-1] or enroll.ndim != test.ndim:
            raise UserError(f"enrolment embeddings have size {enroll.shape[1:]}, test embeddings {test.shape[1:]}.")
        return self.compare(self.enrolments(enroll, counts), self.tests(test, counts), enroll_rows, test_rows)

    def _score_among(self, vectors: Array, enroll_rows: Array, test_rows: Array) -> Array:
        """For a symmetric scorer: an utterance that is on both sides meets the cohort once."""
        enroll = Side.joined([self.enrolments(block, np.ones(len(block))) for block in _blocks(vectors)])
        tests = np.concatenate([self.scorer.prepare_tests(block, np.ones(1)) for block in _blocks(vectors)])
        test = Side(tests, enroll.moments)
        return self.compare(enroll, test, enroll_rows, test_rows)

    def score_trials(
        self, trials: Trials, enroll: Vectors, test: Vectors, num_utts: Mapping[str, int] | None = None
    ) -> Array:
        enroll_keys = match_ids(trials.enroll_ids, enroll.rows, "enrolment embedding")
        test_keys = match_ids(trials.test_ids, test.rows, "test embedding")
        if num_utts is not None and (missing := [key for key in enroll_keys if key not in num_utts]):
            raise UserError(f"--num-utts has no count for {len(missing)} enrolments: {first_few(missing)}.")
        if enroll is test and not num_utts and self.scorer.is_symmetric:
            used, rows = np.unique([test.rows[key] for key in enroll_keys + test_keys], return_inverse=True)
            return self._score_among(test.values[used], rows[trials.enroll], rows[len(enroll_keys) :][trials.test])
        return self.score(
            enroll.values[[enroll.rows[key] for key in enroll_keys]],
            np.array([num_utts[key] if num_utts else 1 for key in enroll_keys], np.float64),
            test.values[[test.rows[key] for key in test_keys]],
            trials.enroll,
            trials.test,
        )
