import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import pyspk
from pyspk.model.card import ModelCard
from pyspk.model.weights import load_network, read_tensors
from pyspk.training import loop, schedules
from pyspk.training.checkpoints import read_checkpoint
from pyspk.training.config import LoopConfig
from pyspk.training.ranks import Ranks
from pyspk.training.validation import OpenSetValidator
from tests.helpers import TINY, history, speech_like, write


@pytest.fixture
def arguments(experiment):
    def build(model, *settings, steps=30, egs=experiment / "egs"):
        sets = [word for setting in (f"train.steps={steps}", *settings) for word in ("--set", setting)]
        return ["train-xvector", "--config", TINY, *sets, "--valid-data", experiment / "data/valid", egs, model]

    return build


def weights(model):
    return read_tensors(Path(model, "weights.safetensors"))


def moved(first, second):
    first, second = weights(first), weights(second)
    return {name for name in first.keys() & second.keys() if not torch.equal(first[name], second[name])}


def interrupt_at(monkeypatch, step):
    update = loop.Trainer.update

    def interrupted(trainer, batches):
        if trainer.step == step:
            monkeypatch.setattr(loop.Trainer, "update", update)
            raise KeyboardInterrupt
        update(trainer, batches)

    monkeypatch.setattr(loop.Trainer, "update", interrupted)


@pytest.mark.parametrize(
    "settings",
    [
        "{dropout: 0.2, accumulate: 2, average: 2, augment: {channel: 0.3, time_mask: 5}, precision: bf16}",
        "{loss: {name: hard-triplet, history: 3}, batch: {speakers: [6, 6], chunks: 2}, optimiser: sgd}",
    ],
    ids=["classification", "mining"],
)
def test_resuming_is_exact(cli, arguments, monkeypatch, settings):
    cli(*arguments("whole", f"train={settings}"))
    interrupt_at(monkeypatch, 25)
    assert cli._call(arguments("broken", f"train={settings}"))[0] == 130 and not Path("broken/model.json").exists()
    cli(*arguments("broken", f"train={settings}", "runtime.workers=3"))
    assert "Resuming from step 20" in cli.log and not moved("whole", "broken") and history("whole") == history("broken")


def test_a_finished_model_is_kept_or_moved_aside(cli, arguments):
    cli(*arguments("model", steps=3))
    cli(*arguments("model", steps=3))
    assert "model is up to date" in cli.log
    cli(*arguments("model", steps=4))
    assert moved("model", "model.old-1")
    cli.refuses(*arguments(write("mine/notes", "x").parent), saying="other files")


def test_the_best_checkpoint_is_the_model(cli, arguments, monkeypatch):
    figures = iter([9.0, 5.0, 7.0, 9.0, 5.0, 5.4])
    monkeypatch.setattr(OpenSetValidator, "__call__", lambda *_: {"valid_eer": next(figures)})
    cli(*arguments("model", steps=6))
    best, last = (read_checkpoint(Path(f"model/checkpoints/{name}.pt"))["objective"] for name in ("best", "last"))
    name = "dense.0.affine.weight"
    assert [row["kept"] for row in history("model")] == [True, True, False]
    assert torch.equal(weights("model")[name], best[f"network.{name}"]) and not torch.equal(
        best[f"network.{name}"], last[f"network.{name}"]
    )
    cli(*arguments("tolerant", steps=6))
    assert history("tolerant")[-1]["kept"]


def test_averaging_takes_the_mean_of_the_last_checkpoints(cli, arguments, monkeypatch):
    seen = []
    monkeypatch.setattr(
        OpenSetValidator,
        "__call__",
        lambda _, network, __: seen.append(network.dense[0].affine.weight.detach().clone()) or {},
    )
    cli(*arguments("model", "train.average=2", steps=9))
    assert torch.allclose(weights("model")["dense.0.affine.weight"], (seen[1] + seen[2]) / 2) and not torch.allclose(
        seen[1], seen[2]
    )


