"""The objectives that a config can name, each with its keys. This module does not import torch."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, JsonValue, PositiveFloat

from pyspk.kaldi.tables import files_read
from pyspk.util.registry import Choice, ChoosingSettings, Entry, Registry

LOSS_ALONE = "loss"


class ObjectiveEntry(Entry):
    """`class_path` names a subclass of `Objective`. It is built as a user's own is, with the keys as its options."""

    class_path: ClassVar[str | None] = None

    def class_options(self) -> dict[str, Any]:
        return dict(self)

    def files(self) -> list[Path]:
        """What the objective reads. A training is due again when their content changes."""
        return []


OBJECTIVES = Registry("objective", ObjectiveEntry)


@OBJECTIVES.register(LOSS_ALONE)
class LossAlone(ObjectiveEntry):
    """The section's `loss`, with nothing added."""


@OBJECTIVES.register("distillation")
class Distillation(ObjectiveEntry):
    """`embeddings` has a teacher's embedding of each utterance. `weight` sets their part against the `loss`."""

    class_path: ClassVar[str | None] = "pyspk.training.distillation:Distillation"
    embeddings: Path | None = None
    weight: PositiveFloat = 10

    def files(self) -> list[Path]:
        return sorted(files_read(self.embeddings)) if self.embeddings else []


class OwnObjective(ObjectiveEntry):
    options: dict[str, JsonValue] = Field(default_factory=dict)

    def class_options(self) -> dict[str, Any]:
        return self.options


class ObjectiveConfig(ChoosingSettings):
    """Beside `name` it takes the keys of that objective."""

    choices: ClassVar = {"name": Choice(OBJECTIVES, OwnObjective)}

    name: str = LOSS_ALONE

    @property
    def entry(self) -> ObjectiveEntry:
        return self.chosen("name")
