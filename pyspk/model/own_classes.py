"""A model's weights belong to the source that the user's own classes had when it was trained."""

from pathlib import Path

from pyspk.model.card import TRAINING_FILE, ModelCard
from pyspk.util.errors import UserError
from pyspk.util.files import read_json
from pyspk.util.own_code import source_digests

SOURCES_KEY = "source_digests"


def check_own_classes(directory: Path, card: ModelCard) -> None:
    """Refuse a model whose network or front end would now run other code."""
    current, record = source_digests([card.network.as_json(), card.frontend.as_json()]), directory / TRAINING_FILE
    trained_with = read_json(record).get(SOURCES_KEY, {}) if current and record.is_file() else {}
    for import_path, found in current.items():
        if trained_with.get(import_path, found) != found:
            raise UserError(
                f"the source of {import_path} has changed since {directory} was trained. Restore it, or train again. "
                f"If it still computes the same, remove its entry from {SOURCES_KEY} in {record}."
            )
