"""The voices of a heap of unlabelled recordings, balanced so that people who speak often do not outweigh the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Self

import numpy as np

from pyspk.data.datadir import DataDir
from pyspk.inference.analysis import analyse
from pyspk.inference.decision import is_narrowband
from pyspk.inference.degraded_speech import distinct_beginnings, original_utterances
from pyspk.inference.extractor import Extractor
from pyspk.inference.grouping import group_by_voice
from pyspk.inference.voices import Voice, embeddings_of
from pyspk.util.arrays import Array, group_rows, unit_length
from pyspk.util.errors import UserError

_MOST_READ, _MOST_KEPT, _MOST_KEPT_OF_A_VOICE = 1000, 400, 4


@dataclass(frozen=True)
class UnlabelledSpeech:
    """`speaker` (n,) numbers the `voices` by their likely speaker, as the model groups them."""

    voices: Sequence[Voice]
    speaker: Array

    @classmethod
    def of(cls, extractor: Extractor, data: DataDir) -> Self:
        frontend, found = extractor.card.frontend, []
        originals = original_utterances(data)
        sample = [originals[row] for row in np.random.default_rng(0).permutation(len(originals))[:_MOST_READ]]

        def inputs() -> Iterator[tuple[str, Array]]:
            for key, wave in distinct_beginnings(data.subset(sample), frontend):
                analysis = analyse([wave], frontend, quality=True)
                features = frontend.prepare(analysis.features, analysis.voiced)
                if len(features) and analysis.quality:
                    found.append((len(features), is_narrowband(analysis.quality, frontend)))
                    yield key, features

        embeddings = [embedding for _, embedding in extractor(inputs())]
        if not embeddings:
            raise UserError(f"{data.path} has no speech to calibrate on.")
        rows = zip(embeddings, found, strict=True)
        return cls.balanced([Voice(embedding, frames, None, narrowband) for embedding, (frames, narrowband) in rows])

    @classmethod
    def balanced(cls, voices: Sequence[Voice]) -> Self:
        """One recording of each likely speaker, then a second of each, and so on."""
        speaker = group_by_voice(unit_length(embeddings_of(voices))).labels
        in_turns = chain.from_iterable(zip_longest(*(rows[:_MOST_KEPT_OF_A_VOICE] for rows in group_rows(speaker))))
        rows = [row for row in in_turns if row is not None][:_MOST_KEPT]
        return cls([voices[row] for row in rows], speaker[rows])

    def __getitem__(self, is_kept: Array) -> Self:
        return type(self)([self.voices[row] for row in np.flatnonzero(is_kept).tolist()], self.speaker[is_kept])
