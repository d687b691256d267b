"""HDF5 egs: pyspk's own layout, which stores each frame once, and the `feats`/`labels` layout of other tools."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from pyspk.egs.frames import StoredFrames
from pyspk.egs.store import Chunks, Egs, Index
from pyspk.features.frontend import KALDI_RECIPE, Frontend
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import check_format_version, digest, stat_digest

FORMAT_VERSION = 1
FILE_NAME = "egs.hdf5"
_ROW_ARRAYS = ("speaker", "utterance", "recording", "position", "length")
_STORAGE_FRAMES = 1024
_WRITE_FRAMES = 64 * _STORAGE_FRAMES


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """The file stays open for as long as one of its datasets is in use."""
    try:
        # Without a chunk cache HDF5 reads only the frames asked for.
        yield h5py.File(path, "r", rdcc_nbytes=0)
    except (OSError, KeyError) as error:
        raise UserError(f"{path} is not a complete HDF5 file of egs: {error}") from None


def _joined(rows: Iterable[Array]) -> Iterator[Array]:
    pending, frames = [], 0
    for row in rows:
        pending.append(row)
        if (frames := frames + len(row)) >= _WRITE_FRAMES:
            yield np.concatenate(pending)
            pending, frames = [], 0
    if pending:
        yield np.concatenate(pending)


def write_hdf5(
    directory: Path,
    rows: Iterable[Array],
    index_of_rows: Callable[[], Index],
    dim: int,
    dtype: str,
    frontend: Frontend,
    holds_utterances: bool = True,
) -> None:
    """Store `rows` of (frames, dim) as they come, then their index. int16 rows are waveforms."""
    content = hashlib.sha256()
    # Through a Python file, a full disk is an ordinary OSError.
    with (directory / FILE_NAME).open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
        frames = file.create_dataset("frames", (0, dim), dtype, maxshape=(None, dim), chunks=(_STORAGE_FRAMES, dim))
        for block in _joined(rows):
            if dtype == "float16" and np.abs(block).max() > np.finfo(dtype).max:
                raise UserError("these features are too large for float16 egs: set egs.dtype to float32.")
            block = np.ascontiguousarray(block, dtype)
            content.update(block.data)
            frames.resize(len(frames) + len(block), axis=0)
            frames[-len(block) :] = block
        index = index_of_rows()
        for name in _ROW_ARRAYS:
            file[name] = getattr(index, name)
            content.update(getattr(index, name).tobytes())
        for name in ("speakers", "utterances"):
            file[name] = np.array([text.encode() for text in getattr(index, name)])
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["holds_utterances"] = holds_utterances
        file.attrs["frontend"] = json.dumps(frontend.as_json())
        file.attrs["identity"] = digest(content.hexdigest(), index.speakers, frontend.as_json())


def has_own_layout(path: Path) -> bool:
    with _opened(path) as file, file:
        return "feats" not in file


class Hdf5Egs(Egs):
    def __init__(self, path: Path) -> None:
        with _opened(path) as file:
            version = file.attrs.get("format_version")
            check_format_version(path, None if version is None else int(version), FORMAT_VERSION)
            speakers, utterances = ([text.decode() for text in file[name][:]] for name in ("speakers", "utterances"))
            self.index = Index(speakers, utterances, *(file[name][:] for name in _ROW_ARRAYS))
            self.frontend = Frontend.from_json(json.loads(file.attrs["frontend"]))
            self.identity, self._frames = str(file.attrs["identity"]), file["frames"]
            self.holds_utterances = bool(file.attrs["holds_utterances"])
            self._direct = StoredFrames(path, self._frames) if StoredFrames.can_read(self._frames) else None
        self.dim, self.dtype = self._frames.shape[1], self._frames.dtype
        self.is_waveform = self.dtype == np.int16
        self._first_frames = np.cumsum(self.index.length) - self.index.length

    def read_row(self, row: int, start: int, frames: int) -> Array:
        first = int(self._first_frames[row]) + start
        if self._direct is None:
            return self._frames[first : first + frames]
        return self._direct[np.arange(first, first + frames)]

    def read(self, chunks: Chunks) -> Array:
        if self._direct is None:
            return super().read(chunks)
        return self._direct[(self._first_frames[chunks.rows] + chunks.starts)[:, None] + np.arange(chunks.frames)]


class ChunkFileEgs(Egs):
    """Files of `feats` (chunks, frames, dim) and `labels` (chunks, 1), with one chunk length a file."""

    def __init__(self, paths: list[Path]) -> None:
        self._feats: list[h5py.Dataset] = []
        labels = []
        for path in paths:
            with _opened(path) as file:
                feats, own_labels = file["feats"], file["labels"][:].reshape(-1)
            if feats.ndim != 3 or len(feats) != len(own_labels) or own_labels.dtype.kind not in "iu":
                raise UserError(f"{path}: expected feats (chunks, frames, dim) and integer labels (chunks, 1).")
            if self._feats and feats.shape[2] != self.dim:
                raise UserError(f"{path} has {feats.shape[2]} dimensions, but {paths[0]} has {self.dim}.")
            self.dim = feats.shape[2]
            self._feats.append(feats)
            labels.append(own_labels)
        counts = [len(feats) for feats in self._feats]
        self._first_rows = np.cumsum(counts) - counts
        used, speaker = np.unique(np.concatenate(labels), return_inverse=True)
        rows, lengths = np.arange(len(speaker)), np.repeat([feats.shape[1] for feats in self._feats], counts)
        self.index = Index([f"label{label}" for label in used], [], speaker, rows, rows, np.zeros_like(rows), lengths)
        self.frontend, self.identity = KALDI_RECIPE, stat_digest(path.resolve() for path in paths)

    def read_row(self, row: int, start: int, frames: int) -> Array:
        file = int(np.searchsorted(self._first_rows, row, side="right")) - 1
        return self._feats[file][row - int(self._first_rows[file]), start : start + frames]
