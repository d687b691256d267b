"""Models whose network is an imported ONNX graph."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

import pyspk
from pyspk.convert.frontend_choice import published_frontend
from pyspk.convert.sources import import_model, resolve_model
from pyspk.data.demo import example_speech
from pyspk.features.frontend import WHOLE_UTTERANCE
from pyspk.features.options import FbankOptions, UnitFbankOptions
from pyspk.inference.extractor import Extractor
from pyspk.model.card import ModelCard, model_identity
from pyspk.util.errors import UserError
from pyspk.util.onnx_sessions import open_session
from tests.convert.published import clips, graph_embedding, onnx_embedder, wespeaker_config
from tests.helpers import ROOT, TINY, relative_error, speech_like, table, wav, write

STORED = ROOT / "tests/formats/v3/graph_model"
SHERPA = ("x", "embedding")
HAMMING = {"num_mel_bins": 80, "window_type": "hamming", "dither": 0.0}


def frontend(source):
    found = ModelCard.read(resolve_model(str(source))).frontend
    return found.features, found.cmn_window


def parsed(path, signature, body):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 14]> g {signature} {{ {body} }}')
    return write(path, model.SerializeToString())


def test_it_extracts_the_graphs_embeddings_without_torch(cli):
    onnx_embedder("embedder.onnx")
    write("data/wav.scp", "".join(f"{key} {wav(f'{key}.wav', clip)}\n" for key, clip in clips().items()))
    run = "import sys; from pyspk.cli.main import run; print(run(sys.argv[1:]), 'torch' in sys.modules)"
    command = [sys.executable, "-c", run, "extract", "--no-vad", "--device", "cpu", "embedder.onnx", "data", "out"]
    assert subprocess.check_output(command, text=True).split()[-2:] == ["0", "False"]
    found = table("scp:out/xvector.scp")
    for key in ("short", "long"):
        features = published_frontend("wespeaker", 80).from_audio([clips()[key].astype("f")])
        assert relative_error(found[key], graph_embedding(features)) < 1e-4


def test_it_calibrates_verifies_and_diarizes(cli, corpus):
    cheap = ["--vad-config", ROOT / "conf/vad.conf", "--cmn-window", "0"]
    cli("import-model", onnx_embedder("embedder.onnx", size=64), "model", *cheap)
    cli("calibrate", "model", corpus / "test")
    speech = wav("speech.wav", np.concatenate(example_speech(3)) / 32768)
    assert np.isfinite(json.loads(cli("verify", "--json", "model", speech, speech))["llr"])
    cli("diarize", "model", speech, "out.rttm")
    assert Path("out.rttm").read_text().startswith("SPEAKER speech")
    shutil.copy(onnx_embedder("other.onnx", size=64, comment="another"), "model/network.onnx")
    cli.refuses("verify", "model", speech, speech, saying="network.onnx is not the file")


def test_it_refuses_what_needs_torch_weights(cli):
    named = ["--mfcc-config", ROOT / "conf/mfcc.conf", "--cmn-window", "300"]
    cli("import-model", *named, onnx_embedder("embedder.onnx", shape="B, T, 30"), "model")
    for target in ("kaldi", "onnx"):
        cli.refuses("export", "--format", target, "model", "out", saying="imported from ONNX")
    egs = ROOT / "tests/formats/v1/egs"
    cli.refuses("train-xvector", "--config", TINY, "--init", "model", egs, "tuned", saying="cannot be trained")
    with pytest.raises(UserError, match="only in fp32"):
        Extractor(Path("model"), "cpu", "int8")


def test_the_front_end_is_read_from_metadata_or_the_config(caplog):
    sherpa = {"framework": "3d-speaker", "sample_rate": "8000", "feature_normalize_type": "global-mean"}
    expected = UnitFbankOptions(sample_frequency=8000.0), WHOLE_UTTERANCE
    assert frontend(onnx_embedder("a.onnx", SHERPA, normalize_samples="1", **sherpa)) == expected
    sherpa = {"framework": "wespeaker", "sample_rate": "16000", "normalize_samples": "0"}
    assert frontend(onnx_embedder("b.onnx", SHERPA, **sherpa)) == (FbankOptions(**HAMMING), WHOLE_UTTERANCE)
    config = wespeaker_config("wespeaker-resnet34") | {"dataset_args": {"resample_rate": 8000, "cmvn": False}}
    write("exp/config.yaml", yaml.safe_dump(config))
    onnx_embedder("exp/models/final.onnx")
    assert frontend("exp") == (FbankOptions(sample_frequency=8000.0, **HAMMING), 0)
    assert "Assuming" not in caplog.text


def test_a_layout_alone_is_said_to_be_an_assumption(cli):
    onnx_embedder("a.onnx", ("feature", "embedding"))
    cli("import-model", "a.onnx", "model")
    assert "Assuming 3D-Speaker's" in cli.log and frontend("model")[0] == UnitFbankOptions()
    cli("import-model", "--frontend", "wespeaker", "a.onnx", "model")
    assert "Assuming" not in cli.log and frontend("model")[0] == FbankOptions(**HAMMING)


def test_an_unknown_front_end_is_never_guessed(cli):
    write("repacked/config.yaml", "model: ERes2Net34_aug\nmodel_args: {}")
    for graph in [
        onnx_embedder("bare.onnx", SHERPA),
        onnx_embedder("scaled.onnx", SHERPA, framework="wespeaker", normalize_samples="1"),
        onnx_embedder("repacked/a.onnx", size=192),
        onnx_embedder("telephone.onnx", shape="B, T, 40"),
    ]:
        cli.refuses("import-model", graph, "model", saying="front end is unknown")
    named = ["--fbank-config", write("fbank.conf", "--num-mel-bins=40\n--sample-frequency=8000")]
    cli.refuses("import-model", *named, graph, "model", saying="with --cmn-window")
    cli.refuses("import-model", *named, "--cmn-window", "0", "bare.onnx", "model", saying="80 mel bins, not 40")
    cli.refuses("import-model", *named, "--cmn-window", "all", graph, "model", saying="or 'utterance'")
    assert not Path("model").exists()
    cli("import-model", *named, "--cmn-window", "utterance", graph, "model")
    assert frontend("model") == (FbankOptions(sample_frequency=8000.0, num_mel_bins=40), WHOLE_UTTERANCE)


def test_pyspks_own_export_comes_back(cli):
    shutil.copytree(ROOT / "tests/formats/v1/model", "model")
    cli("export", "--format", "onnx", "model", "model.onnx")
    assert (
        relative_error(pyspk.load("model.onnx").embed(speech_like()), pyspk.load("model").embed(speech_like())) < 1e-4
    )


@pytest.mark.parametrize("batch", ["B", "1"])
def test_short_input_and_a_fixed_batch(batch):
    model = resolve_model(str(onnx_embedder("a.onnx", shape=f"{batch}, T, 80")))
    card, features = ModelCard.read(model), np.random.default_rng(0).standard_normal((3, 20, 80), np.float32)
    assert (card.min_chunk, card.network.batched) == (5, batch == "B")
    *found, (_, short) = Extractor(model, "cpu")([*zip("abc", features, strict=True), ("short", features[0, :1])])
    assert relative_error(found[2][1], graph_embedding(features[2])) < 1e-5 and np.isfinite(short).all()


def test_an_average_without_padding_does_not_count_padding():
    """Some versions of ONNX Runtime would take a last, partial window for padded."""
    body = """swapped = Transpose <perm = [0, 2, 1]> (feats)
        a = AveragePool <kernel_shape = [100], strides = [100], ceil_mode = 1, count_include_pad = 1> (swapped)
        b = AveragePool <kernel_shape = [3], pads = [1, 1], count_include_pad = 1> (a)
        embs = ReduceMean <axes = [2], keepdims = 0> (b)"""
    model = resolve_model(str(parsed("a.onnx", "(float[B, T, 80] feats) => (float[B, 80] embs)", body)))
    nodes = onnx.load(model / "network.onnx").graph.node
    assert [item.i for node in nodes for item in node.attribute if item.name == "count_include_pad"] == [0, 1]


@pytest.mark.parametrize("in_attribute", [False, True])
def test_a_graph_cannot_read_other_files(in_attribute):
    import_model(str(onnx_embedder("plain.onnx")), Path("model"))
    graph = onnx.load("plain.onnx")
    if in_attribute:
        graph.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], ["kernel"], value=graph.graph.initializer.pop())
        )
    onnx.save(graph, "split.onnx", save_as_external_data=True, location="private.bin", convert_attribute=True)
    with pytest.raises(UserError, match="weights in other files"):
        import_model("split.onnx", Path("second"))
    shutil.copy("split.onnx", "model/network.onnx")
    with pytest.raises(UserError, match="weights in other files"):
        Extractor(Path("model"), "cpu")
    with pytest.raises(Exception, match="private.bin"):  # A model's cached graphs come this way.
        open_session(Path("split.onnx").read_bytes())


@pytest.mark.parametrize(
    ("signature", "body", "words"),
    [
        ("(float[B, N] audio) => (float[B, N] embs)", "embs = Relu (audio)", r"takes audio .*\(batch, frames, bins\)"),
        ("(float[B, T, 80] x, int64[B] length) => (float[B, T, 80] y)", "y = Relu (x)", "takes x .*length"),
        ("(float[B, 200, 80] feats) => (float[B, 200, 80] embs)", "embs = Relu (feats)", "fixed at 200"),
        ("(float[B, T, 80] feats) => (float[B, T, 80] embs)", "embs = Relu (feats)", r"not float32 \(batch, size\)"),
        ("(float[B, T, 80] feats) => (float[B, N] embs)", "embs = Flatten (feats)", "grows with its input"),
        ("(float[B, T, 80] feats) => (float[B, N] embs)", "a = Log (feats) embs = Flatten (a)", "NaN"),
        ("(float[B, T, 80] feats) => (float[B, N] embs)", "embs = Unheard (feats)", "cannot load"),
    ],
)
def test_graphs_that_are_not_embedders(signature, body, words):
    with pytest.raises(UserError, match=f"a.onnx: .*{words}"):
        import_model(str(parsed("a.onnx", signature, body)), Path("model"))


@pytest.mark.parametrize("length", [0, 5000])
def test_a_cut_download(length):
    write("cut.onnx", onnx_embedder("a.onnx").read_bytes()[:length])
    with pytest.raises(UserError, match="not a complete ONNX file"):
        resolve_model("cut.onnx")


def test_a_stored_graph_model_opens():
    expected = json.loads((STORED.parent / "graph_model.json").read_text())
    assert model_identity(STORED) == expected["identity"]
    assert relative_error(pyspk.load(STORED).embed(speech_like()), expected["embedding"]) < 1e-4
