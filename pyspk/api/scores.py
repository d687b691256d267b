"""Trials and their scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pyspk.api.backends import Backend
from pyspk.api.checks import PathLike, checked_trials, embedding_matrix, integer, numbers
from pyspk.scoring import backend as stored
from pyspk.scoring.scorers import CosineScorer, PldaScorer
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.trials import lists as trial_files
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

Method = Literal["cosine", "lda", "plda"]
Embeddings = Mapping[str, ArrayLike]
_ONE_OR_MANY = {1: "(dim,)", 2: "(n, dim)"}


def read_trials(path: PathLike, *, label_column: Literal["first", "last"] | None = None) -> Trials:
    """Read a trial list in any form that the commands take.

    Args:
        path: The file.
        label_column: Where the labels are. It is needed only where ids look like labels.

    Returns:
        The trials. `pairs()` gives their ids, and `labels()` booleans (trials,) that are true for targets.

    Example:
        >>> _ = Path("trials").write_text("a b target\\na c nontarget\\n")
        >>> trials = pyspk.read_trials("trials")
        >>> trials.pairs(), trials.labels().tolist()
        ([('a', 'b'), ('a', 'c')], [True, False])
    """
    if label_column not in (None, "first", "last"):
        raise UserError(f"label_column is 'first' or 'last', not {label_column!r}.")
    return trial_files.read_trials(Path(path), label_column)


def read_scores(path: PathLike, trials: Trials) -> Array:
    """Read a score file whose lines are in any order. A trial without a score is refused.

    Returns:
        Scores (trials,) in the order of `trials`.

    Example:
        >>> _ = Path("trials").write_text("a b target\\na c nontarget\\n")
        >>> _ = Path("scores").write_text("a c -1.5\\na b 2.5\\n")
        >>> pyspk.read_scores("scores", pyspk.read_trials("trials")).tolist()
        [2.5, -1.5]
    """
    return trial_files.read_scores(Path(path), checked_trials(trials))


def score(
    enroll: ArrayLike,
    test: ArrayLike,
    backend: Backend | None = None,
    *,
    method: Method | None = None,
    cohort: ArrayLike | Embeddings | None = None,
    top: int | None = None,
) -> Array:
    """Score every enrolment embedding against every test embedding. Higher means more alike.

    Args:
        enroll: (dim,) or (enrolments, dim).
        test: (dim,) or (tests, dim).
        backend: From `train_backend` or `load_backend`. Without one, scores are plain cosines.
        method: "cosine" after the back end's mean, cosine after its "lda", or "plda". By default the last that it has.
        cohort: Other speakers' embeddings (n, dim), to S-normalise the scores with.
        top: Use only each side's `top` highest cohort scores: adaptive S-norm.

    Returns:
        Scores (enrolments, tests). A side given as (dim,) has no axis there.

    Example:
        >>> pyspk.score([[1, 0], [0, 2]], [3, 4]).round(2).tolist()
        [0.6, 0.8]
    """
    enroll, test = numbers(enroll, "enroll", _ONE_OR_MANY), numbers(test, "test", _ONE_OR_MANY)
    enroll_matrix, test_matrix = np.atleast_2d(enroll), np.atleast_2d(test)
    system = _system(backend, method, cohort, top, enroll.shape[-1])
    enroll_rows, test_rows = np.indices((len(enroll_matrix), len(test_matrix)), np.int32).reshape(2, -1)
    scores = system.score(enroll_matrix, np.ones(len(enroll_matrix)), test_matrix, enroll_rows, test_rows)
    return scores.reshape(enroll.shape[:-1] + test.shape[:-1])[()]


def score_trials(
    trials: Trials,
    enroll: Embeddings,
    test: Embeddings,
    backend: Backend | None = None,
    *,
    method: Method | None = None,
    cohort: ArrayLike | Embeddings | None = None,
    top: int | None = None,
    num_utts: Mapping[str, int] | None = None,
) -> Array:
    """Score a trial list, as `pyspk score` does. Arguments that are not listed here are those of `score`.

    Args:
        trials: From `read_trials`.
        enroll: The embedding (dim,) of each enrolment id.
        test: The embedding (dim,) of each test id.
        num_utts: How many utterances each enrolment embedding is the mean of, which PLDA takes into account.

    Returns:
        Scores (trials,).

    Example:
        >>> _ = Path("trials").write_text("a b target\\na c nontarget\\n")
        >>> embeddings = {"a": [1, 0], "b": [4, 3], "c": [0, 1]}
        >>> pyspk.score_trials(pyspk.read_trials("trials"), embeddings, embeddings).round(2).tolist()
        [0.8, 0.0]
    """
    enrolled, tested = _vectors(enroll, "enroll"), _vectors(test, "test")
    if num_utts is not None:
        num_utts = {key: integer(count, f"num_utts['{key}']", 1) for key, count in num_utts.items()}
    system = _system(backend, method, cohort, top, enrolled.values.shape[1])
    return system.score_trials(checked_trials(trials), enrolled, tested, num_utts)


def _vectors(embeddings: Embeddings, name: str) -> Vectors:
    if not isinstance(embeddings, Mapping):
        raise UserError(f"{name} must map ids to embeddings, as pyspk.read_archive gives them.")
    return Vectors(list(embeddings), embedding_matrix(embeddings, name))


def _system(
    backend: Backend | None, method: Method | None, cohort: ArrayLike | Embeddings | None, top: int | None, dim: int
) -> System:
    if backend is not None and not isinstance(backend, Backend):
        raise UserError("backend must come from pyspk.train_backend or pyspk.load_backend.")
    parts = backend._parts if backend else stored.Backend()
    available = ["cosine"]
    if parts.transform is not None:
        available.append("lda")
    if parts.plda is not None:
        available.append("plda")
    chosen = method or available[-1]
    if chosen not in available:
        raise UserError(f"the method is {chosen!r}, but {backend or 'no back end'} allows only {', '.join(available)}.")
    scorer = PldaScorer(parts) if chosen == "plda" else CosineScorer(parts, lda=chosen == "lda")
    if cohort is None:
        if top is not None:
            raise UserError("top needs a cohort.")
        return System(scorer)
    others = embedding_matrix(cohort, "cohort")
    if others.shape[1] != dim or len(others) < 2:
        raise UserError(f"the cohort needs two or more embeddings of {dim} dimensions, not the shape {others.shape}.")
    return System(scorer, others, None if top is None else integer(top, "top", 2))
