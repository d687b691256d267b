"""Control of fine-tuning: rates, weight decay, a phase's own data, padding and kept checkpoints."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pyspk.egs.opening import open_egs
from pyspk.egs.store import Chunks, Padded, with_copies
from pyspk.model.card import ModelCard
from pyspk.model.weights import read_tensors
from pyspk.training import starting
from pyspk.training.recipe_config import load_config
from tests.training.test_loop import interrupt_at, moved, weights

ONE_PLAIN_STEP = "train={steps: 1, warmup: 0, schedule: cosine, optimiser: sgd, learning_rate: 0.1}"


def test_each_part_moves_at_its_own_rate(train):
    train("start")
    train("even", ONE_PLAIN_STEP, init="start")
    train("uneven", ONE_PLAIN_STEP, "train.part_rates={encoder: 0.01, encoder.1: 0.3, loss: 0}", init="start")
    start, even, uneven = map(weights, ("start", "even", "uneven"))
    for name, ratio in {"encoder.0.conv.weight": 0.1, "encoder.1.conv.weight": 3, "dense.0.affine.weight": 1}.items():
        assert torch.allclose(uneven[name] - start[name], ratio * (even[name] - start[name]), atol=1e-6)
        assert (even[name] - start[name]).abs().max() > 1e-4
    classifiers = [read_tensors(Path(model, "classifier.safetensors")) for model in ("start", "even", "uneven")]
    assert [torch.equal(own["affine.weight"], classifiers[0]["affine.weight"]) for own in classifiers[1:]] == [
        False,
        True,
    ]


def test_a_frozen_part_keeps_its_statistics_too(train):
    train("start")
    train("tuned", "train.part_rates.encoder.0=0", "train.part_rates.input_norm=0", init="start")
    frozen = {name for name in weights("start") if name.startswith(("encoder.0.", "input_norm."))}
    assert moved("start", "tuned") == weights("start").keys() - frozen
    train("thawed", "train={freeze_frames: true, part_rates: {encoder.1: 0.01}}", init="start")
    assert moved("start", "thawed") == weights("start").keys() - frozen


def test_bad_rates_are_refused(train):
    train("model", "train.part_rates.encodr=0", saying=["no part 'encodr'", "encoder"])
    train("model", "train.part_rates.encoder=-1", saying="greater than or equal to 0")
    train("model", "train={freeze_frames: true, part_rates: {dense: 0, loss: 0}}", saying="every part is frozen")


def test_a_second_phase_changes_the_rates_of_the_first():
    sections = {"train": {"part_rates": {"encoder": 0, "dense": 1}}, "finetune": {"part_rates": {"encoder": "1e-5"}}}
    assert load_config(None, [sections]).finetune_phase().part_rates == {"encoder": "1e-5", "dense": 1}


def test_norms_and_biases_can_go_without_weight_decay(train):
    train("start")
    train("plain", ONE_PLAIN_STEP, init="start")
    train("decayed", ONE_PLAIN_STEP, "train={weight_decay: 0.5, decay_norms: false}", init="start")
    assert moved("plain", "decayed") == {name for name in weights("start") if name.endswith(".weight")}


def test_training_with_several_rates_resumes_exactly(cli, train, monkeypatch):
    train("start")
    settings = "train={loss: {name: aam-softmax}, part_rates: {dense: 0.01}, weight_decay: 0.1, decay_norms: false}"
    train("complete", settings, init="start")
    interrupt_at(monkeypatch, 3)
    with pytest.raises(AssertionError):
        train("resumed", settings, init="start")
    monkeypatch.delattr(starting, "centre_classifier")  # The checkpoint has the classifier.
    train("resumed", settings, init="start")
    assert "Resuming from step 2" in cli.log and not moved("complete", "resumed")


def test_a_phase_chooses_among_the_stored_speeds_and_copies(train, toy_egs):
    train("model", "finetune.audio_augment={speeds: [], copies: 0}")
    assert [len(ModelCard.read(Path(model)).speakers) for model in ("model_pretrain", "model")] == [12, 6]
    egs = open_egs(toy_egs)
    index = with_copies(egs, [0.9], 0).index
    names = [index.utterances[number] for number in index.utterance]
    assert len(names) == 24 and all(name.startswith("sp0.9-") and "aug" not in name for name in names)
    train("other", "finetune.audio_augment.reverb=0.5", saying="egs.source to waveform")
    train("other", "train.audio_augment.speeds=[1.1]", saying="speed 1.1")


def test_a_phase_has_its_own_effects_with_waveform_egs(cli, corpus):
    shared = ["--set", "egs.source=waveform", "--set", "augment={speeds: [0.9], gain: 1}"]
    cli("get-egs", *shared, corpus / "test", "egs")
    brief = "train={steps: 1, network: {encoder: xvector-small}, batch: {size: 4, chunk_frames: [30, 30]}}"
    for model, changes in {"same": "{speeds: []}", "noisy": "{speeds: [], coloured_noise: 0.9}"}.items():
        cli("train-xvector", *shared, "--set", brief, "--set", f"train.audio_augment={changes}", "egs", model)
    assert len(ModelCard.read(Path("same")).speakers) == 6 and moved("same", "noisy")


def test_short_utterances_are_repeated_instead_of_left_out(cli, train, toy_egs):
    train("plain")
    assert "24 of 96 utterances are shorter" in cli.log
    train("padded", "train.batch.pad=true")
    assert "shorter" not in cli.log
    egs = open_egs(toy_egs)
    short, long = egs.read_row(0, 0, 10), egs.read_row(3, 0, 40)
    found = Padded(egs, 25).read(Chunks(np.array([0, 3]), np.array([2, 5]), 23))
    assert np.array_equal(found, [np.tile(short, (3, 1))[2:25], long[5:28]])
    for row in (0, 3):
        assert Padded(egs, 25).read(Chunks(np.array([row]), np.array([0]), 25)).shape == (1, 25, 5)


def test_the_model_from_before_fine_tuning_is_a_candidate(train):
    assert load_config(None, [{"finetune": {"steps": 2}}]).models[:2] == ["xvector_pretrain", "xvector"]
    projection = "train.projection={dim: 4, chunks: 100, chunk_frames: 20}"
    config = load_config(None, [{"finetune": {"steps": 2}, "train": {"projection": {}}}])
    assert config.models[:2] == ["xvector_pretrain_projected", "xvector"]
    train("alone", projection)
    train("xvector", projection, "finetune.steps=2")
    shutil.rmtree("xvector_pretrain_projected")
    train("xvector", projection, "finetune.steps=2")
    assert not moved("alone", "xvector_pretrain_projected") and moved("alone", "xvector")


def test_kept_checkpoints_are_models_that_can_be_averaged(cli, train):
    train("model", "runtime.keep_checkpoints=true")
    early, late = "model/checkpoints/step-2", "model/checkpoints/step-4"
    assert moved(early, late) and not moved(late, "model")
    cli("average-models", early, late, "mean")
    for name in ("encoder.0.conv.weight", "encoder.0.norm.running_var"):
        assert torch.allclose(weights("mean")[name], (weights(early)[name] + weights(late)[name]) / 2)
    train("tuned", init="mean")
    train("wider", "train.network.dense=[9]")
    cli.refuses("average-models", "model", "wider", "other", saying="different networks")
    cli.refuses("average-models", early, late, saying="two models")
