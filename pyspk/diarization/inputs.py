"""The recordings to diarize: one file, a folder of audio or a Kaldi data directory."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyspk.data.audio_files import audio_files
from pyspk.data.datadir import AUDIO_TABLES, TABLES, Segment
from pyspk.data.entries import check_programs, files_behind
from pyspk.data.folder import as_id
from pyspk.data.opening import open_tables
from pyspk.kaldi.text_tables import read_counts, read_table
from pyspk.util.errors import UserError, first_few

COUNTS_FILE = "reco2num_spk"


@dataclass(frozen=True)
class GivenSpeech:
    """A recording's lines in a segments file. An end of infinity is that of the recording."""

    spans: list[tuple[float, float]]
    channel: int | None = None


@dataclass(frozen=True)
class Recordings:
    """`audio` has each recording's file or wav.scp value. `files` are all that are read for them."""

    audio: Mapping[str, str | Path]
    files: Collection[Path]


def is_data_dir(path: Path) -> bool:
    return (path / "wav.scp").is_file() or (path / "feats.scp").is_file()


def _recording_id(*parts: str) -> str:
    """Bytes of a file name that are not UTF-8 become question marks."""
    return as_id(*parts).encode(errors="replace").decode()


def _folder_ids(folder: Path) -> dict[str, Path]:
    """A file's name without the suffix. Files that share it get their folders in front, and then their suffix too."""
    paths = [path.relative_to(folder.absolute()) for path in audio_files(folder)]
    if not paths:
        raise UserError(f"{folder} has no wav.scp and no audio.")
    choices = {
        path: [
            _recording_id(path.stem),
            _recording_id(*path.parent.parts, path.stem),
            _recording_id(*path.parts),
        ]
        for path in paths
    }
    uses = Counter(name for names in choices.values() for name in set(names))
    ids = {}
    for path, names in choices.items():
        name = next((name for name in names if uses[name] == 1), None)
        if name is None:
            raise UserError(f"{folder / path} and another file would both get the id '{names[-1]}'. Rename one.")
        ids[name] = folder / path
    return ids


def open_recordings(source: Path, path_root: Path = Path()) -> Recordings:
    if not source.is_dir():
        return Recordings({_recording_id(source.stem): source}, [source])
    if not is_data_dir(source):
        files = _folder_ids(source)
        return Recordings(files, list(files.values()))
    if not (source / "wav.scp").is_file():
        raise UserError(f"{source} has no wav.scp. To diarize features, use the scripts in steps/diarization.")
    data = open_tables(source, AUDIO_TABLES, path_root)
    check_programs(data, path_root)
    return Recordings(data["wav.scp"], list(files_behind(data)))


def _parsed(path: Path, key: str, value: str) -> Segment:
    try:
        return Segment.parse(key, value)
    except UserError as error:
        raise UserError(f"{path}:{str(error).removeprefix('segments:')}") from None


def read_segments(path: Path) -> dict[str, Segment]:
    return {key: _parsed(path, key, value) for key, value in read_table(path, TABLES["segments"]).items()}


def _given_segments(path: Path) -> Iterator[Segment]:
    """A forced aligner gives some words no length. They hold no speech, and are passed over."""
    for key, value in read_table(path, TABLES["segments"]).items():
        with suppress(ValueError):
            if float((fields := value.split())[1]) == float(fields[2]):
                continue
        yield _parsed(path, key, value)


def read_given_speech(path: Path, recordings: Collection[str]) -> dict[str, GivenSpeech]:
    """For each of `recordings`. One without a line has no speech."""
    segments = defaultdict(list)
    for segment in _given_segments(path):
        segments[segment.recording].append(segment)
    if not segments.keys() & set(recordings):
        raise UserError(
            f"{path} names none of the recordings ({first_few(sorted(recordings))}) in its second column. "
            "A recording's id is its file's name without the suffix."
        )
    speech = {}
    for recording in recordings:
        channels = {segment.channel for segment in segments[recording]}
        if len(channels) > 1:
            raise UserError(f"{path}: the segments of '{recording}' name several channels. Keep one, or name none.")
        spans = [(segment.start, segment.end or math.inf) for segment in segments[recording]]
        speech[recording] = GivenSpeech(spans, next(iter(channels), None))
    return speech


def read_speaker_counts(path: Path, recordings: Collection[str]) -> dict[str, int]:
    counts = read_counts(path)
    if missing := sorted(set(recordings) - counts.keys()):
        raise UserError(f"{path} has no count for {len(missing)} recordings: {first_few(missing)}. Add their lines.")
    return counts
