"""Scoring a trial list with a scorer and, optionally, S-norm."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pyspk.scoring.scorers import MultiCropScorer, Scorer
from pyspk.scoring.trials import Trials, match_ids
from pyspk.scoring.vectors import Vectors
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few

BACKENDS = ("cosine", "lda", "plda", "relation")
NORMS = ("snorm", "asnorm")
_COHORT_BLOCK = 1024


@dataclass(frozen=True)
class System:
    """With a `cohort` (n, dim), scores are normalised by each side's `top` highest cohort scores, or by all."""

    scorer: Scorer
    cohort: Array | None = None
    top: int | None = None

    def _moments(self, scores: Array) -> Array:
        if self.top and self.top < scores.shape[1]:
            scores = np.partition(scores, -self.top, axis=1)[:, -self.top :]
        return np.column_stack([scores.mean(axis=1), np.maximum(scores.std(axis=1), 1e-6)])

    def _cohort_moments(self, cohort: Array, vectors: Array, counts: Array | None) -> Array:
        """(n, 2): mean and deviation of cohort scores, with `vectors` as enrolments if there are `counts`."""
        scorer, moments = self.scorer, []
        for start in range(0, len(vectors), _COHORT_BLOCK):
            block = slice(start, start + _COHORT_BLOCK)
            if counts is None:
                scores = scorer.matrix(*scorer.prepare(cohort, np.ones(len(cohort)), vectors[block])).T
            else:
                scores = scorer.matrix(*scorer.prepare(vectors[block], counts[block], cohort))
            moments.append(self._moments(scores.astype(np.float64)))
        return np.concatenate(moments)

    def score(self, enroll: Array, counts: Array, test: Array, enroll_rows: Array, test_rows: Array) -> Array:
        """The score of `enroll[enroll_rows[i]]` against `test[test_rows[i]]`, for each i."""
        if enroll.shape[-1] != test.shape[-1] or enroll.ndim != test.ndim:
            raise UserError(f"enrolment embeddings have size {enroll.shape[1:]}, test embeddings {test.shape[1:]}.")
        if enroll.ndim > 2 and (self.cohort is not None or not isinstance(self.scorer, MultiCropScorer)):
            raise UserError("these are matrices. Multi-crop embeddings need --backend multicrop, without --norm.")
        if enroll.ndim == 2 and isinstance(self.scorer, MultiCropScorer):
            raise UserError("multi-crop scoring needs embeddings from pyspk extract --crops N --keep-crops.")
        scores = self.scorer.indexed(*self.scorer.prepare(enroll, counts, test), enroll_rows, test_rows)
        if self.cohort is None:
            return scores
        enroll_mean, enroll_std = self._cohort_moments(self.cohort, enroll, counts).T
        test_mean, test_std = self._cohort_moments(self.cohort, test, None).T
        return 0.5 * (
            (scores - enroll_mean[enroll_rows]) / enroll_std[enroll_rows]
            + (scores - test_mean[test_rows]) / test_std[test_rows]
        )

    def score_trials(
        self, trials: Trials, enroll: Vectors, test: Vectors, num_utts: Mapping[str, int] | None = None
    ) -> Array:
        enroll_keys = match_ids(trials.enroll_ids, enroll.rows, "enrolment embedding")
        test_keys = match_ids(trials.test_ids, test.rows, "test embedding")
        if num_utts is not None and (missing := [key for key in enroll_keys if key not in num_utts]):
            raise UserError(f"--num-utts has no count for {len(missing)} enrolments: {first_few(missing)}.")
        return self.score(
            enroll.values[[enroll.rows[key] for key in enroll_keys]],
            np.array([num_utts[key] if num_utts else 1 for key in enroll_keys], np.float64),
            test.values[[test.rows[key] for key in test_keys]],
            trials.enroll,
            trials.test,
        )
