"""A Kaldi data directory in memory."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyspk.data.spelling import with_one_spelling
from pyspk.kaldi.text_tables import Table, read_table, write_table
from pyspk.util.errors import UserError
from pyspk.util.text import numbered_lines

# Each table's allowed column counts; none means that the value is the rest of the line.
UTTERANCE_TABLES: dict[str, tuple[int, ...]] = {
    "utt2spk": (2,),
    "segments": (4, 5),
    "feats.scp": (),
    "vad.scp": (),
    "utt2uniq": (2,),
    "utt2session": (2,),
    "utt2num_frames": (2,),
    "utt2dur": (2,),
    "utt2lang": (2,),
    "utt2gender": (2,),
    "text": (),
}
RECORDING_TABLES: dict[str, tuple[int, ...]] = {"wav.scp": (), "reco2dur": (2,), "reco2file_and_channel": (3,)}
SPEAKER_TABLES: dict[str, tuple[int, ...]] = {"spk2gender": (2,), "cmvn.scp": ()}
TABLES = UTTERANCE_TABLES | RECORDING_TABLES | SPEAKER_TABLES
AUDIO_TABLES = ("wav.scp", "segments")
FEATURE_TABLES = ("feats.scp", "vad.scp", "utt2num_frames")


@dataclass(frozen=True)
class Segment:
    """`end` is None for the end of the recording."""

    recording: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None

    @classmethod
    def parse(cls, utterance: str, value: str) -> Self:
        recording, *fields = value.split()
        try:
            start, end = float(fields[0]), float(fields[1])
            channel = int(fields[2]) if fields[2:] else None
            if not (0 <= start < math.inf and (start < end < math.inf or end == -1) and (channel or 0) >= 0):
                raise ValueError
        except ValueError:
            raise UserError(
                f"segments: '{utterance} {value}' must be 'utterance recording start end [channel]', "
                "in seconds with a decimal point, and with the end after the start or -1."
            ) from None
        return cls(recording, start, None if end == -1 else end, channel)


def invert_utt2spk(utt2spk: Mapping[str, str]) -> dict[str, list[str]]:
    spk2utt = defaultdict(list)
    for utterance in sorted(utt2spk):
        spk2utt[utt2spk[utterance]].append(utterance)
    return dict(sorted(spk2utt.items()))


def read_spk2utt(path: Path) -> Table:
    """The utt2spk table that a spk2utt file implies."""
    utt2spk: Table = {}
    for speaker, utterances in read_table(path).items():
        for utterance in utterances.split():
            if utt2spk.setdefault(utterance, speaker) != speaker:
                raise UserError(f"{path}: '{utterance}' belongs to both '{utt2spk[utterance]}' and '{speaker}'.")
    return utt2spk


def read_free_table(path: Path) -> Table:
    """A table whose values may be empty, such as `text`."""
    table: Table = {}
    for number, line in numbered_lines(path):
        key, *words = line.split()
        if table.setdefault(key, " ".join(words)) != " ".join(words):
            raise UserError(f"{path}:{number}: duplicate key '{key}'. Remove one of its lines, or rename it.")
    return table


@dataclass
class DataDir:
    """Tables by file name. `path` is where they came from, for messages."""

    tables: dict[str, Table]
    path: Path

    @classmethod
    def read(cls, path: Path, names: Collection[str] = TABLES, drop_repeats: bool = False) -> Self:
        """Read the tables that exist, without comparing them."""
        if not path.is_dir():
            raise UserError(f"{path} is not a directory.")
        tables = {
            name: read_free_table(file) if name == "text" else read_table(file, TABLES[name], drop_repeats)
            for name in names
            if (file := path / name).is_file()
        }
        if "utt2spk" in names and "utt2spk" not in tables and (path / "spk2utt").is_file():
            tables["utt2spk"] = read_spk2utt(path / "spk2utt")
        wanted = [name for name in ("wav.scp", "feats.scp", "utt2spk") if name in names]
        if not tables.keys() & wanted:
            raise UserError(
                f"{path} is not a Kaldi data directory that this step can use: it has no {' or '.join(wanted)}."
            )
        return cls(with_one_spelling(tables, path), path)

    def __contains__(self, name: str) -> bool:
        return name in self.tables

    def __getitem__(self, name: str) -> Table:
        if name not in self.tables:
            raise UserError(f"{self.path} has no {name}, which this step needs.")
        return self.tables[name]

    @property
    def utterance_table(self) -> str:
        """The table that says which utterances there are."""
        return next(name for name in ("utt2spk", "segments", "wav.scp", "feats.scp") if name in self)

    def utterances(self) -> list[str]:
        return sorted(self[self.utterance_table])

    def spk2utt(self) -> dict[str, list[str]]:
        return invert_utt2spk(self["utt2spk"])

    def segment(self, utterance: str) -> Segment:
        return Segment.parse(utterance, self["segments"][utterance]) if "segments" in self else Segment(utterance)

    def recording(self, utterance: str) -> str:
        return self["segments"][utterance].partition(" ")[0] if "segments" in self else utterance

    def original(self, utterance: str) -> str:
        """The utterance that this one is an augmented copy of, or itself."""
        return self.tables.get("utt2uniq", {}).get(utterance, utterance)

    def session(self, utterance: str) -> str:
        """From utt2session, else the recording of a segment, else an id like `speaker-session-number`, else ""."""
        if "utt2session" in self:
            return self["utt2session"].get(utterance, "")
        if "segments" in self:
            return self.recording(utterance)
        prefix, original = self["utt2spk"][utterance] + "-", self.original(utterance)
        return original.removeprefix(prefix).rpartition("-")[0] if original.startswith(prefix) else ""

    def subset(self, utterances: Collection[str]) -> Self:
        wanted = {name: utterances for name in self.tables if name in UTTERANCE_TABLES}
        recordings = {self.recording(utterance) for utterance in utterances} if "segments" in self else utterances
        wanted |= {name: recordings for name in self.tables if name in RECORDING_TABLES}
        if "utt2spk" in self:
            speakers = {self["utt2spk"][utterance] for utterance in utterances}
            wanted |= {name: speakers for name in self.tables if name in SPEAKER_TABLES}
        tables = {name: {key: self[name][key] for key in keys if key in self[name]} for name, keys in wanted.items()}
        return type(self)(tables, self.path)

    def only(self, *names: str) -> Self:
        return self.without(*(self.tables.keys() - names))

    def without(self, *names: str) -> Self:
        return type(self)({name: table for name, table in self.tables.items() if name not in names}, self.path)

    def write(self, path: Path) -> None:
        """Write the tables and spk2utt in Kaldi's order, into a new folder. Commands use `write_data_dir`."""
        for name, table in self.tables.items():
            write_table(path / name, table)
        if "utt2spk" in self:
            write_table(path / "spk2utt", {speaker: " ".join(ids) for speaker, ids in self.spk2utt().items()})