def test_accumulation_averages_gradients(cli, arguments, monkeypatch):
    """One SGD step on two batches must end midway between the steps on each of them alone."""
    draw = loop.Objective.draw

    def after_one_step(*seeds):
        rngs, model = map(np.random.default_rng, seeds), f"model{seeds}"
        monkeypatch.setattr(loop.Objective, "draw", lambda self, *_: draw(self, next(rngs), 50))
        settings = f"train={{accumulate: {len(seeds)}, optimiser: sgd, learning_rate: 0.1, warmup: 0}}"
        cli(*arguments(model, settings, steps=1))
        return weights(model)["encoder.0.conv.weight"]

    first, second, both = after_one_step(1), after_one_step(2), after_one_step(1, 2)
    assert (both - (first + second) / 2).norm() < 1e-3 * (first - second).norm()


def test_nan_stops_training_with_the_last_checkpoint_intact(cli, arguments):
    loss = "train.loss={name: 'tests.training.plugins:Loss', options: {nan_from: 0.5}}"
    cli.refuses(*arguments("model", loss), saying=["NaN", "intact"])
    state = read_checkpoint(Path("model/checkpoints/last.pt"))
    assert state["step"] == 10 and all(tensor.isfinite().all() for tensor in state["objective"].values())


def test_collapse_is_reported(cli, arguments):
    network = "train.network={layers: [[8, 1, 1]], dense: [1], output: unit}"
    mining = "train={loss: {name: hard-triplet, history: 2}, optimiser: sgd, learning_rate: 0.5, weight_decay: 1}"
    cli.refuses(*arguments("model", network, mining), saying="collapsed")


def test_a_users_own_encoder_and_loss(cli, arguments, monkeypatch):
    encoder = "tests.training.plugins:Encoder"
    network = f"train.network={{encoder: '{encoder}', options: {{width: 40}}, dense: [16]}}"
    cli(*arguments("model", network, "train.loss.name=tests.training.plugins:Loss"))
    assert history("model")[-1]["loss"] < history("model")[0]["loss"]
    monkeypatch.setenv("PYSPK_TRUST", encoder)
    assert pyspk.load("model").embed(speech_like()).shape == (16,)


def test_a_new_classifier_starts_from_what_the_network_knows(cli, experiment, corpus):
    cli("get-egs", corpus / "test", "other")
    cli("train-xvector", "--config", TINY, "--set", "train.steps=1", "--init", experiment / "xvector", "other", "new")
    assert history("new")[0]["accuracy"] > 0.5  # Chance is a sixth.


@pytest.mark.parametrize("frozen", [True, False])
def test_frozen_norms_keep_their_statistics_while_the_weights_learn(cli, experiment, frozen):
    settings = ["--config", TINY, "--set", f"train={{steps: 2, freeze_norms: {frozen}}}"]
    cli("train-xvector", *settings, "--init", experiment / "xvector", experiment / "egs", "tuned")
    before, after = (read_tensors(Path(model, "weights.safetensors")) for model in (experiment / "xvector", "tuned"))
    changed = {name.rpartition(".")[2] for name in before if (before[name] != after[name]).any()}
    assert "weight" in changed and ("running_var" not in changed) == frozen


def test_fine_tuning(cli, arguments, experiment, corpus):
    cli(*arguments("tuned", "finetune={loss: {margin: 0.5, margin_warmup: 0}, steps: 2}", steps=10))
    assert "and its classifier" in cli.log and moved("tuned", "tuned_pretrain")
    cli("get-egs", corpus / "test", "other")
    cli(*arguments("new", "train.init=tuned", steps=0, egs="other"))
    assert "the classifier is new, for 6 speakers" in cli.log and not moved("tuned", "new")
    cli("get-egs", "--set", "features.kind=fbank", "--set", "features.conf=fbank.conf", corpus / "test", "fbanks")
    cli.refuses("train-xvector", "--init", "tuned", "fbanks", "wrong", saying=["30", "64"])


