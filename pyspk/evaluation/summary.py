"""What a reader of results has to know about a held-out data directory."""

import logging
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

from pyspk.data.datadir import DataDir
from pyspk.data.demo import is_synthetic
from pyspk.data.held_out import speakers_of
from pyspk.util.errors import first_few
from pyspk.util.files import read_json

log = logging.getLogger(__name__)
SUMMARY_FILE = "summary.json"


@dataclass(frozen=True)
class PartSummary:
    """Stage 0 writes one. A directory of the user's own has the defaults."""

    trials_are_generated: bool = False
    notes: list[str] = field(default_factory=list)
    title: str | None = None

    @classmethod
    def read(cls, directory: Path) -> Self:
        path = directory / SUMMARY_FILE
        stored_fields = read_json(path) if path.is_file() else {}
        return cls(**{own.name: stored_fields[own.name] for own in fields(cls) if own.name in stored_fields})


def notes_on_test_set(test: DataDir, training_speakers: set[str], was_set_aside: bool = False) -> list[str]:
    notes = []
    if is_synthetic(test.path):
        notes.append(
            "These figures are from synthetic voices and say nothing about real speech. For your own data, run: "
            "./run.sh --train-data DIR --test-data DIR"
        )
    if was_set_aside:
        notes.append(f"The {len(speakers_of(test))} test speakers were set aside from the training data.")
    if shared := sorted(speakers_of(test) & training_speakers):
        notes.append(
            f"{len(shared)} test speakers are also training speakers ({first_few(shared)}), so these error rates "
            "are lower than they would be for unseen speakers."
        )
        log.warning(notes[-1])
    return notes
