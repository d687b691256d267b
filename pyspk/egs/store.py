"""What every kind of egs offers: an index of rows, and chunks cut from them."""

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyspk.data.datadir import DataDir
from pyspk.features.frontend import Frontend
from pyspk.util.arrays import Array, number_names
from pyspk.util.errors import UserError

_KALDI_KEY = re.compile(r"(.+)-(\d{1,9})-\d+-\d+")
# What Kaldi's recipes and pyspk add to the id of an augmented copy.
_COPY_SUFFIX = re.compile(r"-(?:reverb|noise|music|babble|aug(\d+))$")
_SPEED_PREFIX = re.compile(r"^sp(\d(?:\.\d+)?)-")


@dataclass(frozen=True)
class Index:
    """One entry a row; a row is a whole utterance or a stored chunk of one.

    `speaker` numbers `speakers`. Copies of one recording share `recording`. Chunks of one utterance share `utterance`,
    and `position` is a row's first frame within it. A row that comes without ids is its own utterance and recording.
    """

    speakers: list[str]
    utterances: list[str]
    speaker: Array
    utterance: Array
    recording: Array
    position: Array
    length: Array

    def __len__(self) -> int:
        return len(self.length)

    def copy_ids(self, row: int) -> tuple[str, str]:
        """A row's utterance id at its speed, and the id that it has without the suffix of a corrupted copy."""
        name, speed = self.utterances[self.utterance[row]], _SPEED_PREFIX.match(self.speakers[self.speaker[row]])
        name = name if speed is None or name.startswith(speed[0]) else speed[0] + name
        return name, _COPY_SUFFIX.sub("", name)

    def select(self, rows: Array) -> Self:
        used, speaker = np.unique(self.speaker[rows], return_inverse=True)
        arrays = {name: getattr(self, name)[rows] for name in ("utterance", "recording", "position", "length")}
        return dataclasses.replace(self, speakers=[self.speakers[i] for i in used], speaker=speaker, **arrays)

    @classmethod
    def of_utterances(cls, data: DataDir, lengths: dict[str, int]) -> Self:
        """One row for each utterance of `lengths`, in that order."""
        speakers, speaker = number_names([data["utt2spk"][key] for key in lengths])
        recording, rows = number_names([data.original(key) for key in lengths])[1], np.arange(len(lengths))
        return cls(speakers, list(lengths), speaker, rows, recording, 0 * rows, np.array(list(lengths.values())))

    @classmethod
    def of_chunks(
        cls,
        keys: Sequence[str],
        labels: Array,
        lengths: Array,
        speakers: list[str] | None = None,
        recordings: dict[str, int] | None = None,
    ) -> Self:
        """From Kaldi's `utterance-start-length-label` keys, as far as the keys have that form."""
        parsed = [(m[1], int(m[2])) if (m := _KALDI_KEY.fullmatch(key)) else (key, 0) for key in keys]
        utterances, utterance = number_names([name for name, _ in parsed])
        originals = [str(recordings[name]) if recordings else _COPY_SUFFIX.sub("", name) for name in utterances]
        recording = number_names(originals)[1][utterance]
        used, speaker = np.unique(labels, return_inverse=True)
        names = [speakers[label] if speakers else f"label{label}" for label in used]
        return cls(names, utterances, speaker, utterance, recording, np.array([at for _, at in parsed]), lengths)


@dataclass(frozen=True)
class Chunks:
    """Equally long chunks to read: row numbers, and first frames within those rows."""

    rows: Array
    starts: Array
    frames: int


class Egs(ABC):
    """`identity` changes with the content. If `is_waveform`, a frame is one frame shift of samples.

    `holds_utterances` tells rows that are whole utterances from chunks that were cut in advance.
    """

    index: Index
    dim: int
    frontend: Frontend
    identity: str
    dtype: np.dtype = np.dtype(np.float32)
    is_waveform: bool = False
    holds_utterances: bool = False

    @abstractmethod
    def read_row(self, row: int, start: int, frames: int) -> Array:
        """(frames, dim)"""

    def read(self, chunks: Chunks) -> Array:
        """(chunks, frames, dim), in `dtype`: converting it is cheaper on the device."""
        batch = np.empty((len(chunks.rows), chunks.frames, self.dim), self.dtype)
        for slot, (row, start) in enumerate(zip(chunks.rows.tolist(), chunks.starts.tolist(), strict=True)):
            batch[slot] = self.read_row(row, start, chunks.frames)
        return batch


