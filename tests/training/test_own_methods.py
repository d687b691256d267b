"""A researcher's own episodic loss, head, relation module, back end and objective."""

from pathlib import Path

import torch

from pyspk.model.card import ModelCard
from pyspk.model.weights import load_network
from pyspk.training.checkpoints import read_checkpoint
from tests.helpers import history

PLUGINS = "tests.training.plugins"


def test_an_episodic_loss(train):
    loss = f"train.loss={{name: '{PLUGINS}:Nearest', episodic: true, options: {{scale: 1}}}}"
    train("model", loss, "train={steps: 30, learning_rate: 0.02, batch: {speakers: [6, 6]}}")
    assert history("model")[-1]["accuracy"] > 0.6  # Chance is a sixth.
    assert read_checkpoint(Path("model/checkpoints/last.pt"))["objective"]["compare.scale"] != 1
    assert not Path("model/classifier.safetensors").exists()


def test_an_objective_without_labels(train):
    objective = f"train.objective={{name: '{PLUGINS}:Constant', options: {{value: 3}}}}"
    train("model", objective, "train={loss: {name: none}, steps: 60, learning_rate: 0.2}")
    network = load_network(Path("model"), ModelCard.read(Path("model")))
    assert (network(torch.randn(4, 20, 5)) - 3).abs().max() < 0.5
    train("other", "train.loss.name=none", saying="name an objective")
    train("other", objective, "train.loss.name=hard-triplet", saying="mines its own")
    train("other", f"train.objective.name={PLUGINS}:Constant", saying=["cannot build", "value"])
    train("other", f"train.objective.name={PLUGINS}:Loss", saying="must be a subclass of")
