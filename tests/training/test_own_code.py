"""An edit of a user's own class makes its steps due, and never meets the weights that older code trained."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import pyspk
from pyspk.inference.extractor import Extractor
from pyspk.scoring import own_backends
from pyspk.util.errors import UserError
from pyspk.util.own_code import source_digest, source_digests
from tests.helpers import ROOT, speech_like, write

PARTS = Path(ROOT, "tests/training/plugins.py").read_text()
MINE = '''"""My parts."""
import torch
from helpers.shapes import widen
from .near import GAIN, MARGIN

WIDTH = 4

class Base(torch.nn.Module):
    offset = 0

class Encoder(Base):
    def forward(self, x):
        return widen(x, WIDTH) * GAIN

class Loss:
    margin = MARGIN

if __name__ == "__main__":
    print(Loss())
'''


@pytest.fixture
def edit(monkeypatch, tmp_path):
    """Changes a file, and forgets what was imported from it, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def change(name, old, new):
        assert old in Path(name).read_text()
        Path(name).write_text(Path(name).read_text().replace(old, new))
        sys.modules.pop(Path(name).stem, None)
        importlib.invalidate_caches()

    return change


@pytest.mark.parametrize(
    ("file", "old", "new", "matters"),
    [
        ("pack/mine.py", "* GAIN", "/ GAIN", True),
        ("pack/mine.py", "WIDTH = 4", "WIDTH = 5", True),
        ("pack/mine.py", "offset = 0", "offset = 1", True),
        ("pack/mine.py", "class Loss", "Base.offset = 1\nclass Loss", True),
        ("pack/near.py", "GAIN = 2", "GAIN = 3", True),
        ("helpers/shapes.py", "x * n", "x + n", True),
        ("pack/near.py", "MARGIN = 1", "MARGIN = 2", False),
        ("pack/mine.py", "margin = MARGIN", "margin = 2", False),
        ("pack/mine.py", "GAIN, MARGIN", "GAIN, MARGIN, MORE\nimport math", False),
        ("pack/mine.py", "print(Loss())", "print(Encoder())", False),
        ("pack/mine.py", "(Base):", '(Base):  # Why.\n    """What."""\n', False),
    ],
)
def test_the_digest_covers_what_the_class_uses_and_no_more(edit, file, old, new, matters):
    write("pack/__init__.py", "raise SystemExit('imported')")
    write("pack/mine.py", MINE)
    write("pack/near.py", "GAIN = 2\nMARGIN = 1")
    write("helpers/shapes.py", "def widen(x, n):\n    return x * n")
    before = source_digest("pack.mine:Encoder")
    edit(file, old, new)
    assert before and (source_digest("pack.mine:Encoder") != before) == matters


def test_other_text_with_a_colon_is_no_class():
    assert source_digests({"a": ["ark:feats", "cuda:0", "no.such.module:Class", "json:Class", "__main__:Class"]}) == {}
    assert source_digest("torch.nn:Linear") is None


def test_an_edited_loss_trains_again_and_the_old_model_still_loads(cli, train, edit):
    write("my_loss.py", PARTS)
    train("model", "train.loss.name=my_loss:Loss")
    edit("my_loss.py", "self.linear(features).relu()", "self.linear(features).tanh()")
    train("model", "train.loss.name=my_loss:Loss")
    assert "model is up to date" in cli.log
    edit("my_loss.py", "self.linear(outputs)", "2 * self.linear(outputs)")
    train("model", "train.loss.name=my_loss:Loss")
    assert "its own classes changed" in cli.log and "Training model" in cli.log
    assert pyspk.load("model.old-1")


def test_an_edited_encoder_never_runs_on_the_old_weights(cli, train, edit, monkeypatch):
    write("my_encoder.py", PARTS)
    monkeypatch.setenv("PYSPK_TRUST", "my_encoder:Encoder")
    network = "train.network={encoder: 'my_encoder:Encoder', options: {width: 6}, layers: null}"
    train("model", network)
    edit("my_encoder.py", ".relu()", ".tanh()")
    with pytest.raises(UserError, match="my_encoder:Encoder has changed since model was trained"):
        pyspk.load("model")
    train("head", head="protonet", init="model", saying="has changed since")
    train("model", network)
    assert "Training model" in cli.log and pyspk.load("model")

    record = json.loads(Path("model.old-1/training.json").read_text())
    del record["source_digests"]["my_encoder:Encoder"]  # As the message offers.
    Path("model.old-1/training.json").write_text(json.dumps(record))
    assert pyspk.load("model.old-1")


def test_a_model_without_a_record_of_its_source_gets_one(cli, train, edit):
    write("my_older.py", PARTS)
    train("model", "train.loss.name=my_older:Loss")
    record = json.loads(Path("model/training.json").read_text())
    Path("model/training.json").write_text(json.dumps({k: v for k, v in record.items() if k != "source_digests"}))
    train("model", "train.loss.name=my_older:Loss", "augment.gain=1", "augment.copies=1")
    assert "already trained" in cli.log and json.loads(Path("model/training.json").read_text()) == record


def test_edited_features_are_made_again(cli, corpus, edit, monkeypatch):
    write("my_features.py", PARTS)
    monkeypatch.setenv("PYSPK_TRUST", "my_features:Peaks")
    settings = ["--set", "features={kind: 'my_features:Peaks', vad: false}"]
    cli("get-egs", *settings, corpus / "test", "egs")
    cli("train-xvector", "--set", "train={steps: 0, network: {encoder: xvector-small}}", "egs", "model")
    assert pyspk.load("model").embed(speech_like()).shape == (128,)
    edit("my_features.py", ".max(axis=2)", ".min(axis=2)")
    with pytest.raises(UserError, match="my_features:Peaks has changed"):
        Extractor(Path("model"))
    cli("get-egs", *settings, corpus / "test", "egs")
    assert "its own classes changed" in cli.log


def test_an_edited_back_end_never_uses_the_old_arrays(edit):
    write("my_backend.py", Path(ROOT, "examples/own_method/my_method.py").read_text())
    name, vectors = "my_backend:StandardisedCosine", np.random.default_rng(0).normal(size=(8, 3))
    own_backends.fit_own_backends(Path(), [name], zip("aabbccdd", vectors, strict=True))
    assert np.array_equal(own_backends.load_own_backend(Path(), name).mean, vectors.mean(axis=0))
    edit("my_backend.py", "1e-6", "1e-3")
    with pytest.raises(UserError, match="has changed since it was fitted"):
        own_backends.load_own_backend(Path(), name)
