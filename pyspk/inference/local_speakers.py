"""Who talks in each frame, and who at once, by pyannote's segmentation network (Plaquet and Bredin, 2023).

The network tells up to three speakers apart within 10 s. They are local: a column soon passes to someone else.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import soxr

from pyspk.data.recording import INT16_SCALE
from pyspk.jobs.ranks import thread_count
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.onnx_sessions import first_line, open_session, read_graph

log = logging.getLogger(__name__)
_RATE = 16_000
_CHUNK_SAMPLES, _CHUNK_FRAMES, _SHIFT, _FRAME_SAMPLES = 160_000, 589, 270, 991
# Half a chunk. Shorter steps cost more, and found no more speech or overlap.
_STEP_FRAMES = 294
# The speakers of each of the network's classes.
_CLASSES = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32)
_ORDERS = np.array(list(permutations(range(3))))
# The network knows least at the edges of a chunk.
_TAPER = np.hamming(_CHUNK_FRAMES)[:, None]
_MAX_FILE_BYTES = 1 << 28
_BATCH_CHUNKS = 64
_GPU_TOLERANCE = 0.01


@dataclass(frozen=True)
class LocalSpeakers:
    """Probabilities for each frame: of each local speaker (frames, 3), and of `speech` and `overlap` (frames,)."""

    activity: Array
    speech: Array
    overlap: Array
    frame_seconds = _SHIFT / _RATE

    @staticmethod
    def seconds(frames: Array) -> Array:
        """Where these frames start."""
        return (frames * _SHIFT + (_FRAME_SAMPLES - _SHIFT) / 2) / _RATE


def _probabilities(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


class SegmentationNetwork:
    """It runs on ONNX Runtime, or with a `gpu` on torch."""

    def __init__(self, path: Path, gpu: str | None = None) -> None:
        not_the_network = f"{path} is not pyannote's segmentation-3.0 as an ONNX file"
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UserError(f"{not_the_network}: it has over {_MAX_FILE_BYTES >> 20} MB.")
        graph = read_graph(path)
        probe = np.random.default_rng(0).standard_normal((1, _CHUNK_SAMPLES), np.float32)
        try:
            self._session = open_session(graph)
            self._input = self._session.get_inputs()[0].name
            expected = _probabilities(self._graph_logits(probe))
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise UserError(f"{not_the_network}: {first_line(error)}") from None
        if (shape := expected.shape[1:]) != (_CHUNK_FRAMES, len(_CLASSES)):
            raise UserError(f"{not_the_network}: 10 s give {shape}, not {(_CHUNK_FRAMES, len(_CLASSES))}.")
        self._logits: Callable[[Array], Array] = self._graph_logits
        if gpu:
            self._move_to(gpu, graph, probe, expected)

    def _move_to(self, gpu: str, graph: bytes, probe: Array, expected: Array) -> None:
        from pyspk.convert.segmentation import segmentation_on

        if network := segmentation_on(gpu, graph):
            found = _probabilities(network.logits(probe))
            if found.shape == expected.shape and np.allclose(found, expected, rtol=_GPU_TOLERANCE, atol=0):
                self._logits = network.logits
                return
        log.info("This segmentation network is not built like segmentation-3.0, so it runs on the CPU")

    def _graph_logits(self, chunks: Array) -> Array:
        def of_chunk(chunk: Array) -> Array:
            return self._session.run(None, {self._input: chunk[None, None]})[0][0]

        with ThreadPoolExecutor(thread_count()) as pool:
            return np.stack(list(pool.map(of_chunk, chunks)))

    def __call__(self, chunks: list[Array]) -> Array:
        """Each of up to 10 s of samples in ±1 -> the probability of each class (chunks, frames, classes)."""
        batches = (chunks[first : first + _BATCH_CHUNKS] for first in range(0, len(chunks), _BATCH_CHUNKS))
        padded = (np.stack([np.pad(chunk, (0, _CHUNK_SAMPLES - len(chunk))) for chunk in batch]) for batch in batches)
        return np.concatenate([_probabilities(self._logits(batch)) for batch in padded])


def _joined(chunks: dict[int, Array], frames: int) -> LocalSpeakers:
    """Average the `chunks`, by their first frame. Each one's speakers are first ordered to agree with those before."""
    sums = np.zeros((max(chunks) + _CHUNK_FRAMES, 6), np.float32)
    for first, classes in chunks.items():
        own, activity = sums[first : first + _CHUNK_FRAMES], classes @ _CLASSES
        agreement = own[:, :3].T @ (activity * _TAPER)
        order = _ORDERS[agreement[np.arange(3), _ORDERS].sum(axis=1).argmax()]
        speech, overlap = 1 - classes[:, 0], classes[:, _CLASSES.sum(axis=1) > 1].sum(axis=1)
        own += _TAPER * np.column_stack([activity[:, order], speech, overlap, np.ones(_CHUNK_FRAMES)])
    means = sums[:frames, :5] / sums[:frames, 5:]
    return LocalSpeakers(means[:, :3], means[:, 3], means[:, 4])


class LocalSpeakerFinder:
    """Takes one recording block by block, and keeps little more than a chunk of it."""

    def __init__(self, network: SegmentationNetwork, rate: int) -> None:
        self._network, self._chunks = network, dict[int, Array]()
        self._resampler = None if rate == _RATE else soxr.ResampleStream(rate, _RATE, 1)
        self._kept, self._first_kept_frame = np.zeros(0, np.float32), 0

    def _run(self, firsts: list[int]) -> None:
        starts = [(first - self._first_kept_frame) * _SHIFT for first in firsts]
        chunks = [self._kept[start : start + _CHUNK_SAMPLES] for start in starts]
        self._chunks.update(zip(firsts, self._network(chunks), strict=True))

    def add(self, samples: Array, last: bool = False) -> None:
        samples = samples / np.float32(INT16_SCALE)
        samples = self._resampler.resample_chunk(samples, last) if self._resampler else samples
        self._kept = np.concatenate([self._kept, samples])
        last_complete = self._first_kept_frame + (len(self._kept) - _CHUNK_SAMPLES) // _SHIFT
        following = self._first_kept_frame + _STEP_FRAMES if self._chunks else 0
        if firsts := list(range(following, last_complete + 1, _STEP_FRAMES)):
            self._run(firsts)
            self._kept = self._kept[(firsts[-1] - self._first_kept_frame) * _SHIFT :]
            self._first_kept_frame = firsts[-1]

    def finish(self) -> LocalSpeakers:
        """The last chunk ends with the recording."""
        self.add(np.zeros(0, np.float32), last=True)
        last = self._first_kept_frame + max(-((_CHUNK_SAMPLES - len(self._kept)) // _SHIFT), 0)
        if last not in self._chunks:
            self._run([last])
        return _joined(self._chunks, self._first_kept_frame + len(self._kept) // _SHIFT)
