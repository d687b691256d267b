"""A directory of enrolled speakers. Voiceprints are personal data, so a new one is its owner's alone."""

import logging
import os
import sqlite3
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from pyspk.inference.enrolment_db import SCHEMA, EnrolledRecording, EnrolmentDb, speaker_id
from pyspk.inference.voices import Voice
from pyspk.jobs.outputs import ENROLMENTS_FILE, Outputs
from pyspk.kaldi.tables import ark_and_scp, open_table, read_arrays
from pyspk.kaldi.text_tables import write_table
from pyspk.util.errors import UserError, nearest
from pyspk.util.files import check_format_version, copy_permissions, locked, read_json, write_json

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
DATABASE_FILE = "enrolments.db"
UNKNOWN = "unknown"
MAX_NAME_CHARACTERS = 200
# Format 1 kept its recordings in the first of these, under the keys NAME-NUMBER-FRAMES.
_FORMAT_1_FILES = ("xvector.ark", "spk_xvector.ark", "num_utts.ark")
_LOCK_FILE = ".lock"
_OWNER_ALONE_DIRECTORY, _OWNER_ALONE_FILE = 0o700, 0o600
_LONGEST_WAIT_SECONDS = 600
_MOST_NAMES_TO_SUGGEST_FROM = 10_000
# Persian and Indian names hold zero-width joiners, and names copied from a page hold no-break spaces.
_ALLOWED_UNPRINTABLE = dict.fromkeys(map(ord, "\u200c\u200d\u00a0\u3000"))


def normalised_name(name: str) -> str:
    """One spelling for each name: an accent can be typed in two ways, and spaces can be doubled."""
    if not isinstance(name, str):
        raise UserError(f"a speaker's name is a string, not {type(name).__name__}.")
    if not name.strip() or not name.translate(_ALLOWED_UNPRINTABLE).isprintable():
        raise UserError(f"{name[:80]!r} cannot name a speaker: a name is printable text on one line.")
    return unicodedata.normalize("NFC", " ".join(name.split()))


def new_name(name: str) -> str:
    if len(name := normalised_name(name)) > MAX_NAME_CHARACTERS:
        raise UserError(f"a speaker's name has at most {MAX_NAME_CHARACTERS} characters, not {len(name)}.")
    if name == UNKNOWN:
        raise UserError(f"'{UNKNOWN}' cannot name a speaker, since it is an answer of identify.")
    return name


def _is_shared(directory: Path) -> bool:
    status = directory.stat()
    is_a_groups = status.st_mode & stat.S_ISGID or status.st_gid != os.getegid()
    return bool(status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and is_a_groups))


