"""A directory of enrolled speakers."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from pyspk.jobs.outputs import ENROLMENTS_FILE
from pyspk.kaldi.tables import write_arrays
from pyspk.kaldi.text_tables import write_table
from pyspk.scoring.vectors import Vectors, checked_vectors
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import check_format_version, locked, read_json, write_json

FORMAT_VERSION = 1
UNKNOWN = "unknown"


class Enrolments:
    """xvector.ark alone is the record, so one rename commits a change. Its keys are `NAME-NUMBER-FRAMES`.

    spk_xvector.ark and num_utts.ark are derived from it, for `pyspk score` and Kaldi.
    """

    def __init__(self, directory: Path, model_identity: str) -> None:
        self._directory, self._identity = directory, model_identity
        self._note, self._archive = directory / ENROLMENTS_FILE, directory / "xvector.ark"

    def _records(self) -> dict[str, Array]:
        if not self._note.is_file():
            if self._directory.is_dir() and any(not p.name.startswith(".") for p in self._directory.iterdir()):
                raise UserError(f"{self._directory} holds other files, not enrolments. Choose a new directory.")
            return {}
        note = read_json(self._note)
        check_format_version(self._note, note.get("format_version"), FORMAT_VERSION)
        if note["model"] != self._identity:
            raise UserError(
                f"{self._directory} was enrolled with another model. Use that one, or enrol again elsewhere."
            )
        return dict(checked_vectors(self._archive)) if self._archive.is_file() else {}

    def speakers(self) -> dict[str, tuple[Array, Array]]:
        """By name: embeddings (n, dim), and their frames of speech (n,)."""
        found = defaultdict(list)
        for key, vector in self._records().items():
            name, _, frames = key.rsplit("-", 2)
            found[name].append((vector, int(frames)))
        if not found:
            raise UserError(f"nobody is enrolled in {self._directory}. Add speakers with pyspk enroll.")
        return {name: (np.array([v for v, _ in own]), np.array([n for _, n in own])) for name, own in found.items()}

    def add(self, name: str, embeddings: Array, frames: Array) -> int:
        """A recording that the speaker already has is not counted again."""
        if name.split() != [name] or not name.isprintable() or name == UNKNOWN:
            raise UserError(f"'{name}' cannot name a speaker: names hold no spaces, and '{UNKNOWN}' is an answer.")
        with locked(self._directory / ".lock"):
            records = self._records()
            own = [vector for key, vector in records.items() if key.rsplit("-", 2)[0] == name]
            for vector, count in zip(embeddings, frames, strict=True):
                if all(np.linalg.norm(vector - other) > 1e-4 * np.linalg.norm(other) for other in own):
                    own.append(vector)
                    records[f"{name}-{len(own)}-{count}"] = vector
            write_json(self._note, {"format_version": FORMAT_VERSION, "model": self._identity})
            write_arrays(self._archive, sorted(records.items()))
            means, counts = Vectors.collect(records.items()).speaker_means({k: k.rsplit("-", 2)[0] for k in records})
            write_arrays(self._directory / "spk_xvector.ark", means)
            write_table(self._directory / "num_utts.ark", counts)
            return len(own)
