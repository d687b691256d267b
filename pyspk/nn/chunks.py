"""Embedding utterances of any length, in batches, with the chunking of nnet3-xvector-compute. It needs no torch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pyspk.util.arrays import Array

KALDI_MIN_CHUNK = 25
KALDI_MAX_CHUNK = 10_000
_BATCHES_SORTED_TOGETHER = 20

Batch = list[Array]


def pad_by_edges(features: Array, frames: int) -> Array:
    """Repeat the first and last frames; the odd one goes on the right."""
    missing = frames - len(features)
    return np.pad(features, ((missing // 2, missing - missing // 2), (0, 0)), "edge") if missing > 0 else features


def evenly_spaced_crops(features: Array, count: int, frames: int) -> list[Array]:
    starts = np.linspace(0, max(len(features) - frames, 0), count).round().astype(int)
    return [features[start : start + frames] for start in starts]


@dataclass
class ChunkEmbedder:
    """What the runtimes share. In a batch, no chunk lacks more than `max_padding` of the longest one."""

    min_chunk: int
    max_chunk: int
    batch_frames: int
    max_padding: float = 0.0

    def embed_batches(self, batches: list[Batch]) -> Array:
        """Chunks (frames, dim), the longest of each batch first -> (chunks of all batches, size)"""
        raise NotImplementedError

    def __call__(self, utterances: Iterable[tuple[str, Array]]) -> Iterator[tuple[str, Array]]:
        """(key, features (frames, dim)) -> (key, embedding), in order. No utterance may be empty."""
        waiting, frames = [], 0
        for key, features in utterances:
            chunks = [features[start : start + self.max_chunk] for start in range(0, len(features), self.max_chunk)]
            waiting.append((key, chunks))
            frames += len(features)
            if frames >= _BATCHES_SORTED_TOGETHER * self.batch_frames:
                yield from self._embed_together(waiting)
                waiting, frames = [], 0
        if waiting:
            yield from self._embed_together(waiting)

    def _embed_together(self, utterances: list[tuple[str, list[Array]]]) -> Iterator[tuple[str, Array]]:
        vectors = iter(self._embed_chunks([chunk for _, chunks in utterances for chunk in chunks]))
        for key, chunks in utterances:
            mean = np.average([next(vectors) for _ in chunks], axis=0, weights=[len(chunk) for chunk in chunks])
            yield key, mean.astype(np.float32)

    def _embed_chunks(self, chunks: list[Array]) -> Array:
        chunks = [pad_by_edges(chunk, self.min_chunk) for chunk in chunks]
        groups = list(self._similar_lengths([len(chunk) for chunk in chunks]))
        vectors = self.embed_batches([[chunks[position] for position in group] for group in groups])
        return vectors[np.argsort(np.concatenate(groups))]

    def _similar_lengths(self, lengths: list[int]) -> Iterator[list[int]]:
        """The positions of each batch's chunks."""
        group: list[int] = []
        for position in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
            if group:
                longest = lengths[group[0]]
                is_full = (len(group) + 1) * longest > self.batch_frames
                if is_full or lengths[position] < (1 - self.max_padding) * longest:
                    yield group
                    group = []
            group.append(position)
        yield group
