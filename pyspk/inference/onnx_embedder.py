"""Embedding with ONNX Runtime, on a CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pyspk.jobs.ranks import thread_count
from pyspk.nn.chunks import Batch, ChunkEmbedder
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.onnx_sessions import first_line, open_session

# Larger batches only fall out of the cache.
_BATCH_FRAMES = 900


class OnnxEmbedder(ChunkEmbedder):
    """Each batch runs on one thread, so results do not depend on the cores, and no thread outlives a call."""

    def __init__(self, graph: bytes, min_chunk: int, max_chunk: int, batched: bool) -> None:
        self._session = open_session(graph)
        self._input = self._session.get_inputs()[0].name
        context = int(self._session.get_modelmeta().custom_metadata_map.get("min_frames", 0))
        super().__init__(max(min_chunk, context), max_chunk, _BATCH_FRAMES)
        self._batched = batched

    def embed_batches(self, batches: list[Batch]) -> Array:
        if not self._batched:
            batches = [[chunk] for batch in batches for chunk in batch]
        if len(batches) == 1 or (threads := thread_count()) == 1:
            return np.concatenate([self._embed_batch(batch) for batch in batches])
        with ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(self._embed_batch, batches)))

    def _embed_batch(self, batch: Batch) -> Array:
        try:
            return self._session.run(None, {self._input: np.stack(batch, dtype=np.float32)})[0]
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise UserError(f"the model's ONNX graph fails on {len(batch[0])} frames: {first_line(error)}") from None
