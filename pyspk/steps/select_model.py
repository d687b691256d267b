"""The step that chooses the final model on the validation speakers."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from pyspk.inference.systems import build_system
from pyspk.jobs.outputs import check_outputs
from pyspk.jobs.records import Step
from pyspk.model.card import MODEL_FILES, model_files
from pyspk.scoring.choice import SystemChoice
from pyspk.steps.held_out import HeldOut, choose
from pyspk.util.files import content_digest

log = logging.getLogger(__name__)


def _best_model(models: Sequence[Path], preferred: str, valid_data: Path) -> Path:
    if len(models) == 1:
        return models[0]
    by_name, scores = {model.resolve().name: model for model in models}, {}
    for name, model in by_name.items():
        valid = HeldOut.read(model, valid_data)
        scores[name] = valid.scores(build_system(SystemChoice.read(model), model))
    return by_name[choose(scores, preferred, valid)]


def select_model(models: Sequence[Path], preferred: str, valid_data: Path, final: Path) -> None:
    """Copy the chosen model to `final`. While the choice stands, so does whatever the user changes in the copy."""
    check_outputs([final], models)
    best = _best_model(models, preferred, valid_data)

    def copy(folder: Path) -> None:
        for file in model_files(best):
            shutil.copyfile(file, folder / file.name)
        log.info("The final model is %s", best)

    inputs = {"model": content_digest(*model_files(best))}
    step = Step(
        final, "model", outdates=MODEL_FILES, keep_earlier=True, aside="beside", inputs=inputs, editable=MODEL_FILES
    )
    if not step.skips():
        step.run(copy)
