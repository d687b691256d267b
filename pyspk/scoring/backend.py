"""A back end in Kaldi's files: mean.vec, transform.mat and plda."""

import dataclasses
import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from pyspk.jobs.outputs import Outputs
from pyspk.kaldi.plda import Plda, read_plda, write_plda
from pyspk.kaldi.tables import read_array, write_array
from pyspk.scoring.choice import SYSTEM_FILE, SystemChoice
from pyspk.scoring.estimation import estimate_lda, estimate_plda
from pyspk.scoring.statistics import SpeakerStatistics, labelled_blocks
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest

log = logging.getLogger(__name__)
BACKEND_FILES = ("mean.vec", "transform.mat", "plda")
OWN_BACKENDS_FILE = "own_backends.safetensors"


@dataclass(frozen=True)
class Backend:
    """Any part may be absent. `transform` is (out, in), or (out, in + 1) with the offset last."""

    mean: Array | None = None
    transform: Array | None = None
    plda: Plda | None = None

    @classmethod
    def read(cls, directory: Path) -> Self:
        if not directory.is_dir():
            raise UserError(f"{directory} is not a directory.")
        mean, transform, plda = (file if (file := directory / name).is_file() else None for name in BACKEND_FILES)
        arrays = [read_array(path) if path else None for path in (mean, transform)]
        for path, array, ndim in zip((mean, transform), arrays, (1, 2), strict=True):
            if array is not None and (array.ndim != ndim or not np.isfinite(array).all()):
                raise UserError(f"{path} must hold a {'vector' if ndim == 1 else 'matrix'} of finite numbers.")
        return cls(arrays[0], arrays[1], read_plda(plda) if plda else None)

    def write(self, directory: Path, text: bool = False, reads: Collection[Path] = ()) -> None:
        """Replace the back end in `directory`. A calibration there was for the old back end, so it goes too."""
        with Outputs(directory, "backend", reads, outdates=BACKEND_FILES).writing() as folder:
            self.write_files(folder, text)
            choice = SystemChoice.read(directory)
            if (directory / SYSTEM_FILE).is_file():
                parts = {name: known for name, known in choice.parts.items() if name not in BACKEND_FILES}
                parts |= {file.name: content_digest(file) for file in folder.iterdir()}
                dataclasses.replace(choice, calibration=None, parts=parts).write(folder)
        if choice.calibration:
            log.warning("The calibration of %s was for its old back end. Run pyspk calibrate.", directory)

    def write_files(self, directory: Path, text: bool = False) -> None:
        """Into a new folder."""
        if self.mean is not None:
            write_array(directory / "mean.vec", self.mean.astype(np.float32), text=True)
        if self.transform is not None:
            write_array(directory / "transform.mat", self.transform.astype(np.float32), text)
        if self.plda is not None:
            write_plda(directory / "plda", self.plda, text)

    @classmethod
    def train(
        cls,
        records: Callable[[], Iterable[tuple[str, Array]]],
        lda_dim: int | None,
        shrinkage: float = 0.0,
        with_plda: bool = True,
        statistics: SpeakerStatistics | None = None,
    ) -> Self:
        """`records` yields (speaker, vector), and is called twice so that the vectors need not fit in memory.

        `statistics` are those of the records, if the caller has gathered them.
        """
        statistics = statistics or SpeakerStatistics.gather(labelled_blocks(records()))
        projection = estimate_lda(statistics, lda_dim, shrinkage)
        # LDA follows mean subtraction, so its offset is zero.
        lda = cls(statistics.mean.astype(np.float32), np.pad(projection, ((0, 0), (0, 1))).astype(np.float32))
        if not with_plda:
            return lda
        projected = ((speakers, lda.project(vectors)) for speakers, vectors in labelled_blocks(records()))
        return cls(lda.mean, lda.transform, estimate_plda(SpeakerStatistics.gather(projected)))

    def centre(self, vectors: Array) -> Array:
        if self.mean is None:
            return vectors
        check_dim(vectors, "mean.vec", len(self.mean))
        return vectors - self.mean.astype(vectors.dtype)

    def project(self, vectors: Array) -> Array:
        """Subtract the mean, apply the transform, and scale to length sqrt(dim)."""
        vectors = self.centre(vectors.astype(np.float64))
        if self.transform is not None:
            dim, columns = vectors.shape[-1], self.transform.shape[1]
            if dim != columns:
                check_dim(vectors, "transform.mat", columns - 1)
            vectors = vectors @ self.transform[:, :dim].T + self.transform[:, dim:].sum(axis=1)
        return unit_length(vectors) * np.sqrt(vectors.shape[-1])


def check_dim(vectors: Array, name: str, dim: int) -> None:
    if vectors.shape[-1] != dim:
        raise UserError(f"{name} is for {dim} dimensions, but gets {vectors.shape[-1]}. It belongs to another model.")
