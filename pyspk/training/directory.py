"""The directory that a training works in. This module does not import torch."""

from pathlib import Path
from typing import Any

from pyspk.jobs.keeping import move_aside
from pyspk.jobs.records import forcing_run
from pyspk.model.card import CARD_FILE, TRAINING_FILE, WEIGHTS_FILE
from pyspk.model.own_classes import SOURCES_KEY
from pyspk.training.config import LoopConfig
from pyspk.util.errors import UserError
from pyspk.util.files import read_json, write_json


def _earlier_record(target: Path) -> dict[str, Any]:
    return read_json(target / TRAINING_FILE) if (target / TRAINING_FILE).is_file() else {}


def has_model(target: Path) -> bool:
    return (target / CARD_FILE).is_file() and (target / WEIGHTS_FILE).is_file()


def earlier_ranks(target: Path) -> int:
    """How many processes the training in `target` had. It resumes only with as many."""
    return int(_earlier_record(target).get("environment", {}).get("ranks", 1))


def _is_same_training(earlier: dict[str, Any], record: dict[str, Any], config: LoopConfig, target: Path) -> bool:
    if earlier.get("fingerprint") != record["fingerprint"] or forcing_run() not in (None, earlier.get("forced")):
        return False
    if SOURCES_KEY in earlier and earlier[SOURCES_KEY] != record.get(SOURCES_KEY):
        return False
    # Parsing gives a default to any key that is newer than the stored run. The fingerprint covers `init` by content.
    earlier_config = type(config).parse(earlier["config"], target / TRAINING_FILE)
    return earlier_config.as_json() | {"init": None} == config.as_json() | {"init": None}


def claim_directory(target: Path, record: dict[str, Any], config: LoopConfig) -> bool:
    """Make `target` the directory of this training, keeping what an earlier run of it left. True if that finished."""
    earlier = _earlier_record(target)
    if _is_same_training(earlier, record, config, target):
        for half_written in target.glob("checkpoints/.*.pt.*.tmp"):
            half_written.unlink()
        if SOURCES_KEY in record.keys() - earlier.keys():  # Without it, no later edit would be noticed.
            write_json(target / TRAINING_FILE, record | earlier)
        return has_model(target)
    if (target / CARD_FILE).is_file() or (earlier and (target / "checkpoints").exists()):
        move_aside(target)
    elif not earlier and any(target.glob("[!.]*")):
        raise UserError(f"{target} already holds other files. Choose a new or empty directory for the model.")
    write_json(target / TRAINING_FILE, record | {"forced": forcing_run()})
    return False


def note_history(target: Path, history: list[dict[str, Any]]) -> None:
    write_json(target / TRAINING_FILE, _earlier_record(target) | {"history": history})
