"""A directory of enrolled speakers. Voiceprints are personal data, so a new one is its owner's alone."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pyspk.inference.voices import Voice
from pyspk.jobs.outputs import ENROLMENTS_FILE
from pyspk.kaldi.tables import read_arrays, write_arrays
from pyspk.kaldi.text_tables import write_table
from pyspk.util.errors import UserError, nearest
from pyspk.util.files import check_format_version, locked, read_json, write_json

FORMAT_VERSION = 1
UNKNOWN = "unknown"
MAX_NAME_CHARACTERS = 200
_ARCHIVE, _MEANS, _COUNTS = "xvector.ark", "spk_xvector.ark", "num_utts.ark"
_OWNER_ALONE_DIRECTORY, _OWNER_ALONE_FILE = 0o700, 0o600
# Embeddings of the same audio differ by rounding alone.
_SAME_AUDIO_DISTANCE = 1e-4

Speakers = dict[str, list[Voice]]


def _one_spelling(name: str) -> str:
    """A letter with an accent can be typed as one character or as two."""
    return unicodedata.normalize("NFC", name)


def _checked_name(name: str) -> str:
    if len(name) > MAX_NAME_CHARACTERS:
        raise UserError(f"a speaker's name has at most {MAX_NAME_CHARACTERS} characters, not {len(name)}.")
    if name.split() != [name] or not name.isprintable() or name == UNKNOWN:
        raise UserError(f"{name!r} cannot name a speaker: names hold no spaces, and '{UNKNOWN}' is an answer.")
    return _one_spelling(name)


def _is_among(voice: Voice, others: list[Voice]) -> bool:
    reach = _SAME_AUDIO_DISTANCE * np.linalg.norm(voice.embedding)
    return any(np.linalg.norm(voice.embedding - other.embedding) <= reach for other in others)


class Enrolments:
    """xvector.ark alone is the record, so one rename commits a change. Its keys are `NAME-NUMBER-FRAMES`.

    spk_xvector.ark and num_utts.ark are derived from it, for `pyspk score` and Kaldi. Listing and forgetting need no
    `model_identity`.
    """

    def __init__(self, directory: Path, model_identity: str | None = None) -> None:
        self._directory, self._identity = directory, model_identity
        self._note, self._archive = directory / ENROLMENTS_FILE, directory / _ARCHIVE

    def version(self) -> tuple[int, ...]:
        """Changes whenever the enrolments do."""
        if not self._archive.is_file():
            return ()
        status = self._archive.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns

    def _check_directory(self) -> None:
        if not self._note.is_file():
            if any(self._directory.glob("[!.]*")):
                raise UserError(f"{self._directory} holds other files, not enrolments. Choose a new directory.")
            return
        note = read_json(self._note)
        check_format_version(self._note, note.get("format_version"), FORMAT_VERSION)
        if self._identity not in (None, note["model"]):
            raise UserError(
                f"{self._directory} was enrolled with another model. Use that one, or enrol again elsewhere."
            )

    def speakers(self) -> Speakers:
        self._check_directory()
        speakers = defaultdict(list)
        for key, embedding in read_arrays(self._archive) if self._archive.is_file() else ():
            name, *numbers = key.rsplit("-", 2)
            if len(numbers) != 2 or not numbers[1].isdecimal() or not np.isfinite(embedding).all():
                raise UserError(f"{self._archive} is damaged at '{key[:80]}'. Restore it from a copy.")
            speakers[_one_spelling(name)].append(Voice(embedding, int(numbers[1])))
        return dict(speakers)

    def _write(self, speakers: Speakers) -> None:
        records = {
            f"{name}-{number}-{voice.frames}": voice.embedding
            for name, voices in speakers.items()
            for number, voice in enumerate(voices, 1)
        }
        write_arrays(self._archive, ((key, records[key]) for key in sorted(records)))
        write_arrays(
            self._directory / _MEANS, ((name, Voice.mean(speakers[name]).embedding) for name in sorted(speakers))
        )
        write_table(self._directory / _COUNTS, {name: len(voices) for name, voices in speakers.items()})
        if self._directory.stat().st_mode & 0o777 == _OWNER_ALONE_DIRECTORY:
            for name in (ENROLMENTS_FILE, _ARCHIVE, _MEANS, _COUNTS):
                (self._directory / name).chmod(_OWNER_ALONE_FILE)

    @contextmanager
    def _changing(self) -> Iterator[Speakers]:
        with locked(self._directory / ".lock"):
            for name in (_ARCHIVE, _MEANS, _COUNTS):
                for left_by_a_crash in self._directory.glob(f".{name}.*.tmp"):
                    left_by_a_crash.unlink()
            speakers = self.speakers()
            yield speakers
            self._write(speakers)

    def add(self, name: str, voices: list[Voice]) -> int:
        """Returns how many recordings the speaker now has. One that they already have is not counted again."""
        name = _checked_name(name)
        self._check_directory()
        with self._changing() as speakers:
            if not self._note.is_file():
                self._directory.chmod(_OWNER_ALONE_DIRECTORY)
                write_json(self._note, {"format_version": FORMAT_VERSION, "model": self._identity})
            own = speakers.setdefault(name, [])
            for voice in voices:
                if not _is_among(voice, own):
                    own.append(voice)
        return len(own)

    def forget(self, name: str) -> int:
        """Returns how many recordings were removed."""
        if not self._note.is_file():
            raise UserError(f"{self._directory} holds no enrolments.")
        with self._changing() as speakers:  # Even for an unknown name: a crash may have left it in the derived files.
            voices = speakers.pop(_one_spelling(name), None)
        if voices is None:
            raise UserError(f"{name[:80]!r} is not enrolled in {self._directory}. {nearest(name, speakers)}")
        return len(voices)
