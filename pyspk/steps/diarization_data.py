"""Data directories whose `segments` are the speech of whole recordings. Their "speakers" are the recordings."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pyspk.data.audio_files import audio_files
from pyspk.data.datadir import AUDIO_TABLES, DataDir
from pyspk.data.opening import open_tables
from pyspk.data.writing import write_data_dir
from pyspk.diarization.inputs import COUNTS_FILE
from pyspk.diarization.rttm import read_rttm
from pyspk.diarization.turns import TIME_PRECISION, join_spans
from pyspk.features import stored
from pyspk.features.options import shift_seconds
from pyspk.kaldi.tables import read_array, split_range
from pyspk.kaldi.text_tables import Table
from pyspk.util.arrays import Array, true_runs
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)


def span_id(name: str, start: float, end: float) -> str:
    """As Kaldi names a part of something: by its centiseconds."""
    return f"{name}-{int(100 * start + TIME_PRECISION):08}-{int(100 * end + TIME_PRECISION):08}"


def frame_seconds(data: DataDir) -> float:
    return shift_seconds(stored.feature_settings(data) if "feats.scp" in data else None)


def _padded_runs(voiced: Array, silence_proportion: float) -> Array:
    """(runs, 2): the first frame of each run, and the one after it. All runs grow until they hold that much silence."""
    edges = true_runs(voiced).ravel()
    if not len(edges):
        return edges.reshape(-1, 2)
    wanted = min(int(voiced.sum() / (1 - silence_proportion)), len(voiced)) - voiced.sum()
    gaps, ends = edges[2::2] - edges[1:-1:2], np.array([edges[0], len(voiced) - edges[-1]])
    padding = 0
    while np.minimum(gaps, 2 * padding).sum() + np.minimum(ends, padding).sum() < wanted:
        padding += 1
    grown = np.clip(edges.reshape(-1, 2) + np.array([-padding, padding]), 0, len(voiced))
    return join_spans(grown.tolist()).astype(int)


def _with_rows(entry: str, first: int, end: int) -> str:
    """The feats.scp value for some frames of `entry`, which may already have a range."""
    location, ranges = split_range(entry)
    rows, comma, columns = ranges.partition(",")
    offset = int(rows.partition(":")[0] or 0)
    return f"{location}[{offset + first}:{offset + end - 1}{comma}{columns}]"


def _segmented(data: DataDir, segments: Table) -> DataDir:
    recordings = {key: value.split()[0] for key, value in segments.items()}
    tables = {"segments": segments, "utt2spk": recordings}
    if "wav.scp" in data:
        tables["wav.scp"] = {recording: data["wav.scp"][recording] for recording in set(recordings.values())}
    return DataDir(tables, data.path)


def vad_to_segments(
    source: Path, target: Path, min_duration: float, silence_proportion: float, path_root: Path = Path()
) -> None:
    data = open_tables(source, (*AUDIO_TABLES, "utt2spk", "feats.scp", "vad.scp"), path_root)
    shift, segments, features = frame_seconds(data), {}, {}
    for utterance, entry in data["vad.scp"].items():
        whole = data.segment(utterance)
        runs = _padded_runs(read_array(entry) != 0, silence_proportion)
        runs = runs[(runs[:, 1] - runs[:, 0]) * shift > min_duration + TIME_PRECISION]
        if not len(runs):
            log.warning("%s has no speech", utterance)
        for first, after in runs.tolist():
            start, end = whole.start + first * shift, whole.start + after * shift
            key, channel = span_id(utterance, first * shift, after * shift), whole.channel
            segments[key] = f"{whole.recording} {start:.3f} {end:.3f}{'' if channel is None else f' {channel}'}"
            if utterance in data.tables.get("feats.scp", ()):
                features[key] = _with_rows(data["feats.scp"][utterance], first, after)
    segmented = _segmented(data, segments)
    if features:
        segmented.tables["feats.scp"] = features
    write_data_dir(segmented, target, [source])


def _files_by_recording(folder: Path, suffix: str) -> Iterator[tuple[str, Path]]:
    return ((path.stem.removesuffix(suffix), path) for path in audio_files(folder) if path.stem.endswith(suffix))


def rttm_to_data(audio: Path, reference: Path, target: Path, suffix: str = "") -> None:
    """The recordings of a reference, with its speech as `segments`, and its counts as oracle_reco2num_spk."""
    turns, files = read_rttm(reference), dict[str, str]()
    for recording, path in _files_by_recording(audio, suffix):
        if recording in turns and files.setdefault(recording, str(path)) != str(path):
            raise UserError(f"both {files[recording]} and {path} could be the recording '{recording}'. Keep one.")
    if missing := sorted(turns.keys() - files.keys()):
        raise UserError(
            f"{audio} has no audio for {len(missing)} recordings of {reference}: {first_few(missing)}. "
            f"The first would be a file such as {missing[0]}{suffix}.wav."
        )
    segments = {
        span_id(recording, start, end): f"{recording} {start:.3f} {end:.3f}"
        for recording, own in turns.items()
        for start, end in join_spans(turn[:2] for turn in own).round(3)
        if start < end
    }
    counts = "".join(f"{name} {len({turn.speaker for turn in turns[name]})}\n" for name in sorted(turns))
    data = _segmented(DataDir({"wav.scp": files}, audio), segments)
    write_data_dir(data, target, [audio, reference], {f"oracle_{COUNTS_FILE}": counts.encode()})
