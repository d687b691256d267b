"""The steps that copy a model."""

import shutil
from collections.abc import Collection
from pathlib import Path

from pyspk.jobs.outputs import check_outputs
from pyspk.jobs.records import Step
from pyspk.model.card import MODEL_FILES, SCORING_FILES, ModelCard, model_files
from pyspk.util.files import content_digest


def copy_model(source: Path, target: Path, leave_out: Collection[str] = ()) -> None:
    """While the source stays the same, so does whatever the user changes in the copy."""
    check_outputs([target], [source])
    ModelCard.read(source)
    files = [file for file in model_files(source) if file.name not in leave_out]

    def copy(folder: Path) -> None:
        for file in files:
            shutil.copyfile(file, folder / file.name)

    step = Step(target, "model", outdates=MODEL_FILES, keep_earlier=True, aside="beside")
    step.inputs, step.editable = {"model": content_digest(*files)}, MODEL_FILES
    if not step.skips():
        step.run(copy)


def copy_network(source: Path, target: Path) -> None:
    """Without its back end and calibration, which `fit_scoring` then inherits or replaces."""
    copy_model(source, target, leave_out=SCORING_FILES)
