"""Egs that are the audio files themselves, and speed perturbation of any waveform egs."""

import dataclasses
import json
from functools import lru_cache
from pathlib import Path

import numpy as np

from pyspk.data.audio import AudioLoader, join_blocks
from pyspk.data.datadir import DataDir
from pyspk.data.utterances import utterance_audio
from pyspk.egs.store import Egs, Index
from pyspk.features.augment import Copy
from pyspk.features.effects import change_speed
from pyspk.features.frontend import Frontend
from pyspk.util.arrays import Array
from pyspk.util.files import check_format_version, read_json, write_json

FORMAT_VERSION = 1
NOTE_NAME = "audio.json"


def as_frames(wave: Array, frames: int, shift: int) -> Array:
    """(frames, shift): cut to length, or padded by repeating."""
    return np.resize(wave, (frames, shift))


def write_audio_egs(directory: Path, data: DataDir, lengths: dict[str, int], frontend: Frontend, identity: str) -> None:
    """Store the lists alone; training reads the audio."""
    listed = data.subset(lengths)
    listed.tables["utt2num_frames"] = {key: str(frames) for key, frames in lengths.items()}
    listed.write(directory)
    write_json(
        directory / NOTE_NAME, {"format_version": FORMAT_VERSION, "frontend": frontend.as_json(), "id": identity}
    )


class AudioEgs(Egs):
    is_waveform = holds_utterances = True

    def __init__(self, directory: Path) -> None:
        note = read_json(directory / NOTE_NAME)
        check_format_version(directory, note.get("format_version"), FORMAT_VERSION)
        self._data = DataDir.read(directory)
        self.frontend, self.identity = Frontend.from_json(note["frontend"]), note["id"]
        self.index = Index.of_utterances(self._data, {key: int(n) for key, n in self._data["utt2num_frames"].items()})
        self.dim = self.frontend.audio_options().shift_samples
        self._row = lru_cache(maxsize=256)(self._decode)

    def _decode(self, row: int) -> Array:
        loader = AudioLoader(self.frontend.audio_options().rate, self.frontend.channel)
        [(_, blocks)] = utterance_audio(self._data.subset([self.index.utterances[row]]), loader)
        return as_frames(join_blocks(blocks()), self.index.length[row], self.dim)

    def read_row(self, row: int, start: int, frames: int) -> Array:
        return self._row(row)[start : start + frames]


class SpeedPerturbed(Egs):
    """Waveform egs at several speeds, each speed making new speakers."""

    is_waveform = holds_utterances = True

    def __init__(self, original: Egs, speeds: list[float]) -> None:
        self._original, self._speeds, index = original, speeds, original.index
        self.dim, self.frontend, self.identity = original.dim, original.frontend, original.identity + json.dumps(speeds)
        self.index = dataclasses.replace(
            index,
            speakers=[Copy(speed).speaker(name) for speed in speeds for name in index.speakers],
            speaker=np.concatenate([index.speaker + n * len(index.speakers) for n in range(len(speeds))]),
            length=np.concatenate([(index.length / speed).astype(np.int64) for speed in speeds]),
            utterance=np.tile(index.utterance, len(speeds)),
            recording=np.tile(index.recording, len(speeds)),
            position=np.tile(index.position, len(speeds)),
        )

    def read_row(self, row: int, start: int, frames: int) -> Array:
        copy, row = divmod(row, len(self._original.index))
        speed, first = self._speeds[copy], int(start * self._speeds[copy])
        needed = min(int(np.ceil(frames * speed)), int(self._original.index.length[row]) - first)
        wave = self._original.read_row(row, first, needed).astype(np.float32).ravel()
        return as_frames(change_speed(wave, speed, self.frontend.audio_options().rate), frames, self.dim)
