"""The steps from a directory of windows' embeddings to an RTTM file, with Kaldi's files between them.

The rows of a recording's score matrix are its windows, in the order of their ids.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from pyspk.data.datadir import DataDir, Segment
from pyspk.diarization.agglomerative import Tree
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.dense_plda import dense_plda_scores
from pyspk.diarization.inputs import read_segments, read_speaker_counts
from pyspk.diarization.rttm import write_rttm
from pyspk.diarization.turns import Turn, turns_from_windows
from pyspk.diarization.vbx import VbxSettings, initial_labels, plda_space, vbx
from pyspk.jobs.outputs import Outputs, writing_file
from pyspk.kaldi.tables import ark_and_scp, read_array, write_arrays
from pyspk.kaldi.text_tables import read_table, write_table
from pyspk.scoring.backend import BACKEND_FILES, Backend
from pyspk.scoring.vectors import Vectors
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError, first_few

# A matrix of so many rows is the largest record that pyspk reads.
_MOST_WINDOWS = 16_000


class _WindowTable:
    """A `segments` file of windows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.segments: dict[str, Segment] = read_segments(path)
        self.by_recording: dict[str, list[str]] = defaultdict(list)
        for key, segment in sorted(self.segments.items()):
            if segment.end is None:
                raise UserError(f"{path}: the window '{key}' needs its end in seconds, not -1.")
            self.by_recording[segment.recording].append(key)

    def times(self, keys: list[str]) -> Array:
        return np.array([(self.segments[key].start, self.segments[key].end) for key in keys])

    def check_covered_by(self, table: Mapping[str, object], name: Path) -> None:
        if missing := sorted(self.segments.keys() - table.keys()):
            raise UserError(f"{name} lacks {len(missing)} windows of {self.path}: {first_few(missing)}.")

    def turns(self, labels: Mapping[str, object]) -> dict[str, list[Turn]]:
        return {
            recording: turns_from_windows(self.times(keys), [str(labels[key]) for key in keys])
            for recording, keys in self.by_recording.items()
        }


def _read_embeddings(directory: Path) -> tuple[_WindowTable, Vectors]:
    windows, vectors = _WindowTable(directory / "segments"), Vectors.read(directory / "xvector.scp")
    windows.check_covered_by(vectors.rows, directory / "xvector.scp")
    return windows, vectors


def _read_backend(directory: Path) -> Backend:
    backend = Backend.read(directory)
    if backend.plda is None:
        raise UserError(f"{directory} has no plda. Name a trained model, or the output of pyspk train-backend.")
    return backend


def score_windows(backend_dir: Path, xvectors: Path, target: Path, target_energy: float) -> None:
    backend, (windows, vectors) = _read_backend(backend_dir), _read_embeddings(xvectors)
    for recording, keys in windows.by_recording.items():
        if len(keys) > _MOST_WINDOWS:
            raise UserError(
                f"'{recording}' has {len(keys)} windows, and a score matrix holds {_MOST_WINDOWS}. "
                "Use a longer --period, or pyspk diarize."
            )

    def matrices() -> Iterator[tuple[str, Array]]:
        assert backend.plda is not None
        for recording, keys in sorted(windows.by_recording.items()):
            projected = backend.project(vectors.values[[vectors.rows[key] for key in keys]])
            yield recording, dense_plda_scores(backend.plda, projected, target_energy).astype(np.float32)

    with Outputs(target, "dense-scores").writing() as folder:
        write_arrays(ark_and_scp(folder / "scores", target), matrices())
        if target.resolve() != xvectors.resolve():
            recordings = {key: segment.recording for key, segment in windows.segments.items()}
            DataDir({"segments": read_table(windows.path), "utt2spk": recordings}, target).write(folder)


def _cluster(scores: Array, method: str, threshold: float, count: int | None) -> Array:
    if method == "spectral":
        from pyspk.diarization.spectral import nme_spectral  # scikit-learn is slow to import.

        return nme_spectral(scores, SpeakerCount.given(count))
    tree = Tree.by_average(scores)
    return tree.cut(count or tree.count_at(threshold))


def cluster_scores(
    source: Path, target: Path, method: str, threshold: float, reco2num_spk: Path | None, channel: int
) -> None:
    windows, entries = _WindowTable(source / "segments"), read_table(source / "scores.scp")
    counts = read_speaker_counts(reco2num_spk, windows.by_recording) if reco2num_spk else {}
    labels: dict[str, int] = {}
    for recording, keys in windows.by_recording.items():
        scores = read_array(entries[recording]) if recording in entries else np.zeros((0, 0))
        if scores.shape != (len(keys), len(keys)) or not np.isfinite(scores).all():
            raise UserError(
                f"{source / 'scores.scp'} has no matrix of finite scores for the {len(keys)} windows of '{recording}'. "
                "Score them again."
            )
        clusters = _cluster(scores, method, threshold, counts.get(recording))
        labels |= dict(zip(keys, (clusters + 1).tolist(), strict=True))
    with Outputs(target, "cluster").writing() as folder:
        write_table(folder / "labels", labels)
        write_rttm(folder / "rttm", windows.turns(labels), channel)


def make_rttm(segments: Path, labels: Path, target: Path, channel: int) -> None:
    windows, table = _WindowTable(segments), read_table(labels, (2,))
    windows.check_covered_by(table, labels)
    with writing_file(target, [segments, labels]) as path:
        write_rttm(path, windows.turns(table), channel)


def cluster_by_vbx(backend_dir: Path, xvectors: Path, target: Path, settings: VbxSettings) -> None:
    backend, (windows, vectors) = _read_backend(backend_dir), _read_embeddings(xvectors)
    assert backend.plda is not None
    labels: dict[str, int] = {}
    for keys in windows.by_recording.values():
        keys = sorted(keys, key=lambda key: windows.segments[key].start)
        embeddings = vectors.values[[vectors.rows[key] for key in keys]]
        start = initial_labels(unit_length(backend.project(embeddings)))
        clusters = vbx(plda_space(backend, embeddings), backend.plda.psi, start, settings)
        labels |= dict(zip(keys, (clusters + 1).tolist(), strict=True))
    reads = [windows.path, xvectors / "xvector.scp", *(backend_dir / name for name in BACKEND_FILES)]
    with writing_file(target, reads) as path:
        write_rttm(path, windows.turns(labels))
