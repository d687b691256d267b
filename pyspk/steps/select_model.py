"""The step that chooses the final model on the validation speakers."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pyspk.evaluation.selection import FEWEST_TO_REPLACE_PARENT, HeldOut, choose
from pyspk.inference.systems import build_system
from pyspk.jobs.outputs import check_outputs
from pyspk.scoring.choice import SystemChoice
from pyspk.steps.copy_model import copy_model
from pyspk.training.recipe_config import PARENT

log = logging.getLogger(__name__)


def _best_model(models: Sequence[Path], preferred: str, valid_data: Path) -> Path:
    if len(models) == 1:
        return models[0]
    by_name, scores = {model.resolve().name: model for model in models}, {}
    for name, model in by_name.items():
        valid = HeldOut.read(model, valid_data)
        scores[name] = valid.scores(build_system(SystemChoice.read(model), model))
    if preferred == PARENT and PARENT in by_name and valid.speaker_count < FEWEST_TO_REPLACE_PARENT:
        return by_name[PARENT]
    return by_name[choose(scores, preferred, valid)]


def select_model(models: Sequence[Path], preferred: str, valid_data: Path, final: Path) -> None:
    check_outputs([final], models)
    best = _best_model(models, preferred, valid_data)
    log.info("The final model is %s", best)
    copy_model(best, final)
