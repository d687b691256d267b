"""The folders that publishers and their training runs leave, and settings that those do not hold."""

import enum
import sys
import types
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import yaml

from pyspk.convert.locating import fetch, locate
from pyspk.convert.provenance import Provenance
from pyspk.convert.sources import resolve_model
from pyspk.features.options import DecibelFbankOptions, UnitFbankOptions
from pyspk.model.card import ModelCard, layer_identity
from pyspk.util.errors import UserError
from tests.convert.published import hyperparams, publish, speaker3d_config, state_dict, wespeaker_config
from tests.helpers import write


def features(model):
    return ModelCard.read(Path(model)).frontend.features


@pytest.mark.parametrize(
    ("config", "earlier", "latest"),
    [
        ("config.yaml", "models/model_95.pt", "models/model_150.pt"),
        ("config.yaml", "models/model_150.pt", "models/avg_model.pt"),
        ("config.yaml", "models/CKPT-EPOCH-9-00/embedding_model.ckpt", "models/CKPT-EPOCH-10-00/embedding_model.ckpt"),
        (
            "hyperparams.yaml",
            "save/CKPT+2024-01-31+23-00-00+00/embedding_model.ckpt",
            "save/CKPT+2024-02-01+07-00-00+00/embedding_model.ckpt",
        ),
    ],
)
def test_the_folder_of_a_training_run(config, earlier, latest):
    for name in (config, earlier, latest, "models/final_model.pt"):
        write(Path("exp", name), "")
    for source in ("exp", Path("exp", latest).parent, Path("exp", latest)):
        located = locate(fetch(str(source)))
        assert located.weights == Path("exp", latest) and located.beside(config) == Path("exp", config).absolute()


def test_a_wespeaker_run_with_a_tuple_in_its_config():
    publish("wespeaker-resnet34", "exp/models").rename("exp/models/model_5.pt")
    Path("exp/models/config.yaml").unlink()
    config = wespeaker_config("wespeaker-resnet34") | {"gpus": (0, 1), "dataset_args": {"resample_rate": 8000}}
    write("exp/config.yaml", yaml.dump(config))
    assert features(resolve_model("exp")).rate == 8000
    write("exp/config.yaml", yaml.dump(config | {"data_type": "feat"}))
    with pytest.raises(UserError, match="trained on stored features"):
        resolve_model("exp")


def test_a_speechbrain_run_keeps_its_settings():
    weights = publish("speechbrain-xvector", "run/save/CKPT+2024-02-01+07-00-00+00")
    weights.with_name("hyperparams.yaml").unlink()
    write(
        "run/hyperparams.yaml", hyperparams("speechbrain-xvector").replace("Fbank\n", "Fbank\n    sample_rate: 8000\n")
    )
    assert features(resolve_model("run")).rate == 8000


def test_whose_ecapa(cli):
    weights = publish("3d-speaker-ecapa", "exp")
    write("exp/config.yaml", yaml.safe_dump(speaker3d_config(mean_nor=False)))
    cli("import-model", "exp", "model")
    assert features("model") == UnitFbankOptions() and ModelCard.read(Path("model")).frontend.cmn_window == 0
    weights.rename("embedding_model.ckpt")
    cli("import-model", "embedding_model.ckpt", "model")
    assert "Assuming SpeechBrain's" in cli.log and features("model") == DecibelFbankOptions()
    cli("import-model", "--frontend", "3d-speaker", "embedding_model.ckpt", "model")
    assert "Assuming" not in cli.log and features("model") == UnitFbankOptions()


def test_wespeakers_repack_of_3d_speakers_campplus(cli):
    tensors = state_dict("3d-speaker-campplus")
    tensors |= {name: tensor[:192] for name, tensor in tensors.items() if ".dense." in name and tensor.ndim}
    torch.save(tensors, write("campplus/avg_model.pt", b""))
    write("campplus/config.yaml", yaml.safe_dump(wespeaker_config("wespeaker-campplus")))
    cli("import-model", "campplus", "model")
    assert "Assuming 3D-Speaker's" in cli.log and features("model") == UnitFbankOptions()
    cli("import-model", "--frontend", "wespeaker", "campplus", "model")
    assert "Assuming" not in cli.log and features("model").window_type == "hamming"


def test_pyannotes_checkpoint(monkeypatch):
    name = "pyannote.audio.core.task"
    task = types.ModuleType(name)
    task.Problem, task.Resolution = (enum.Enum(kind, "A", module=name) for kind in ("Problem", "Resolution"))
    fields = {"__annotations__": {"problem": object, "resolution": object}, "__module__": name}
    with monkeypatch.context() as installed:
        for module in ("pyannote", "pyannote.audio", "pyannote.audio.core", name):
            installed.setitem(sys.modules, module, task)
        task.Specifications = dataclass(type("Specifications", (), fields))
        described = {"versions": {"torch": torch.__version__}}
        described["specifications"] = task.Specifications(task.Problem.A, task.Resolution.A)
        tensors = {f"resnet.{name}": tensor for name, tensor in state_dict("wespeaker-resnet34").items()}
        checkpoint = {"state_dict": tensors, "pyannote.audio": described, "hyper_parameters": {"sample_rate": 8000}}
        torch.save(checkpoint, write("pyannote/pytorch_model.bin", b""))
    write("pyannote/config.yaml", "model:\n  _target_: pyannote.audio.models.embedding.WeSpeakerResNet34")
    torch.save(state_dict("wespeaker-resnet34"), "wespeaker.pt")
    model = resolve_model("pyannote")
    assert Provenance.read(model).family.startswith("pyannote")
    assert layer_identity(model) == layer_identity(resolve_model("wespeaker.pt"))
    assert (features(model).rate, features(model).window_type) == (8000, "hamming")
    assert ModelCard.read(model).network.variance_epsilon == 0
