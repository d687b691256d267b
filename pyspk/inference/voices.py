"""What a model keeps of a recording."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyspk.util.arrays import Array


@dataclass(frozen=True)
class Voice:
    """`embedding` is (dim,), from `frames` frames of speech. `problem` says why the model cannot judge it.

    `narrowband` says that the audio had telephone bandwidth. It is None where only the embedding is known.
    """

    embedding: Array
    frames: int
    problem: str | None = None
    narrowband: bool | None = None

    @classmethod
    def mean(cls, voices: Sequence[Self]) -> Self:
        """Of one speaker's recordings."""
        if len(voices) == 1:
            return voices[0]
        embedding = embeddings_of(voices).mean(axis=0, dtype=np.float64).astype(np.float32)
        problem = next((voice.problem for voice in voices if voice.problem), None)
        return cls(embedding, sum(voice.frames for voice in voices), problem)


def embeddings_of(voices: Sequence[Voice]) -> Array:
    """(voices, dim)"""
    return np.array([voice.embedding for voice in voices])
