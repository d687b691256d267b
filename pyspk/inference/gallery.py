"""Enrolled speakers, prepared so that comparing a voice with all of them costs one matrix product."""

from collections.abc import Mapping, Sequence

import numpy as np

from pyspk.inference.voices import Voice
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.system import System
from pyspk.util.arrays import Array


class Gallery:
    def __init__(
        self, speakers: Mapping[str, Sequence[Voice]], system: System, calibration: Calibration | None
    ) -> None:
        self.speakers, self._system, self._calibration = speakers, system, calibration
        self.names = np.array(list(speakers), object)
        means = [Voice.mean(voices) for voices in speakers.values()]
        embeddings = np.array([mean.embedding for mean in means], np.float32)
        self._counts = np.array([len(voices) for voices in speakers.values()], np.float64)
        self._side = system.enrolments(embeddings, self._counts)
        frames = np.array([mean.frames for mean in means])
        self._described = calibration.describe(embeddings, frames) if calibration else {}

    def compare(self, voice: Voice) -> tuple[Array, Array | None]:
        """Each speaker's score (speakers,) and, with a calibration, log-likelihood ratio."""
        embedding = voice.embedding[None]
        scores = self._system.compare_all(self._side, self._system.tests(embedding, self._counts))[:, 0]
        if self._calibration is None:
            return scores, None
        described = self._calibration.describe(embedding, np.array([voice.frames]))
        return scores, self._calibration.apply_described(scores, self._described, described)
