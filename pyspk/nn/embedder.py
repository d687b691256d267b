"""Embedding utterances of any length, in batches, with the chunking of nnet3-xvector-compute."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from pyspk.nn.devices import autocast, strict_float32
from pyspk.nn.network import Network
from pyspk.util.arrays import Array

KALDI_MIN_CHUNK = 25
KALDI_MAX_CHUNK = 10_000
# On a CPU, larger batches only fall out of the cache.
_BATCH_FRAMES = {"cpu": 2_000, "cuda": 100_000}
_BATCHES_SORTED_TOGETHER = 20
_MAX_PADDING = 0.05


def pad_by_edges(features: Array, frames: int) -> Array:
    """Repeat the first and last frames; the odd one goes on the right."""
    missing = frames - len(features)
    return np.pad(features, ((missing // 2, missing - missing // 2), (0, 0)), "edge") if missing > 0 else features


def evenly_spaced_crops(features: Array, count: int, frames: int) -> list[Array]:
    starts = np.linspace(0, max(len(features) - frames, 0), count).round().astype(int)
    return [features[start : start + frames] for start in starts]


@dataclass
class Embedder:
    """The network must be in eval mode."""

    network: Network
    min_chunk: int = KALDI_MIN_CHUNK
    max_chunk: int = KALDI_MAX_CHUNK
    layer: int | None = None
    dtype: torch.dtype = torch.float32

    def __post_init__(self) -> None:
        self._device = next(self.network.parameters()).device
        self._batch_frames = _BATCH_FRAMES.get(self._device.type, _BATCH_FRAMES["cpu"])

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        """Positions of chunks of about one length. Padding would change the result of any encoder but a TDNN."""
        slack = _MAX_PADDING if self.network.config.is_tdnn else 0
        batch: list[int] = []
        for position in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
            longest = lengths[batch[0]] if batch else 0
            if batch and ((len(batch) + 1) * longest > self._batch_frames or lengths[position] < (1 - slack) * longest):
                yield batch
                batch = []
            batch.append(position)
        yield batch

    def _embed_chunks(self, chunks: list[Array]) -> Array:
        chunks = [pad_by_edges(chunk, max(self.min_chunk, self.network.context)) for chunk in chunks]
        order, outputs = [], []
        with torch.inference_mode(), strict_float32(), autocast(self._device, self.dtype):
            for batch in self._batches([len(chunk) for chunk in chunks]):
                lengths = [len(chunks[position]) for position in batch]
                padded = np.zeros((len(batch), lengths[0], self.network.feature_dim), np.float32)
                for row, position in enumerate(batch):
                    padded[row, : lengths[row]] = chunks[position]
                real = None if lengths[-1] == lengths[0] else torch.tensor(lengths, device=self._device)
                outputs.append(self.network.embed(torch.from_numpy(padded).to(self._device), real, self.layer))
                order += batch
            return torch.cat(outputs).cpu().numpy()[np.argsort(order)]

    def _embed_together(self, utterances: list[tuple[str, list[Array]]]) -> Iterator[tuple[str, Array]]:
        vectors = iter(self._embed_chunks([chunk for _, chunks in utterances for chunk in chunks]))
        for key, chunks in utterances:
            mean = np.average([next(vectors) for _ in chunks], axis=0, weights=[len(chunk) for chunk in chunks])
            yield key, mean.astype(np.float32)

    def __call__(self, utterances: Iterable[tuple[str, Array]]) -> Iterator[tuple[str, Array]]:
        """(key, features (frames, dim)) -> (key, embedding), in order. No utterance may be empty."""
        waiting, frames = [], 0
        for key, features in utterances:
            waiting.append((key, np.split(features, range(self.max_chunk, len(features), self.max_chunk))))
            if (frames := frames + len(features)) >= _BATCHES_SORTED_TOGETHER * self._batch_frames:
                yield from self._embed_together(waiting)
                waiting, frames = [], 0
        if waiting:
            yield from self._embed_together(waiting)