@pytest.mark.parametrize("head", ["protonet", "relation"])
def test_which_parameters_meta_learning_moves(cli, experiment, head):
    def train(model, settings):
        brief = f"{head}={{batch: {{chunk_frames: [50, 50]}}, {settings}}}"
        cli("train-meta", "--head", head, "--set", brief, experiment / "egs", experiment / "xvector", model)

    train("untouched", "steps: 0")
    train("frozen", "steps: 2, freeze_frames: true")
    train("free", "steps: 2")
    train("kept", "steps: 0, keep_embedding: true")
    frame_layers = {name for name in weights("free") if name.startswith("encoder.")}
    assert not frame_layers & moved(experiment / "xvector", "untouched")
    assert moved("untouched", "frozen") >= {name for name in weights("free") if name.endswith("weight")} - frame_layers
    assert not frame_layers & moved("untouched", "frozen") and frame_layers <= moved("untouched", "free")
    assert "dense.0.affine.weight" not in moved(experiment / "xvector", "kept")
    network = ModelCard.read(Path("free")).network
    assert (
        network.dense == (512,) * {"protonet": 4, "relation": 3}[head]
        and network.embedding_layer == len(network.dense) - 1
    )


def test_resident_egs_give_the_same_weights(cli, arguments):
    cli(*arguments("streamed", "runtime.resident=false", steps=5))
    assert "The egs are resident" not in cli.log
    cli(*arguments("held", "runtime={resident: true, tensorboard: true}", steps=5))
    assert "The egs are resident" in cli.log and not moved("streamed", "held")
    assert b"valid_eer" in next(Path("held/tensorboard").iterdir()).read_bytes()


def test_schedules_on_paper():
    def rates(steps=(0, 75, 150, 575, 1000), **settings):
        return [schedules.learning_rate(LoopConfig(**settings), step, 1000) / 2e-3 for step in steps]

    assert rates() == pytest.approx([0.2, 0.6, 1, 0.5, 0])
    assert rates(schedule="cosine") == pytest.approx([1 / 150, 76 / 150, 1, 0.5, 0])
    assert rates((249, 250, 625), schedule="step", warmup=0) == pytest.approx([1, 0.95, 0.95**2])
    assert rates((125, 625), schedule="exponential", warmup=0) == pytest.approx([0.95**0.5, 0.95**2.5])
    assert [schedules.dropout(LoopConfig(dropout=0.2), p) for p in (0, 0.25, 0.5, 1)] == pytest.approx([0, 0.1, 0.2, 0])


@pytest.mark.parametrize(("name", "expected"), [("sgd", 1 - 0.1 * 2.5), ("adam", 0.9), ("adamw", 1 - 0.05 - 0.1)])
def test_one_update_of_each_optimiser(name, expected):
    weight = torch.nn.Parameter(torch.ones(1))
    weight.grad = torch.tensor([2.0])
    schedules.build_optimiser({weight: 0.1}, LoopConfig(optimiser=name, weight_decay=0.5)).step()
    assert weight.item() == pytest.approx(expected)


def test_two_ranks_agree_with_one_process_and_survive_a_kill(arguments, experiment):
    def start(model, *options):
        command = [
            sys.executable,
            "-m",
            "pyspk",
            *map(str, arguments(model, "train.validations=6", steps=60)),
            *options,
        ]
        return subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        )

    whole = start("whole", "--ngpu=2")
    log = whole.communicate(timeout=200)[1]
    assert whole.returncode == 0 and "Traceback" not in log and log.count("step 60/60") == 1, log
    assert json.loads(Path("whole/training.json").read_text())["environment"]["ranks"] == 2
    card = ModelCard.read(Path("whole"))
    validator = OpenSetValidator(experiment / "data/valid", card.frontend, 30)
    assert len(validator.data.utterances()) % 2 == 1
    kept = [row for row in history("whole") if row["kept"]][-1]
    assert validator(load_network(Path("whole"), card), Ranks())["valid_eer"] == pytest.approx(
        kept["valid_eer"], abs=1e-6
    )

    broken = start("broken", "--ngpu=2")
    while not Path("broken/checkpoints/last.pt").exists() and broken.poll() is None:
        time.sleep(0.01)
    workers = subprocess.check_output(["pgrep", "-P", str(broken.pid)]).split()
    os.kill(int(workers[-1]), signal.SIGKILL)
    broken.communicate(timeout=200)
    assert broken.returncode != 0
    # It resumes without being told the number of processes again.
    assert "Resuming" in start("broken").communicate(timeout=200)[1] and not moved("whole", "broken")
