"""Importing from the command line, and using and training what was imported."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pyspk
from pyspk.convert.kaldi_import import import_kaldi
from pyspk.data.demo import example_speech
from pyspk.features.silero import SileroOptions
from pyspk.kaldi.plda import read_plda, write_plda
from pyspk.kaldi.tables import write_array
from pyspk.model.card import ModelCard, model_identity
from pyspk.model.weights import read_tensors
from tests.convert import published
from tests.helpers import ROOT, TINY, relative_error, table, wav, write

STORED = ROOT / "tests/formats/v1/model"


def test_load_and_verify_take_what_import_model_takes(cli):
    published.publish("speechbrain-xvector", "source")
    cli("import-model", "source", "model")
    speech = wav("speech.wav", np.concatenate(example_speech(2)) / 32768)
    assert np.array_equal(pyspk.load(Path("source")).embed(speech), pyspk.load("model").embed(speech))
    assert cli("verify", "source", speech, speech).startswith("no decision") and "Imported" not in cli.log


def test_without_vad_extraction_gives_the_publishers_embeddings(cli):
    published.publish("speechbrain-xvector", "source")
    cli("import-model", "source", "model")
    assert "SpeechBrain x-vector, licence Apache-2.0" in cli.log
    assert ModelCard.read(Path("model")).frontend.vad == SileroOptions()
    write("data/wav.scp", "".join(f"{key} {wav(f'{key}.wav', clip)}\n" for key, clip in published.clips().items()))
    cli("extract", "--no-vad", "model", "data", "out")
    expected, found = np.load(published.EXPECTED), table("scp:out/xvector.scp")
    for key in published.clips():
        assert relative_error(found[key], expected[f"speechbrain-xvector/{key}"]) < 1e-4


def test_importing_loses_nothing(cli):
    weights = published.publish("xvectors-simple", "source")
    cli.refuses("import-model", "source", "source", saying="also an input")
    shutil.copytree(STORED, "model")
    cli.refuses("import-model", write("bad.pt", "x"), "model", saying="not a complete file")
    assert model_identity(Path("model")) == model_identity(STORED)
    cli("import-model", weights, "model")
    assert model_identity(Path("model.old-1")) == model_identity(STORED) and not Path("model/plda").exists()
    cli.refuses("export", "--format", "kaldi", "model", "nnet", saying="plain statistics")


@pytest.mark.parametrize("source", ["features", "waveform"])
def test_an_imported_model_trains_on_its_own_features(cli, corpus, source):
    published.publish("speechbrain-xvector", "source")
    cli("import-model", "source", "model")
    conf = write("fbank24.conf", "--num-mel-bins=24")
    features = f"features={{kind: fbank-speechbrain, conf: {conf}, cmn_window: utterance}}"
    config = ["--config", TINY, "--set", features, "--set", f"egs.source={source}"]
    cli("get-egs", *config, corpus / "test", "egs")
    brief = "train={steps: 2, batch: {size: 4}, augment: {channel: 0.1}}"
    cli("train-xvector", *config, "--set", brief, "--init", "model", "egs", "tuned")
    before, after = (read_tensors(Path(name, "weights.safetensors")) for name in ("model", "tuned"))
    assert not torch.equal(before["encoder.layers.0.0.weight"], after["encoder.layers.0.0.weight"])
    parent, tuned = (ModelCard.read(Path(name)) for name in ("model", "tuned"))
    assert (tuned.frontend.features, tuned.frontend.cmn_window) == (
        parent.frontend.features,
        parent.frontend.cmn_window,
    )


def kaldi_archive(cli, *backend_folders):
    """Each back end has a mean of its own."""
    network = Path("archive/exp/xvector_nnet_1a")
    cli("export", "--format", "kaldi", STORED, network)
    for name in ("mean.vec", "transform.mat", "plda"):
        for folder in backend_folders:
            write(network / folder / name, (STORED / name).read_bytes())
        (network / name).unlink()
    for number, folder in enumerate(backend_folders):
        write_array(network / folder / "mean.vec", np.full(6, number, "f"), text=True)
    return network


def assert_backend(*parts):
    for name, part in zip(("mean.vec", "transform.mat", "plda"), parts, strict=True):
        assert Path("model", name).read_bytes() == Path(part).read_bytes()


def test_kaldis_sre16_layout(cli):
    network = kaldi_archive(cli, "../xvectors_sre_combined")
    combined, major = network.parent / "xvectors_sre_combined", network.parent / "xvectors_sre16_major"
    write(major / "mean.vec", "[ 1 2 3 4 5 6 ]\n")
    write_plda(major / "plda_adapt", read_plda(STORED / "plda"), True)
    for source in (network, "archive"):
        cli("import-kaldi", source, "model")
        assert_backend(combined / "mean.vec", combined / "transform.mat", combined / "plda")
    import_kaldi(network, Path("model"), None, None, None, backend=major)
    assert_backend(major / "mean.vec", combined / "transform.mat", major / "plda_adapt")


def test_kaldis_callhome_layout(cli):
    network = kaldi_archive(cli, "xvectors_callhome1", "xvectors_callhome2")
    first, second = network / "xvectors_callhome1", network / "xvectors_callhome2"
    cli("import-kaldi", network, "model")
    assert_backend(first / "mean.vec", first / "transform.mat", first / "plda")
    import_kaldi(network, Path("model"), None, None, None, backend=second)
    assert_backend(second / "mean.vec", second / "transform.mat", second / "plda")
