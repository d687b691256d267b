"""The tables of an enrolment database, as one transaction sees them.

Forgetting must leave no byte of a person. Even with `secure_delete`, SQLite leaves stale copies of the rows that it
moves between pages, and deleting or resizing one row moves others. So `names` and `recordings` are only appended to,
and a row is erased by overwriting it with as many zeros. For the same reason no index holds a name.
"""

import os
import secrets
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyspk.inference.voices import Voice
from pyspk.util.arrays import Array

SCHEMA = """
PRAGMA auto_vacuum = FULL;  -- A rollback does not restore free pages, so there are none.
BEGIN;
CREATE TABLE changes (id INTEGER PRIMARY KEY, token INTEGER NOT NULL);
CREATE TABLE speakers (id INTEGER PRIMARY KEY, name INTEGER REFERENCES names, changed INTEGER REFERENCES changes);
CREATE TABLE names (id INTEGER PRIMARY KEY, bucket BLOB NOT NULL, text BLOB NOT NULL);
CREATE TABLE recordings (
    id INTEGER PRIMARY KEY, speaker INTEGER REFERENCES speakers,
    frames BLOB NOT NULL, band BLOB NOT NULL, embedding BLOB NOT NULL, source BLOB NOT NULL
);
CREATE INDEX speakers_by_name ON speakers (name);
CREATE INDEX speakers_by_change ON speakers (changed);
CREATE INDEX names_by_bucket ON names (bucket);
CREATE INDEX recordings_by_speaker ON recordings (speaker);
COMMIT;
"""
_FLOATS, _FRAMES_BYTES = "<f4", 4
# By the byte in `band`: not known, wideband, narrowband.
_NARROWBAND = (None, False, True)
_IS_ENROLLED = f"recordings.frames != zeroblob({_FRAMES_BYTES})"
_NAMED_SPEAKERS = "speakers JOIN names ON names.id = speakers.name"
_IDS_A_QUERY = 512

# A change's number, and a random token that tells it from another database's change of that number.
Version = tuple[int, int]


@dataclass(frozen=True)
class EnrolledRecording:
    """It has `frames` frames of speech. `source` is the path or utterance id that it was enrolled from, or empty."""

    id: int
    frames: int
    source: str


def speaker_id(name: str) -> str:
    """The name as Kaldi tables and RTTM files hold it. No two enrolled speakers share it."""
    return "_".join(name.split())


def _bucket(name: str) -> bytes:
    """Sixteen bits: enough to find a name, and too few to reveal it."""
    return zlib.crc32(speaker_id(name).encode()).to_bytes(4)[2:]


def _batches(ids: Sequence[int]) -> Iterator[tuple[str, Sequence[int]]]:
    """Each with its SQL placeholders."""
    for start in range(0, len(ids), _IDS_A_QUERY):
        batch = ids[start : start + _IDS_A_QUERY]
        yield ",".join("?" * len(batch)), batch


