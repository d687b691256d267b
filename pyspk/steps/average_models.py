"""The step that averages the weights of checkpoints."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path

from pyspk.model.card import TRAINING_FILE, WEIGHTS_FILE, ModelCard, model_outputs
from pyspk.model.own_classes import check_own_classes
from pyspk.model.weights import read_tensors, save_model
from pyspk.util.errors import UserError


def average_models(models: Sequence[Path], target: Path) -> None:
    """The result has the last model's settings, and no back end or calibration."""
    if len(models) < 2:
        raise UserError("name at least two models to average, and then the directory for the result.")
    cards = [ModelCard.read(model) for model in models]
    last = cards[-1]
    for model, card in zip(models, cards, strict=True):
        check_own_classes(model, card)
        if card.torch_network(model).as_json() != last.network.as_json() or card.feature_dim != last.feature_dim:
            raise UserError(f"{model} and {models[-1]} are different networks. Average checkpoints of one training.")
        if card.frontend != last.frontend:
            raise UserError(f"{model} and {models[-1]} have different front ends. Average checkpoints of one training.")
    outputs, weights = model_outputs(target, models), read_tensors(models[-1] / WEIGHTS_FILE)
    sums = {name: tensor.double() for name, tensor in weights.items() if tensor.is_floating_point()}
    for model in models[:-1]:
        own = read_tensors(model / WEIGHTS_FILE)
        sums = {name: total + own[name] for name, total in sums.items()}
    weights |= {name: (total / len(models)).to(weights[name].dtype) for name, total in sums.items()}
    speakers = list(dict.fromkeys(speaker for card in cards for speaker in card.speakers))
    with outputs.writing() as folder:
        if (models[-1] / TRAINING_FILE).is_file():  # It names the source of the user's own classes.
            shutil.copyfile(models[-1] / TRAINING_FILE, folder / TRAINING_FILE)
        save_model(folder, dataclasses.replace(last, speakers=speakers), weights)
