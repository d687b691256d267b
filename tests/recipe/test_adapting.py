"""./run.sh --init: the model that a user starts from is replaced only on evidence."""

import dataclasses
import json
from pathlib import Path

import pytest

import pyspk
from pyspk.data.demo import make_demo
from pyspk.model.card import model_identity
from pyspk.scoring.choice import SystemChoice
from tests.helpers import run_script


def adapt(parent, train, corpus, *options):
    run_script(
        "run.sh", "--work-dir", ".", "--init", parent, "--train-data", train, "--test-data", corpus / "test", *options
    )
    return json.loads(Path("exp/results.json").read_text())


def unseen_speakers(speakers):
    make_demo(Path("demo"), train_speakers=speakers, test_speakers=2)
    for folder in list(Path("demo/train").glob("*/")):
        folder.rename(folder.with_name(f"new-{folder.name}"))
    return Path("demo/train").absolute()


def test_a_few_speakers_only_calibrate(model, corpus):
    dataclasses.replace(SystemChoice.read(model), calibration=None).write(model)
    first, second = sorted((corpus / "test").rglob("*.wav"))[:2]
    assert pyspk.load(model).verify(first, second).llr is None
    results = adapt(model, unseen_speakers(6), corpus)
    assert {row["model"] for row in results["systems"]} == {"parent"}
    before, after = (pyspk.load(path).verify(first, second) for path in (model, "exp/final"))
    assert after.score == before.score and after.llr is not None


@pytest.mark.slow
def test_fine_tuning_that_does_harm_is_not_chosen(model, corpus):
    harmful = ["--set", "train={steps: 3, learning_rate: 1.0}", "--set", "data.valid_speakers=20"]
    results = adapt(model, unseen_speakers(24), corpus, *harmful)
    rates = {
        name: min(row["eer"] for row in results["systems"] if row["model"] == name) for name in ("parent", "xvector")
    }
    assert rates["xvector"] > rates["parent"] and results["final"]["model"] == "parent"
    assert model_identity(Path("exp/final")) == model_identity(model)
