"""Scoring and training back ends from files."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pyspk.jobs.outputs import check_outputs
from pyspk.kaldi.specifiers import parse_rspecifier
from pyspk.kaldi.streams import as_file
from pyspk.kaldi.tables import files_read, read_array, write_array
from pyspk.kaldi.text_tables import Table, read_counts, read_table
from pyspk.scoring.backend import BACKEND_FILES, Backend
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import COHORT_FILE, SYSTEM_FILE, SystemChoice
from pyspk.scoring.estimation import adapt_plda
from pyspk.scoring.vectors import Vectors, checked_vectors
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few


def read_utt2spk(rspecifier: str) -> Table:
    with as_file(parse_rspecifier(rspecifier).name) as path:
        return read_table(path, (2,))


def read_num_utts(rspecifier: str | None) -> dict[str, int] | None:
    if rspecifier is None:
        return None
    with as_file(parse_rspecifier(rspecifier).name) as path:
        return read_counts(path)


def read_embeddings(rspecifier: str, model: Path | None) -> Vectors:
    """With `model`, embeddings known to come from another model are refused."""
    if model is not None:
        from pyspk.steps.extract import check_same_model

        check_same_model(model, Path(parse_rspecifier(rspecifier).name))
    return Vectors.read(rspecifier)


def read_sides(enroll: str, test: str, model: Path | None) -> tuple[Vectors, Vectors]:
    enrolled = read_embeddings(enroll, model)
    return enrolled, enrolled if test == enroll else read_embeddings(test, model)


def scoring_inputs(
    trials: str, rspecifiers: Sequence[str | None], model: Path | None, backend_dir: Path | None
) -> Iterator[Path]:
    """Every file that scoring reads."""
    yield Path(trials)
    for rspecifier in set(filter(None, rspecifiers)):
        yield from files_read(rspecifier)
    if backend_dir:
        yield from (backend_dir / name for name in (*BACKEND_FILES, COHORT_FILE, SYSTEM_FILE))
    if model:
        from pyspk.model.card import model_files  # It is slow to import.

        yield from model_files(model)


def choose_system(
    model: Path | None, backend_dir: Path | None, backend: str | None, norm: str | None, top: int | None
) -> SystemChoice:
    """A model's own system, unless options say otherwise. Naming a back end drops the model's normalisation."""
    choice = SystemChoice(backend or "cosine")
    if backend is None and (directory := model or backend_dir):
        choice = SystemChoice.read(directory)
    norm = choice.norm if norm is None else None if norm == "none" else norm
    return dataclasses.replace(choice, norm=norm, top=top or (SystemChoice.read(model).top if model else choice.top))


def calibration_of(model: Path) -> Calibration:
    if (calibration := SystemChoice.read(model).calibration) is None:
        raise UserError(f"{model} has no calibration. Run pyspk calibrate.")
    return calibration


def train_backend(xvectors: str, utt2spk: Table, lda_dim: int | None, shrinkage: float) -> Backend:
    """Files are read twice; a pipe can be read only once, so its vectors are kept in memory."""
    name = parse_rspecifier(xvectors).name
    kept = None if Path(name).is_file() else Vectors.read(xvectors)

    def records() -> Iterator[tuple[str, Array]]:
        unlabelled = []
        for key, vector in kept or checked_vectors(xvectors):
            if key in utt2spk:
                yield utt2spk[key], vector
            else:
                unlabelled.append(key)
        if unlabelled:
            raise UserError(
                f"{len(unlabelled)} embeddings are not in utt2spk: {first_few(unlabelled)}. Add or remove them."
            )

    return Backend.train(records, lda_dim, shrinkage)


def adapt_backend(backend: Backend, xvectors: str, **scales: float) -> Backend:
    """As in Kaldi's SRE16 recipe: the new domain's own mean, the same LDA, and adapted PLDA."""
    if backend.plda is None:
        raise UserError("the back end has no plda file to adapt.")
    vectors = Vectors.read(xvectors).values
    recentred = dataclasses.replace(backend, mean=vectors.mean(axis=0, dtype=float).astype(vectors.dtype))
    return dataclasses.replace(recentred, plda=adapt_plda(backend.plda, recentred.project(vectors), **scales))


def write_mean(xvectors: str, target: Path) -> None:
    """Kaldi's ivector-mean. The crops of a multi-crop embedding are averaged first."""
    check_outputs([target], files_read(xvectors))
    total, count = np.zeros(1), 0
    for _, vector in checked_vectors(xvectors):
        total, count = total + np.atleast_2d(vector).mean(axis=0, dtype=np.float64), count + 1
    write_array(target, (total / count).astype(np.float32), text=True)


def read_mean(path: Path | None) -> Array | None:
    if path is None:
        return None
    if path.suffix in (".scp", ".ark") or (mean := read_array(path)).ndim != 1 or not np.isfinite(mean).all():
        raise UserError(f"{path} must hold one vector of finite numbers. Make it with pyspk compute-mean.")
    return mean


def speech_frames(*rspecifiers: str) -> dict[str, int]:
    """From the utt2num_frames that extraction writes beside its embeddings."""
    paths = {Path(parse_rspecifier(rspecifier).name).with_name("utt2num_frames") for rspecifier in rspecifiers}
    if missing := [path for path in paths if not path.is_file()]:
        raise UserError(f"durations come from {missing[0]}, which is missing. Extract the embeddings into a directory.")
    return {key: frames for path in sorted(paths) for key, frames in read_counts(path).items()}
