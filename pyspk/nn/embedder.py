"""Embedding with torch."""

import os
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from pyspk.nn.chunks import KALDI_MAX_CHUNK, KALDI_MIN_CHUNK, Batch, ChunkEmbedder
from pyspk.nn.devices import at_most_threads, autocast, strict_float32
from pyspk.nn.network import Network
from pyspk.util.arrays import Array

# On a CPU, larger batches only fall out of the cache.
_CPU_BATCH_FRAMES = 2_000
# A deep 2-D encoder needs about ten times the memory of a TDNN for a frame.
_GPU_BATCH_FRAMES, _GPU_TDNN_BATCH_FRAMES = 20_000, 100_000
_MAX_PADDING = 0.05


class Embedder(ChunkEmbedder):
    """The network must be in eval mode."""

    def __init__(
        self,
        network: Network,
        min_chunk: int = KALDI_MIN_CHUNK,
        max_chunk: int = KALDI_MAX_CHUNK,
        layer: int | None = None,
        dtype: torch.dtype = torch.float32,
        max_threads: int | None = None,
    ) -> None:
        self._network, self._layer, self._dtype = network, layer, dtype
        self._device = next(network.parameters()).device
        self._process, self._max_threads = os.getpid(), max_threads
        gpu_frames = _GPU_TDNN_BATCH_FRAMES if network.config.is_tdnn else _GPU_BATCH_FRAMES
        super().__init__(
            min_chunk=max(min_chunk, network.context),
            max_chunk=max_chunk,
            batch_frames=gpu_frames if self._device.type == "cuda" else _CPU_BATCH_FRAMES,
            max_padding=_MAX_PADDING if network.takes_padding else 0.0,
        )

    def embed_batches(self, batches: list[Batch]) -> Array:
        # After a fork, OpenMP would wait for threads that only the parent has.
        limit = self._max_threads if os.getpid() == self._process else 1
        threads = at_most_threads(limit) if limit else nullcontext()
        with threads, torch.inference_mode(), strict_float32(self._device), autocast(self._device, self._dtype):
            return torch.cat([self._embed_batch(batch) for batch in batches]).cpu().numpy()

    def _embed_batch(self, batch: Batch) -> Tensor:
        lengths = [len(chunk) for chunk in batch]
        padded = np.zeros((len(batch), lengths[0], self._network.feature_dim), np.float32)
        for row, chunk in zip(padded, batch, strict=True):
            row[: len(chunk)] = chunk
        real = None if lengths[-1] == lengths[0] else torch.tensor(lengths, device=self._device)
        return self._network.embed(torch.from_numpy(padded).to(self._device), real, self._layer)
