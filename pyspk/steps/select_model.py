"""The step that chooses the final model on the validation speakers."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pyspk.evaluation.selection import HeldOut, choose
from pyspk.inference.systems import build_system
from pyspk.jobs.outputs import check_outputs
from pyspk.scoring.choice import SystemChoice
from pyspk.steps.copy_model import copy_model
from pyspk.training.recipe_config import PARENT
from pyspk.util.arrays import Array

log = logging.getLogger(__name__)


def _scores(model: Path, valid_data: Path) -> Array:
    return HeldOut.read(model, valid_data).scores(build_system(SystemChoice.read(model), model))


def _best_model(models: Sequence[Path], preferred: str, valid_data: Path) -> Path:
    if len(models) == 1:
        return models[0]
    by_name = {model.resolve().name: model for model in models}

    def score_models() -> dict[str, Array]:
        return {name: _scores(model, valid_data) for name, model in by_name.items()}

    prefers_parent = preferred == PARENT and PARENT in by_name
    return by_name[choose(score_models, preferred, HeldOut.read(models[0], valid_data), prefers_parent)]


def select_model(models: Sequence[Path], preferred: str, valid_data: Path, final: Path) -> None:
    check_outputs([final], models)
    best = _best_model(models, preferred, valid_data)
    log.info("The final model is %s", best)
    copy_model(best, final)
