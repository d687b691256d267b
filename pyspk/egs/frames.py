"""Reading the frames of HDF5 egs without h5py, which lets only one thread at a time into HDF5."""

import mmap
import os
import weakref
from pathlib import Path

import h5py
import numpy as np

from pyspk.util.arrays import Array


class StoredFrames:
    """A dataset of (total, dim) that is stored in plain blocks of whole frames. h5py only says where they are."""

    def __init__(self, path: Path, dataset: h5py.Dataset) -> None:
        self.dim, self.dtype, self._block_frames = dataset.shape[1], dataset.dtype, dataset.chunks[0]
        self._offsets = np.zeros(dataset.id.get_num_chunks(), np.int64)

        def note(block: h5py.h5d.StoreInfo) -> None:
            self._offsets[block.chunk_offset[0] // self._block_frames] = block.byte_offset

        dataset.id.chunk_iter(note)
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    @staticmethod
    def can_read(dataset: h5py.Dataset) -> bool:
        """Not after another tool has compressed it, or laid it out anew."""
        has_filters = dataset.id.get_create_plist().get_nfilters() > 0
        return dataset.chunks is not None and dataset.chunks[1] == dataset.shape[1] and not has_filters

    def __getitem__(self, frames: Array) -> Array:
        """Frame numbers (...) -> (..., dim). It is one copy, during which other threads run."""
        frame_bytes = self.dim * self.dtype.itemsize
        blocks, within = np.divmod(frames, self._block_frames)
        places = self._offsets[blocks] + within * frame_bytes
        # Mapped for this call alone, so that what has been read does not add up in the process's memory.
        content = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        from_each_byte: Array = np.ndarray(len(content) - frame_bytes + 1, f"V{frame_bytes}", content, strides=(1,))
        return from_each_byte[places].view(self.dtype).reshape(*frames.shape, self.dim)
