"""Every enrolled speaker's mean embedding in memory, to find the nearest few with one matrix product."""

import threading

import numpy as np

from pyspk.inference.enrolment_db import EnrolmentDb, Version
from pyspk.scoring.scorers import Scorer
from pyspk.util.arrays import Array

_BLOCK_ROWS = 1 << 14
_NO_VERSION = (0, 0)


class GalleryIndex:
    """A speaker's number is their row. Only those who changed are read again, and growing copies nothing."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._lock = scorer, threading.Lock()
        self._version: Version = _NO_VERSION
        self._blocks: list[Array] = []
        self._is_enrolled = np.zeros(0, bool)

    @property
    def enrolled(self) -> int:
        return int(np.count_nonzero(self._is_enrolled))

    def _store(self, speakers: Array, prepared: Array) -> None:
        blocks, rows = np.divmod(speakers, _BLOCK_ROWS)
        while len(self._blocks) <= blocks.max():
            self._blocks.append(np.zeros((_BLOCK_ROWS, prepared.shape[1]), np.float32))
        for block in np.unique(blocks):
            self._blocks[block][rows[blocks == block]] = prepared[blocks == block]

    def update(self, db: EnrolmentDb) -> None:
        """While a transaction is open nobody can commit, so all threads that have one see the same version."""
        version = db.version()
        with self._lock:
            if version == self._version:
                return
            if not db.descends_from(self._version):  # The directory was replaced, or restored from a copy.
                self._version, self._blocks, self._is_enrolled = _NO_VERSION, [], np.zeros(0, bool)
            if changed := db.changed_since(self._version):
                self._is_enrolled = np.pad(self._is_enrolled, (0, max(changed[-1] + 1 - len(self._is_enrolled), 0)))
            for speaker in np.compress(self._is_enrolled[changed], changed).tolist():
                self._blocks[speaker // _BLOCK_ROWS][speaker % _BLOCK_ROWS] = self._is_enrolled[speaker] = False
            for speakers, means in db.means(changed):
                self._store(speakers, self._scorer.prepare_enrolments(means, np.ones(len(means))))
                self._is_enrolled[speakers] = True
            self._version = version

    def nearest(self, db: EnrolmentDb, embedding: Array, count: int) -> list[int]:
        """The numbers of up to `count` speakers, by their raw scores against `embedding` (dim,)."""
        self.update(db)
        if self.enrolled <= count:
            return np.flatnonzero(self._is_enrolled).tolist()
        tested = self._scorer.prepare_tests(embedding[None], np.ones(1)).astype(np.float32)
        rows = min(len(self._is_enrolled), len(self._blocks) * _BLOCK_ROWS)
        used = (block[: rows - number * _BLOCK_ROWS] for number, block in enumerate(self._blocks))
        scores = np.concatenate([self._scorer.matrix(block, tested)[:, 0] for block in used])
        scores[~self._is_enrolled[:rows]] = -np.inf
        return np.sort(np.argpartition(scores, -count)[-count:]).tolist()
