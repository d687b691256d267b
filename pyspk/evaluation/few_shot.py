"""N-way K-shot identification: which of N speakers, each enrolled with K utterances, spoke another utterance?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pyspk.data.datadir import DataDir
from pyspk.evaluation.bootstrap import MIN_SPEAKERS, interval, speaker_draws
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.util.arrays import Array, group_rows, number_names
from pyspk.util.errors import UserError

_REPLICATES = 500
_TRIALS_PER_BLOCK = 1 << 20
_ENROLMENTS_PER_BLOCK = 1 << 14


@dataclass(frozen=True)
class Episodes:
    """`speakers` (episodes, ways) numbers the speakers. `support` (episodes, ways, shots) and `query` (episodes, ways)
    are positions in `utterances`.
    """

    utterances: Sequence[str]
    speakers: Array
    support: Array
    query: Array
    cross_sessions: bool

    @classmethod
    def draw(
        cls,
        data: DataDir,
        utterances: Sequence[str],
        ways: int,
        shots: int,
        count: int,
        seed: int = 0,
        fewer_ways: bool = False,
    ) -> Self:
        """A query is never a copy of its support, and is from another session if most speakers allow that.

        With `fewer_ways`, data with too few speakers gives smaller episodes instead of a refusal.
        """
        utterances = sorted(utterances)
        speakers = number_names([data["utt2spk"][key] for key in utterances])[1]
        originals = number_names([data.original(key) for key in utterances])[1]
        sessions = number_names([data.session(key) for key in utterances])[1]
        groups = group_rows(speakers)
        within = [_Pool(rows, originals, originals, shots) for rows in groups]
        across = [_Pool(rows, originals, sessions, shots) for rows in groups]
        within, across = [pool for pool in within if pool.is_usable], [pool for pool in across if pool.is_usable]
        if fewer_ways:
            ways = max(min(ways, len(within)), 2)
        if len(within) < ways:
            raise UserError(
                f"{data.path}: {ways}-way {shots}-shot episodes need {ways} speakers with {shots + 1} utterances "
                f"each, and there are {len(within)}."
            )
        cross_sessions = len(across) >= ways and 2 * len(across) >= len(within)
        pools = across if cross_sessions else within

        rng = np.random.default_rng(seed)
        chosen = np.array([rng.choice(len(pools), ways, replace=False) for _ in range(count)])
        drawn = np.empty((count * ways, 1 + shots), np.int64)
        for places in group_rows(chosen.ravel()):
            drawn[places] = pools[chosen.flat[places[0]]].draw(rng, len(places))
        support, query = drawn[:, 1:].reshape(count, ways, shots), drawn[:, 0].reshape(count, ways)
        return cls(utterances, chosen, support, query, cross_sessions)

    def scores(self, system: System, vectors: Vectors) -> Array:
        """(episodes, queries, ways): query i belongs to way i. An enrolment is the mean of its support."""
        embeddings = vectors.values[[vectors.rows[key] for key in self.utterances]]
        count, ways, _ = self.support.shape
        step = max(min(_TRIALS_PER_BLOCK // ways**2, _ENROLMENTS_PER_BLOCK // ways), 1)
        blocks = [slice(start, start + step) for start in range(0, count, step)]
        return np.concatenate([_score(system, embeddings, self.support[block], self.query[block]) for block in blocks])

    def figures(self, system: System, vectors: Vectors) -> dict[str, Any]:
        """The accuracy in percent, with its 95% interval over speakers. A tie counts as a guess among the tied."""
        scores = self.scores(system, vectors)
        is_best = scores == scores.max(axis=2, keepdims=True)
        answers = is_best / is_best.sum(axis=2, keepdims=True)
        right = np.diagonal(answers, axis1=1, axis2=2)
        speaker_count = len(np.unique(self.speakers))
        count, ways, shots = self.support.shape
        return {
            "accuracy": 100 * float(right.mean()),
            "interval": interval(self._resampled_accuracies(answers), speaker_count),
            "ways": ways,
            "shots": shots,
            "episodes": count,
            "speakers": speaker_count,
            "cross_sessions": self.cross_sessions,
        }

    def _resampled_accuracies(self, answers: Array) -> Array:
        """`answers` is (episodes, queries, ways). A confusion involves two speakers, and weighs as often as both."""
        present, speakers = np.unique(self.speakers, return_inverse=True)
        if len(present) < MIN_SPEAKERS:
            return np.zeros(0)
        speakers, ways = speakers.reshape(self.speakers.shape), self.speakers.shape[1]
        episode, query, way = np.nonzero(answers * (1 - np.eye(ways)))
        true_speaker, named_speaker = speakers[episode, query], speakers[episode, way]
        mistaken, right = answers[episode, query, way], np.diagonal(answers, axis1=1, axis2=2)
        rng, accuracies = np.random.default_rng(1), []
        for drawn in speaker_draws(len(present), _REPLICATES):
            repeats = rng.poisson(size=len(speakers))  # The episodes are a sample too.
            errors = mistaken @ (repeats[episode] * drawn[true_speaker] * drawn[named_speaker])
            weights = drawn[speakers]
            rivals = (weights.sum(axis=1, keepdims=True) - weights) / (ways - 1)
            hits = repeats @ (right * weights * rivals).sum(axis=1)
            if hits + errors:
                accuracies.append(hits / (hits + errors))
        return np.array(accuracies)


@dataclass(frozen=True)
class FewShotTask:
    """With `seconds`, enrolments and queries are the first so many seconds of speech of their utterances."""

    ways: int
    shots: int
    seconds: float | None = None
    episodes: int = 1000
    seed: int = 0

    def draw(self, data: DataDir, utterances: list[str], fewer_ways: bool = False) -> Episodes:
        return Episodes.draw(data, utterances, self.ways, self.shots, self.episodes, self.seed, fewer_ways)


class _Pool:
    """One speaker's utterances. A query and its support differ in `kinds`, and no two of them share an original."""

    def __init__(self, rows: Array, originals: Array, kinds: Array, shots: int) -> None:
        self._shots = shots
        self._copies = [rows[own] for own in group_rows(originals[rows])]
        self._kinds = kinds[[copies[0] for copies in self._copies]]
        _, kind, sizes = np.unique(self._kinds, return_inverse=True, return_counts=True)
        self._queries = np.flatnonzero(len(self._copies) - sizes[kind] >= shots)

    @property
    def is_usable(self) -> bool:
        return len(self._queries) > 0

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """(count, 1 + shots): a query, then its support."""
        queries = rng.choice(self._queries, count)
        order = rng.random((count, len(self._copies)))
        order[self._kinds == self._kinds[queries, None]] = np.inf
        originals = np.column_stack([queries, np.argsort(order, axis=1)[:, : self._shots]])
        sizes = np.array([len(copies) for copies in self._copies])
        starts = np.cumsum(sizes) - sizes
        return np.concatenate(self._copies)[starts[originals] + rng.integers(sizes[originals])]


def _score(system: System, embeddings: Array, support: Array, query: Array) -> Array:
    """Each distinct enrolment and query goes through the back end once."""
    count, ways, shots = support.shape
    supports, enroll_rows = np.unique(np.sort(support).reshape(-1, shots), axis=0, return_inverse=True)
    queries, test_rows = np.unique(query, return_inverse=True)
    means = sum(embeddings[rows] for rows in supports.T) / np.float32(shots)
    enroll_rows, test_rows = np.broadcast_arrays(enroll_rows.reshape(count, 1, ways), test_rows.reshape(count, ways, 1))
    counts = np.full(len(supports), float(shots))
    scores = system.score(np.asarray(means), counts, embeddings[queries], enroll_rows.ravel(), test_rows.ravel())
    return scores.reshape(count, ways, ways)
