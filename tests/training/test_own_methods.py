"""A researcher's own episodic loss, head, relation module, back end and objective."""

import json
import os
from pathlib import Path

import pytest
import torch

import pyspk
from pyspk.model.card import ModelCard
from pyspk.model.weights import load_network
from pyspk.training.checkpoints import read_checkpoint
from pyspk.util.errors import UserError
from tests.helpers import ROOT, history, run_script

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


def test_a_head_that_does_not_fit_is_refused(train):
    train("start")
    wrong = f"protonet={{head: '{PLUGINS}:TooNarrow', dense: [8, 8], batch: {{chunks: 2}}}}"
    train("model", wrong, head="protonet", init="start", saying=["must give (batch, 8)"])
    kept = f"protonet={{head: '{PLUGINS}:TooNarrow', dense: [8], keep_embedding: true}}"
    train("model", kept, head="protonet", init="start", saying="needs two")
    train("model", "protonet.head=TooNarrow", head="protonet", init="start", saying="package.module:Class")


@pytest.mark.slow
def test_the_worked_example(cli, corpus, monkeypatch):
    example, backend = ROOT / "examples/own_method", "my_method:StandardisedCosine"
    monkeypatch.setenv("PYTHONPATH", str(example), prepend=os.pathsep)
    monkeypatch.syspath_prepend(example)
    settings = [
        "train={steps: 60, network: {layers: [[48, 5, 1], [96, 1, 1]], dense: [32, 32]}, learning_rate: 0.01}",
        *(f"{head}={{dense: [32, 32], steps: 30, learning_rate: 0.01}}" for head in ("protonet", "relation")),
        f"backend={{preferred_model: protonet, preferred_system: '{backend}_asnorm'}}",
    ]
    data = ["--train-data", corpus / "train", "--test-data", corpus / "test"]
    run_script("run.sh", "--config", example / "config.yaml", *data, *(f"--set={setting}" for setting in settings))
    results = json.loads(Path("exp/results.json").read_text())
    rates = {(row["model"], row["backend"]): row["eer"] for row in results["systems"]}
    assert max(rates["xvector", backend], rates["protonet", backend], rates["relation", "relation"]) < 35
    assert rates["xvector", backend] != rates["xvector", "cosine"]
    assert (results["final"]["model"], results["final"]["backend"]) == ("protonet", f"{backend}_asnorm")

    with pytest.raises(UserError, match="PYSPK_TRUST"):
        pyspk.load("exp/final")
    monkeypatch.setenv("PYSPK_TRUST", f"my_method:GatedHead,{backend}")
    first, second = sorted((corpus / "test").rglob("*.wav"))[:2]
    assert pyspk.load("exp/final").verify(first, second).llr is not None
    cli.refuses("export", "--format", "kaldi", "exp/final", "kaldi", saying="my_method:GatedHead")
