"""Each method learns, in a few seconds, to tell apart real speakers that it has not heard."""

import json
from pathlib import Path

import pytest

from pyspk.cli.main import run
from pyspk.data.opening import open_data
from tests.helpers import SMALL_NETWORKS, TINY, history

GROUPS = {"speakers": [12, 12], "chunks": 2}
METHODS = {name: {"network": network} for name, network in SMALL_NETWORKS.items()} | {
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
        for name in ("prototypical", "angular-prototypical", "ge2e", "softmax-prototypical", "triplet")
    },
}
COMMON = [
    "--config",
    TINY,
    "--set",
    "train={steps: 150, validations: 5, learning_rate: 0.005, loss: {margin_warmup: 0}}",
]


@pytest.fixture
def speech(built_once, libri7):
    def build(root):
        data = open_data(libri7 / "train")
        several = [own for own in data.spk2utt().values() if len(own) > 8]
        for name, speakers in (("train", several[:40]), ("valid", several[40:60])):
            data.subset([key for own in speakers for key in own[:4]]).write(root / name)
            assert run(["make-mfcc", str(root / name)]) == 0
        assert run(["get-egs", str(root / "train"), str(root / "egs")]) == 0

    return built_once("speech", build)


def train(cli, speech, model, *settings, egs=None):
    sets = [word for setting in settings for word in ("--set", setting)]
    cli("train-xvector", *COMMON, *sets, "--valid-data", speech / "valid", egs or speech / "egs", model)
    return history(model)


@pytest.mark.parametrize("method", METHODS)
def test_method_learns(cli, speech, method):
    settings = f"train={json.dumps(METHODS[method])}"
    [untrained] = train(cli, speech, "before", settings, "train={steps: 1, learning_rate: 1.0e-9}")
    first, *_, last = train(cli, speech, "after", settings)
    assert last["loss"] < first["loss"] and last["valid_eer"] < 0.85 * untrained["valid_eer"]


def test_mining_and_both_heads_learn_after_pre_training(cli, speech):
    mining = {
        "loss": {"name": "hard-triplet", "history": 3},
        "batch": {"speakers": [40, 40], "chunks": 2},
        "learning_rate": 0.001,
    }
    train(cli, speech, "mined", f"finetune={json.dumps(mining)}")
    assert history("mined")[-1]["loss"] < history("mined")[0]["loss"] and history("mined")[-1]["valid_eer"] < 25
    for head, settings in (("protonet", "loss: {distance: euclidean}"), ("relation", "join: concatenate")):
        fresh = f"{head}={{steps: 200, validations: 4, keep_embedding: false, learning_rate: 0.003, {settings}}}"
        cli(
            "train-meta",
            "--head",
            head,
            *COMMON,
            "--set",
            fresh,
            "--valid-data",
            speech / "valid",
            speech / "egs",
            "mined_pretrain",
            head,
        )
        assert history(head)[-1]["loss"] < history(head)[0]["loss"] and history(head)[-1]["valid_eer"] < 30


@pytest.mark.parametrize("source", ["waveform", "audio"])
def test_waveform_pipeline_learns(cli, speech, libri7, source):
    augment = {
        "speeds": [1.1],
        "reverb": 0.2,
        "rir_dir": str(libri7 / "rirs"),
        "additive": 0.2,
        "noise_dir": str(libri7 / "noise"),
    }
    augment |= {"smoothing": 0.5, "coloured_noise": 0.2, "coloured_noise_level": 0.001, "gain": 0.5}
    settings = [f"egs.source={source}", f"augment={json.dumps(augment)}"]
    cli("get-egs", "--set", settings[0], speech / "train", "egs")
    first, *_, last = train(cli, speech, "model", *settings, egs=Path("egs"))
    assert "on 80 speakers" in cli.log and last["loss"] < first["loss"] and last["valid_eer"] < 30
