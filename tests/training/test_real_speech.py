"""Each method learns real voices in a few seconds. That is too short to generalise: docs/results.md measures that."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from pyspk.cli.main import run
from pyspk.data.opening import open_data
from tests.helpers import SMALL_NETWORKS, TINY, history, write

GROUPS = {"speakers": [12, 12], "chunks": 2}
METHODS = {name: {"network": network} for name, network in SMALL_NETWORKS.items()} | {
    "rescnn": {"network": SMALL_NETWORKS["rescnn"], "steps": 400},  # It starts slowly.
    "softmax, sgd, step": {
        "loss": {"name": "softmax"},
        "optimiser": "sgd",
        "learning_rate": 0.1,
        "weight_decay": 0,
        "schedule": "step",
    },
    "am-softmax, sub-centres, adam": {
        "loss": {"name": "am-softmax", "sub_centres": 2},
        "optimiser": "adam",
        "weight_decay": 0,
    },
    "bf16, exponential, masks": {
        "precision": "bf16",
        "schedule": "exponential",
        "augment": {"time_mask": 5, "frequency_mask": 3},
    },
    **{
        name: {"loss": {"name": name}, "batch": GROUPS, "network": {"dense": [32], "output": "linear"}}
        for name in ("prototypical", "angular-prototypical", "ge2e", "softmax-prototypical")
    },
}
CONFIG = {
    "base": str(TINY),
    "train": {"steps": 200, "epochs": 99, "validations": 5, "learning_rate": 0.005, "loss": {"margin_warmup": 0}},
}
COMMON = ["--config", "config.yaml"]
SPEAKERS = 16


@pytest.fixture
def speech(built_once, libri7):
    def build(root):
        data = open_data(libri7 / "train")
        several = [own for own in data.spk2utt().values() if len(own) > 8]
        data.subset([key for own in several[:SPEAKERS] for key in own[:6]]).write(root / "train")
        assert run(["get-egs", str(root / "train"), str(root / "egs")]) == 0

    return built_once("speech", build)


def train(cli, egs, *settings):
    write("config.yaml", json.dumps(CONFIG))
    cli("train-xvector", *COMMON, *(word for setting in settings for word in ("--set", setting)), egs, "model")


def assert_learnt(model, accuracy):
    """By chance, a sixteenth of the chunks are classified rightly, and at most a fifth of an episode's."""
    first, *_, last = history(model)
    assert last["loss"] < 0.9 * first["loss"] and last["accuracy"] > accuracy, (first, last)


@pytest.mark.parametrize("method", METHODS)
def test_method_learns(cli, speech, method):
    train(cli, speech / "egs", f"train={json.dumps(METHODS[method])}")
    assert_learnt("model", 0.2)


def first_layer_likeness(model, other):
    first, second = (load_file(f"{name}/weights.safetensors")["encoder.0.conv.weight"] for name in (model, other))
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_triplets_and_both_heads_learn_after_pre_training(cli, speech):
    """With another seed, a second phase that started afresh would have nothing in common with the first."""
    for loss in ({"name": "triplet"}, {"name": "hard-triplet", "history": 2}):
        mining = {"loss": loss, "batch": GROUPS, "learning_rate": 0.002, "steps": 300, "seed": 1}
        train(
            cli,
            speech / "egs",
            "train={steps: 100, network: {dense: [32], output: normalised}}",
            f"finetune={json.dumps(mining)}",
        )
        assert_learnt("model", 0.9 if loss["name"] == "triplet" else 0.45)  # Half of all triplets are right by chance.
        assert 0.4 < first_layer_likeness("model", "model_pretrain") < 0.999
    for head, settings in (
        ("protonet", "steps: 300, loss: {distance: euclidean}"),
        ("relation", "steps: 700, join: concatenate, relation_width: 128"),  # It has to learn even what to compare.
    ):
        fresh = f"{head}={{epochs: 999, keep_embedding: false, learning_rate: 0.003, seed: 1, {settings}}}"
        cli("train-meta", "--head", head, *COMMON, "--set", fresh, speech / "egs", "model_pretrain", head)
        assert_learnt(head, 0.45 if head == "protonet" else 0.3)
        assert 0.4 < first_layer_likeness(head, "model_pretrain") < 0.999


@pytest.mark.parametrize("source", ["waveform", "audio"])
def test_waveform_pipeline_learns(cli, speech, libri7, source):
    augment = {"speeds": [1.1], "reverb": 0.1, "rir_dir": str(libri7 / "rirs")}
    augment |= {"additive": 0.1, "noise_dir": str(libri7 / "noise"), "smoothing": 0.5, "gain": 0.5}
    augment |= {"coloured_noise": 0.2, "coloured_noise_level": 0.001}
    cli("get-egs", "--set", f"egs.source={source}", speech / "train", "egs")
    train(cli, "egs", f"egs.source={source}", f"augment={json.dumps(augment)}", "train.loss.name=softmax")
    assert f"on {2 * SPEAKERS} speakers" in cli.log
    assert_learnt("model", 0.15)
