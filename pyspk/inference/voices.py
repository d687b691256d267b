"""What a model keeps of a recording."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyspk.util.arrays import Array


@dataclass(frozen=True)
class Voice:
    """`embedding` is (dim,), from `frames` frames of speech. `doubt` says why the model cannot judge the recording."""

    embedding: Array
    frames: int
    doubt: str | None = None

    @classmethod
    def mean(cls, voices: Sequence[Self]) -> Self:
        """Of one speaker's recordings."""
        if len(voices) == 1:
            return voices[0]
        embedding = np.array([voice.embedding for voice in voices]).mean(axis=0, dtype=np.float64).astype(np.float32)
        doubt = next((voice.doubt for voice in voices if voice.doubt), None)
        return cls(embedding, sum(voice.frames for voice in voices), doubt)
