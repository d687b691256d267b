"""Finding a model in what the user gives, and refusing what cannot be imported faithfully."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import yaml

from pyspk.convert.provenance import Provenance
from pyspk.convert.sources import import_model, resolve_model
from pyspk.model.card import ModelCard, model_identity
from pyspk.util.errors import UserError
from tests.convert import published
from tests.convert.published import publish, state_dict
from tests.helpers import ROOT, write

STORED = ROOT / "tests/formats/v1/model"
SMALL = "xvectors-simple"


def family(source):
    return Provenance.read(resolve_model(str(source))).family


def saved(path, content):
    torch.save(content, write(path, b""))
    return Path(path)


def refused(source, words):
    with pytest.raises(UserError, match=words):
        import_model(str(source), Path("model"))
    assert not Path("model").exists()


def test_source_digest_and_licence_are_kept():
    weights = publish("speechbrain-xvector", "my folder")
    write("my folder/README.md", '\ufeff---\r\ntags:\r\n- x\r\nlicense: "cc-by-nc-4.0"\r\n---\r\nlicense: no')
    write("my folder/LICENSE", "terms")
    import_model("my folder", Path("model"))
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    assert Provenance.read(Path("model")) == Provenance(
        "my folder", None, "SpeechBrain x-vector", weights.name, digest, "cc-by-nc-4.0", "Apache-2.0"
    )
    assert Path("model/LICENSE").read_text() == "terms"
    # The README beside a single file could be anything's.
    assert Provenance.read(resolve_model(str(weights))).licence == "Apache-2.0"


def test_a_stored_source_file_opens():
    assert Provenance.read(published.HERE).publisher_licence == "CC-BY-4.0"


def test_a_single_file_gives_the_folders_model():
    for name in ("speechbrain-xvector", "wespeaker-resnet34", SMALL):
        weights = publish(name, name)
        alone = shutil.copy(weights, write(f"{name}.alone/download.bin", b""))
        assert model_identity(resolve_model(str(alone))) == model_identity(resolve_model(name))
    safetensors.torch.save_file(state_dict(SMALL), "model.safetensors")
    assert model_identity(resolve_model("model.safetensors")) == model_identity(resolve_model(SMALL))


def test_whose_campplus():
    tensors = state_dict("3d-speaker-campplus")
    weights = saved("downloads/mine.pt", tensors)
    write("downloads/config.yaml", yaml.safe_dump(published.wespeaker_config("wespeaker-resnet34")))
    assert family(weights) == "3D-Speaker CAM++"
    write("downloads/config.yaml", yaml.safe_dump(published.wespeaker_config("wespeaker-campplus")))
    assert family(weights) == "WeSpeaker CAM++"
    assert family(weights.rename("avg_model.pt")) == "WeSpeaker CAM++"
    assert family(saved("model_5.pt", tensors | {"projection.weight": torch.ones(2, 2)})) == "WeSpeaker CAM++"


def test_the_cache_imports_once_and_notices_a_change():
    assert resolve_model(str(STORED)) == STORED
    weights = publish(SMALL, "source")
    first = resolve_model("source")
    assert first.is_relative_to(Path("cache").absolute())
    again = "import sys; from pyspk.convert.sources import *; print(resolve_model('source'), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", again], text=True) == f"{first} False\n"
    saved(weights, {"model_state_dict": state_dict(SMALL) | {"fc1.bias": torch.ones(128)}})
    assert model_identity(resolve_model("source")) != model_identity(first)


def test_the_latest_checkpoint_and_its_back_end():
    weights = publish("xvectors-xvector", "zip")
    write(weights.with_name("checkpoint_step99.tar"), b"an earlier one")
    train = Path("zip/xvectors/xvec_preTrained/train")
    write(train / "mean.vec", f"[ {'1 ' * 512}]\n")
    assert (resolve_model("zip") / "mean.vec").read_bytes() == (train / "mean.vec").read_bytes()
    write(train / "mean.vec", "[ 1 2 ]\n")
    refused("zip", "another model")


def test_a_pyspk_model_is_copied():
    import_model(str(STORED), Path("model"))
    assert model_identity(Path("model")) == model_identity(STORED) and Path("model/plda").is_file()


class Exploit:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_no_code_runs():
    refused(saved("weights.pt", {"model_state_dict": state_dict(SMALL), "args": Exploit()}), "would run .*mkdir")
    publish("speechbrain-xvector", "source")
    with Path("source/hyperparams.yaml").open("a") as file:
        file.write("a: !apply:os.mkdir [ran]\nb: !include:missing.yaml\n")
    assert family("source") == "SpeechBrain x-vector"
    write("source/hyperparams.yaml", "a: !!python/object/apply:os.mkdir [ran]")
    refused("source", "not valid YAML")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tdnn2.bias": None}, "Missing key.*encoder.1.conv.bias"),
        ({"bn_tdnn1.running_var": None}, "Missing key"),
        ({"bn_tdnn1.weight": torch.ones(128)}, "Unexpected key"),
        ({"attention.weight": torch.ones(3)}, "lacks: attention.weight"),
        ({"tdnn2.weight": torch.ones(128, 64, 5)}, "size mismatch"),
        ({"tdnn2.weight": torch.ones(128, 128, 3)}, r"kernels \(5, 3, 1\)"),
        ({"tdnn2.weight": torch.ones(3)}, "do not fit together"),
        ({"fc1.bias": torch.full([128], torch.nan)}, "'fc1.bias' holds NaN"),
        ({"fc1.weight": torch.ones(1).expand(10**5, 10**5)}, "500,000,000 weights"),
    ],
)
def test_loading_is_strict(change, words):
    tensors = {name: tensor for name, tensor in (state_dict(SMALL) | change).items() if tensor is not None}
    refused(saved("weights.pt", tensors), f"weights.pt: .*{words}")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.ckpt": {"fuse_mode12.weight": torch.ones(1)}}, "this is ERes2Net, which is not supported"),
        ({"a.pt": {"lstm.weight": torch.ones(1)}}, "unknown architecture, with the tensors lstm.weight"),
        ({"a.bin": {"blocks.0.conv.conv.weight": torch.ones(1), "mfa.x": torch.ones(1)}}, "--frontend speechbrain or"),
        ({"a.pt": [1]}, "holds a list"),
        ({"config.json": '{"architectures": ["WavLMForXVector"]}', "pytorch_model.bin": ""}, "WavLMForXVector"),
        ({"config.yaml": "model: RepVGG\nmodel_args: {}", "avg_model.pt": {}}, "WeSpeaker's RepVGG.*ONNX"),
        ({"config.yaml": "model: ResNet34\nmodel_args: {pooling_func: MQMHASTP}", "avg_model": {}}, "MQMHASTP"),
        ({"config.yaml": "model: ResNet34\nmodel_args:\ndataset_args: {frontend: s3prl}", "avg_model": {}}, "s3prl"),
        ({"hyperparams.yaml": "embedding_model: !new:my.ResNet", "embedding_model.ckpt": {}}, "my.ResNet"),
        ({"hyperparams.yaml": "embedding_model: !ref <embedding_model>", "embedding_model.ckpt": {}}, "20 deep"),
        ({"avg_model.pt": "version https://git-lfs.github.com/spec/v1"}, "git lfs pull"),
        ({"avg_model.pt": "<html>Not found</html>"}, "not a complete file"),
        ({"avg_model.pt": ""}, "not a complete file"),
        ({"a.pt": "", "b.pt": ""}, r"several models \(a.pt, b.pt\)"),
        ({"final.raw": ""}, "import-kaldi"),
        ({"training.json": "{}"}, "not a finished pyspk model"),
        ({"notes.txt": ""}, "neither"),
        ({}, "no file or folder"),
    ],
)
def test_refusals_name_the_cause(files, words):
    for name, content in files.items():
        (write if isinstance(content, str) else saved)(f"source/{name}", content)
    refused("source", words)


def test_hyperparams_that_change_the_model_are_followed_or_refused():
    publish("speechbrain-xvector", "source")
    text = published.hyperparams("speechbrain-xvector")
    for old, new, words in [
        ("LeakyReLU", "GELU", "activation: GELU"),
        ("    std_norm: False\n", "", "std_norm: True"),
        ("sentence", "global", "norm_type: global"),
        ("    n_mels: !ref <n_mels>", "    n_mels: 24\n    deltas: True", "deltas: True"),
        ("    n_mels: !ref <n_mels>\n", "", "24 mel bins, not 40"),
    ]:
        write("source/hyperparams.yaml", text.replace(old, new))
        refused("source", words)
    changed = text.replace("[1, 2, 3, 1, 1]", "[1, 2, 4, 1, 1]").replace("Fbank\n", "Fbank\n    sample_rate: 8000\n")
    write("source/hyperparams.yaml", changed)
    card = ModelCard.read(resolve_model("source"))
    assert (card.network.layers[2], card.frontend.features.high_freq) == ((512, 3, 4), 4000)