def _database_from(archive: Path) -> bytes:
    """A database with the recordings of a format 1 archive, if there is one."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(SCHEMA)
        db = EnrolmentDb(connection)
        for key, embedding in read_arrays(archive) if archive.is_file() else ():
            name, *numbers = key.rsplit("-", 2)
            if len(numbers) != 2 or not numbers[1].isdecimal() or not np.isfinite(embedding).all():
                raise UserError(f"{archive} is damaged at '{key[:80]}'. Restore it from a copy.")
            db.add(normalised_name(name), [(Voice(embedding, max(int(numbers[1]), 1)), "")])
        connection.commit()
        return connection.serialize()


class Enrolments:
    """The speakers who are enrolled in `directory`: list, rename, forget and export them. This needs no model.

    Each call is one transaction, so threads and processes may share the directory, and may be killed at any moment.
    With `model_identity`, a directory that another model enrolled is refused.
    """

    def __init__(self, directory: str | os.PathLike[str], model_identity: str | None = None) -> None:
        self.directory, self._identity = Path(directory), model_identity
        self._note, self._database = self.directory / ENROLMENTS_FILE, self.directory / DATABASE_FILE
        self._archive = self.directory / _FORMAT_1_FILES[0]
        self._format_1_copy: tuple[object, bytes] = (None, b"")

    def _format_version(self) -> int:
        if not self._note.is_file():
            raise UserError(f"{self.directory} holds no enrolments. Add speakers with pyspk enroll.")
        note = read_json(self._note)
        if not isinstance(note, dict) or "model" not in note:
            raise UserError(f"{self._note} is damaged. Restore it from a copy.")
        check_format_version(self._note, note.get("format_version"), FORMAT_VERSION)
        if self._identity not in (None, note["model"]):
            raise UserError(
                f"{self.directory} was enrolled with another model. Use that one, or enrol again elsewhere."
            )
        return int(note["format_version"])

    def check_usable(self) -> None:
        """Refuse a directory that this model cannot enrol into."""
        # Another process may be making the enrolments now, so the note is looked for after the listing.
        names = [path.name for path in self.directory.iterdir()] if self.directory.exists() else None
        if self._note.is_file():
            self._format_version()
        elif names is not None:
            half_made = (_LOCK_FILE, DATABASE_FILE) if _LOCK_FILE in names else ()
            if any(name not in half_made and not name.startswith(f".{ENROLMENTS_FILE}.") for name in names):
                raise UserError(f"{self.directory} holds other files, not enrolments. Choose a new directory.")
            if _is_shared(self.directory):
                raise UserError(f"{self.directory} is shared with other users. Name a new directory inside it.")

    def _write_database(self, model: str | None) -> None:
        """From a format 1 archive, with its permissions, or else empty. Writing the note commits it."""
        is_new = not self._note.is_file()
        try:
            self._database.touch(_OWNER_ALONE_FILE)
            with self._database.open("wb") as file:
                file.write(_database_from(self._archive))
                file.flush()
                os.fsync(file.fileno())
            copy_permissions(self._archive, self._database)
            write_json(self._note, {"format_version": FORMAT_VERSION, "model": model})
        except (OSError, UserError) as error:
            self._database.unlink(missing_ok=True)
            raise self._failure(error.strerror) if isinstance(error, OSError) else error from None
        if is_new:
            self._note.chmod(_OWNER_ALONE_FILE)

    def create(self) -> None:
        """Unless it exists. An empty directory keeps its mode."""
        self.check_usable()
        if not self._note.is_file():
            self.directory.mkdir(_OWNER_ALONE_DIRECTORY, parents=True, exist_ok=True)
            with locked(self.directory / _LOCK_FILE):
                if not self._note.is_file():
                    self._write_database(self._identity)

    def _migrate(self) -> None:
        if self._format_version() == 1:
            with locked(self.directory / _LOCK_FILE):
                if self._format_version() == 1:
                    self._write_database(read_json(self._note)["model"])
                    log.info("%s is now a database. For Kaldi's tables, run pyspk export-enrolments.", self.directory)
        # Every change looks for these, since a process may have been killed before it had removed them.
        for name in _FORMAT_1_FILES:
            (self.directory / name).unlink(missing_ok=True)
        for name in (*_FORMAT_1_FILES, ENROLMENTS_FILE):
            for half_written in self.directory.glob(f".{name}.*.tmp"):
                half_written.unlink(missing_ok=True)

    def _failure(self, cause: object) -> UserError:
        return UserError(
            f"{self.directory} could not be changed ({cause}), and is as it was. "
            "Check that the disk has room, and that you may write there."
        )

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._database.absolute().as_uri()}?mode=rw"
        return sqlite3.connect(uri, _LONGEST_WAIT_SECONDS, isolation_level=None, uri=True)

    def _connect_to_read(self) -> sqlite3.Connection:
        """Reading changes nothing on disk: format 1 is converted in memory."""
        if self._format_version() == 1:
            status = self._archive.stat() if self._archive.is_file() else None
            state = (status.st_ino, status.st_size, status.st_mtime_ns) if status else ()
            if self._format_1_copy[0] != state:
                self._format_1_copy = state, _database_from(self._archive)
            if self._format_version() == 1:  # It was not migrated meanwhile.
                connection = sqlite3.connect(":memory:", isolation_level=None)
                connection.deserialize(self._format_1_copy[1])
                return connection
        return self._connect()

    @contextmanager
    def reading(self) -> Iterator[EnrolmentDb]:
        try:
            with closing(self._connect_to_read()) as connection:
                connection.execute("BEGIN")
                yield EnrolmentDb(connection)
        except sqlite3.DatabaseError as error:
            raise UserError(f"{self._database} cannot be read ({error}). Is it damaged, or another user's?") from None

    @contextmanager
    def changing(self) -> Iterator[EnrolmentDb]:
        self._migrate()
        try:
            with closing(self._connect()) as connection:
                connection.execute("PRAGMA secure_delete = ON")
                connection.execute("BEGIN IMMEDIATE")
                yield EnrolmentDb(connection)
                connection.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise self._failure(error) from None
        except sqlite3.DatabaseError as error:
            raise UserError(f"{self._database} is damaged ({error}). Restore it from a copy.") from None

    def _find(self, db: EnrolmentDb, name: str) -> int:
        if speaker := db.find(normalised_name(name)):
            return speaker
        suggestion = nearest(name, db.names(_MOST_NAMES_TO_SUGGEST_FROM))
        raise UserError(f"{name[:80]!r} is not enrolled in {self.directory}. {suggestion}")

    def speakers(self) -> dict[str, int]:
        """Each name, in order, with its number of recordings."""
        with self.reading() as db:
            return db.counts()

    def __contains__(self, name: str) -> bool:
        with self.reading() as db:
            return db.find(normalised_name(name)) is not None

    def recordings(self, name: str) -> list[EnrolledRecording]:
        """The `id`, `frames` and `source` of each of a speaker's recordings, oldest first."""
        with self.reading() as db:
            return db.recordings(self._find(db, name))

    def rename(self, name: str, to: str) -> None:
        """Give a speaker a name that nobody else has."""
        to = new_name(to)
        with self.changing() as db:
            speaker = self._find(db, name)
            if db.find(to) not in (None, speaker):
                raise UserError(f"somebody is already enrolled as {to!r} in {self.directory}.")
            db.set_name(speaker, to)

    def forget(self, name: str, recording: int | None = None) -> int:
        """Erase a speaker, or their recording with this `id`. Returns how many recordings were erased."""
        with self.changing() as db:
            speaker = self._find(db, name)
            own = [each.id for each in db.recordings(speaker)]
            if recording is not None and recording not in own:
                raise UserError(f"{name!r} has no recording {recording!r}. See pyspk enrolled DIRECTORY NAME.")
            erased = own if recording is None else [int(recording)]
            db.erase(speaker, erased)
        return len(erased)

    def export(self, target: str | os.PathLike[str]) -> None:
        """Write spk_xvector.ark, spk_xvector.scp and num_utts.ark for Kaldi, with the enrolments' permissions."""
        with self.reading() as db, Outputs(Path(target), "enrolments").writing() as folder:
            for name in ("spk_xvector.ark", "spk_xvector.scp", "num_utts.ark"):
                (folder / name).touch(_OWNER_ALONE_FILE)
                copy_permissions(self._archive if self._archive.is_file() else self._database, folder / name)
            speakers, counts = {speaker_id(name): speaker for name, speaker in db.names().items()}, {}
            with open_table(ark_and_scp(folder / "spk_xvector", Path(target))) as writer:
                for name, voices in db.voices([speakers[key] for key in sorted(speakers)]):
                    writer.write(speaker_id(name), Voice.mean(voices).embedding)
                    counts[speaker_id(name)] = len(voices)
            write_table(folder / "num_utts.ark", counts)