class Subset(Egs):
    """Some rows of other egs."""

    def __init__(self, source: Egs, rows: Array) -> None:
        self._source, self._rows = source, rows
        self.index, self.dim, self.frontend = source.index.select(rows), source.dim, source.frontend
        self.identity, self.is_waveform = f"{source.identity}/{len(rows)}/{rows.sum()}", source.is_waveform
        self.holds_utterances, self.dtype = source.holds_utterances, source.dtype

    def read_row(self, row: int, start: int, frames: int) -> Array:
        return self._source.read_row(int(self._rows[row]), start, frames)

    def read(self, chunks: Chunks) -> Array:
        return self._source.read(dataclasses.replace(chunks, rows=self._rows[chunks.rows]))


class Padded(Egs):
    """Other egs, whose rows under `frames` frames are repeated up to that length."""

    def __init__(self, source: Egs, frames: int) -> None:
        self._source, self.dim, self.frontend = source, source.dim, source.frontend
        self.index = dataclasses.replace(source.index, length=np.maximum(source.index.length, frames))
        self.identity, self.is_waveform = f"{source.identity}/padded{frames}", source.is_waveform
        self.holds_utterances, self.dtype = source.holds_utterances, source.dtype

    def read_row(self, row: int, start: int, frames: int) -> Array:
        stored = int(self._source.index.length[row])
        if start + frames <= stored:
            return self._source.read_row(row, start, frames)
        return self._source.read_row(row, 0, stored).take(np.arange(start, start + frames), axis=0, mode="wrap")

    def read(self, chunks: Chunks) -> Array:
        fits = chunks.starts + chunks.frames <= self._source.index.length[chunks.rows]
        batch = np.empty((len(fits), chunks.frames, self.dim), self.dtype)
        batch[fits] = self._source.read(Chunks(chunks.rows[fits], chunks.starts[fits], chunks.frames))
        batch[~fits] = super().read(Chunks(chunks.rows[~fits], chunks.starts[~fits], chunks.frames))
        return batch


def with_copies(egs: Egs, speeds: Collection[float] | None, copies: int | None) -> Egs:
    """The rows at these `speeds`, with up to this many augmented `copies`. None keeps all that are stored."""
    index, kept = egs.index, np.ones(len(egs.index), bool)
    if speeds is not None:
        stored_speeds = [float(found[1]) if (found := _SPEED_PREFIX.match(name)) else 1 for name in index.speakers]
        if missing := set(speeds) - set(stored_speeds):
            raise UserError(f"audio_augment asks for the speed {min(missing):g}, but the egs have no such copies.")
        kept &= np.isin(stored_speeds, list(speeds))[index.speaker]
    if copies is not None and index.utterances:
        numbers = [int(found[1] or 1) if (found := _COPY_SUFFIX.search(name)) else 0 for name in index.utterances]
        kept &= np.array(numbers)[index.utterance] <= copies
    return egs if kept.all() else Subset(egs, np.flatnonzero(kept))


def with_enough_rows(egs: Egs, minimum: int) -> Egs:
    """Without the speakers who have fewer than `minimum` rows."""
    kept = np.bincount(egs.index.speaker)[egs.index.speaker] >= minimum
    return egs if kept.all() else Subset(egs, np.flatnonzero(kept))


def without_speakers_of(egs: Egs, data: DataDir) -> Egs:
    """Without any speaker, at any speed, who has an utterance in `data` or a copy of one."""
    originals = {data.original(key) for key in data.utterances()} | set(data.utterances())
    speakers, index = set(data["utt2spk"].values()), egs.index
    known = [_SPEED_PREFIX.sub("", _COPY_SUFFIX.sub("", name)) in originals for name in index.utterances]
    excluded = np.array([_SPEED_PREFIX.sub("", name) in speakers for name in index.speakers])
    if known:
        excluded[index.speaker[np.array(known)[index.utterance]]] = True
    return Subset(egs, np.flatnonzero(~excluded[index.speaker])) if excluded.any() else egs