class EnrolmentDb:
    """Speakers are numbered from 1. One who is forgotten keeps the number, without a name or recordings."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def version(self) -> Version:
        return self._execute("SELECT id, token FROM changes ORDER BY id DESC LIMIT 1").fetchone() or (0, 0)

    def descends_from(self, version: Version) -> bool:
        return self._execute("SELECT 1 FROM changes WHERE id = ? AND token = ?", version).fetchone() is not None

    def changed_since(self, version: Version) -> list[int]:
        return sorted(row[0] for row in self._execute("SELECT id FROM speakers WHERE changed > ?", version[:1]))

    def find(self, name: str) -> int | None:
        rows = self._execute(f"SELECT speakers.id, text FROM {_NAMED_SPEAKERS} WHERE bucket = ?", [_bucket(name)])
        return next(
            (speaker for speaker, text in rows.fetchall() if speaker_id(text.decode()) == speaker_id(name)), None
        )

    def names(self, limit: int = -1) -> dict[str, int]:
        """The number of each enrolled speaker."""
        rows = self._execute(f"SELECT text, speakers.id FROM {_NAMED_SPEAKERS} LIMIT ?", [limit])
        return {text.decode(): speaker for text, speaker in rows}

    def counts(self) -> dict[str, int]:
        """Of each speaker's recordings."""
        rows = self._execute(
            f"SELECT text, count(*) FROM {_NAMED_SPEAKERS} JOIN recordings ON speaker = speakers.id "
            f"WHERE {_IS_ENROLLED} GROUP BY speakers.id"
        )
        return dict(sorted((text.decode(), count) for text, count in rows))

    def recordings(self, speaker: int) -> list[EnrolledRecording]:
        rows = self._execute(
            f"SELECT id, frames, source FROM recordings WHERE speaker = ? AND {_IS_ENROLLED} ORDER BY id", [speaker]
        )
        return [EnrolledRecording(id_, int.from_bytes(frames), os.fsdecode(source)) for id_, frames, source in rows]

    def voices(self, speakers: Sequence[int]) -> Iterator[tuple[str, list[Voice]]]:
        """The name and recordings of each of these enrolled speakers, in their order."""
        for marks, batch in _batches(speakers):
            rows = self._execute(
                f"SELECT speaker, text, embedding, frames, band FROM {_NAMED_SPEAKERS} JOIN recordings "
                f"ON speaker = speakers.id WHERE speaker IN ({marks}) AND {_IS_ENROLLED} ORDER BY recordings.id",
                batch,
            )
            found: dict[int, tuple[str, list[Voice]]] = {}
            for speaker, text, embedding, frames, band in rows:
                voice = Voice(
                    np.frombuffer(embedding, _FLOATS), int.from_bytes(frames), narrowband=_NARROWBAND[band[0]]
                )
                found.setdefault(speaker, (text.decode(), []))[1].append(voice)
            yield from (found[speaker] for speaker in batch)

    def means(self, speakers: Sequence[int]) -> Iterator[tuple[Array, Array]]:
        """Batches of the numbers (n,) and mean embeddings (n, dim) of those of `speakers` who are enrolled."""
        for marks, batch in _batches(speakers):
            rows = self._execute(
                f"SELECT speaker, embedding FROM recordings WHERE speaker IN ({marks}) AND {_IS_ENROLLED} "
                "ORDER BY speaker",
                batch,
            ).fetchall()
            if rows:
                owners, blobs = zip(*rows, strict=True)
                embeddings = np.frombuffer(b"".join(blobs), _FLOATS).reshape(len(rows), -1)
                numbers, starts, counts = np.unique(owners, return_index=True, return_counts=True)
                yield numbers, np.add.reduceat(embeddings, starts) / counts[:, None].astype(np.float32)

    def _insert(self, statement: str, values: Sequence[object]) -> int:
        row = self._execute(statement, values).lastrowid
        assert row is not None
        return row

    @cached_property
    def _change(self) -> int:
        return self._insert("INSERT INTO changes (token) VALUES (?)", [secrets.randbits(63)])

    def _append_name(self, name: str) -> int:
        return self._insert("INSERT INTO names (bucket, text) VALUES (?, ?)", [_bucket(name), name.encode()])

    def _mark_changed(self, speaker: int) -> None:
        self._execute("UPDATE speakers SET changed = ? WHERE id = ?", [self._change, speaker])

    def add(self, name: str, recordings: Sequence[tuple[Voice, str]]) -> None:
        """Each of `recordings` is a voice and its source."""
        if speaker := self.find(name):
            self._mark_changed(speaker)
        else:
            values = [self._append_name(name), self._change]
            speaker = self._insert("INSERT INTO speakers (name, changed) VALUES (?, ?)", values)
        for voice, source in recordings:
            frames, embedding = int(voice.frames).to_bytes(_FRAMES_BYTES), voice.embedding.astype(_FLOATS).tobytes()
            self._insert(
                "INSERT INTO recordings (speaker, frames, band, embedding, source) VALUES (?, ?, ?, ?, ?)",
                [speaker, frames, bytes([_NARROWBAND.index(voice.narrowband)]), embedding, os.fsencode(source)],
            )

    def set_name(self, speaker: int, name: str | None) -> None:
        """The name that they had is erased."""
        self._execute(
            "UPDATE names SET bucket = zeroblob(length(bucket)), text = zeroblob(length(text)) "
            "WHERE id = (SELECT name FROM speakers WHERE id = ?)",
            [speaker],
        )
        self._execute("UPDATE speakers SET name = ? WHERE id = ?", [name and self._append_name(name), speaker])

    def erase(self, speaker: int, recordings: Sequence[int]) -> None:
        """The name goes with the last recording."""
        for marks, batch in _batches(recordings):
            self._execute(
                "UPDATE recordings SET frames = zeroblob(length(frames)), band = zeroblob(1), "
                f"embedding = zeroblob(length(embedding)), source = zeroblob(length(source)) WHERE id IN ({marks})",
                batch,
            )
        self._mark_changed(speaker)
        if not self.recordings(speaker):
            self.set_name(speaker, None)
