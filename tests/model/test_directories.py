import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import pyspk
from pyspk.egs.opening import open_egs
from pyspk.features.frontend import PREPARED
from pyspk.model.card import ModelCard
from pyspk.model.weights import save_model
from pyspk.nn.config import NetworkConfig
from pyspk.nn.network import Network
from pyspk.scoring.choice import SystemChoice
from pyspk.training.checkpoints import read_checkpoint
from pyspk.util.errors import UserError
from pyspk.util.onnx_sessions import open_session
from tests.helpers import ROOT, SMALL_NETWORKS, relative_error, speech_like, wav, write

STORED = ROOT / "tests" / "formats" / "v1"


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_onnx_export_of_every_encoder(cli, name):
    torch.manual_seed(0)
    network = Network(NetworkConfig(**SMALL_NETWORKS[name]), 30).eval()
    save_model(Path("model"), ModelCard(network.config, 30, PREPARED, 25, 10000), network.state_dict())
    cli("export", "--format", "onnx", "model", "model.onnx")
    features = torch.randn(2, 333, 30)
    [found] = open_session(Path("model.onnx").read_bytes()).run(None, {"features": features.numpy()})
    assert relative_error(found, network.embed(features).detach().numpy()) < 1e-4
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()
    if name != "xvector":
        cli.refuses("export", "--format", "kaldi", "model", "nnet", saying="onnx")


def test_a_stored_model_and_its_enrolments_give_the_same_answers():
    expected, model = json.loads((STORED / "expected.json").read_text()), pyspk.load(STORED / "model")
    assert relative_error(model.embed(speech_like()), expected["embedding"]) < 1e-4
    assert model.verify(speech_like(), speech_like(seed=1)).llr == pytest.approx(expected["llr"], abs=0.01)
    assert model.identify(STORED / "enrolments", speech_like()).candidates[0][0] == "first"


def test_stored_egs_and_checkpoint_resume_to_the_same_model(cli):
    egs = open_egs(STORED / "egs")
    assert egs.index.speakers == ["a", "b", "c"] and egs.frontend.features.num_ceps == 30
    shutil.copytree(STORED / "interrupted", "model")
    cli("train-xvector", "--config", STORED / "config.yaml", STORED / "egs", "model")
    assert "Resuming from step 10 of 20" in cli.log
    assert (
        relative_error(pyspk.load("model").embed(speech_like()), pyspk.load(STORED / "model").embed(speech_like()))
        < 0.01
    )


def test_stored_audio_egs_open():
    wav("a.wav", speech_like(1))
    egs = open_egs(STORED / "audio_egs")
    assert egs.index.speakers == ["a", "b"] and egs.frontend.features.num_ceps == 30
    assert np.array_equal(egs.read_row(0, 0, 100).ravel(), speech_like(1))


@pytest.mark.parametrize("path", [STORED / "model", STORED.parent / "v2"], ids=["v1", "v2"])
def test_a_stored_scoring_system_opens(path):
    choice = SystemChoice.read(path)
    assert (choice.name, choice.top, choice.calibration.weights[:2]) == ("plda_asnorm", 10, [-1, 2])


def test_newer_formats_are_refused(cli):
    shutil.copytree(STORED, "s")
    for path in map(Path, ("s/enrolments/enrolments.json", "s/model/system.json", "s/model/model.json")):
        write(path, json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
        cli.refuses("identify", "s/model", "s/enrolments", wav("a.wav"), saying=[path.name, "Upgrade pyspk"])
    with h5py.File("s/egs/egs.hdf5", "r+") as file:
        file.attrs["format_version"] = 2
    cli.refuses("convert-egs", "s/egs", "out", saying="Upgrade pyspk")
    torch.save({"format_version": 2}, "new.pt")
    with pytest.raises(UserError, match="Upgrade pyspk"):
        read_checkpoint(Path("new.pt"))


class Exploit:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_loading_runs_no_code(cli, model, monkeypatch):
    audio = wav("a.wav")
    torch.save({"format_version": 1, "step": Exploit()}, "bad.pt")
    with pytest.raises(UserError, match="more than tensors"):
        read_checkpoint(Path("bad.pt"))
    cli.refuses(
        "get-egs",
        "--config",
        write("c.yaml", "train: !!python/object/apply:os.system [touch ran]"),
        ".",
        "e",
        saying="c.yaml:1",
    )
    write(model / "weights.safetensors", pickle.dumps(Exploit()))
    cli.refuses("verify", model, audio, audio, saying="damaged")
    monkeypatch.syspath_prepend(write("lure.py", "open('ran', 'w')").absolute().parent)
    card = json.loads((model / "model.json").read_text())
    card["network"] |= {"encoder": "lure:Encoder", "layers": []}
    write(model / "model.json", json.dumps(card))
    cli.refuses("verify", model, audio, audio, saying="PYSPK_TRUST")
    assert not Path("ran").exists()
