"""Pretrained front ends. Small random models run everywhere; the slow tests download real weights."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pyspk
from pyspk.convert.onnx_export import export_onnx
from pyspk.convert.transformers_import import pretrained_network
from pyspk.data.demo import example_speech
from pyspk.data.opening import open_data
from pyspk.features.frontend import Frontend
from pyspk.features.options import VOXCELEB_VAD, FbankOptions, SampleOptions, WhisperFbankOptions
from pyspk.model.card import ModelCard
from pyspk.model.weights import load_network, read_tensors, save_model
from pyspk.nn.config import NetworkConfig
from pyspk.nn.frontend import BatchFeatures
from pyspk.nn.pretrained import FAMILIES, cut_windows
from pyspk.util.errors import UserError
from tests.helpers import ROOT, SMALL_NETWORKS, relative_error, wav, write

transformers = pytest.importorskip("transformers")
WAVE = np.concatenate(list(example_speech(2)))
OF_SAMPLES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
OF_SAMPLES |= {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}


def publish(family, folder="published"):
    """With a head or a decoder, as the hub has them. Returns the part that pyspk uses."""
    torch.manual_seed(0)
    if family == "whisper":
        sizes = {"d_model": 12, "encoder_layers": 3, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
        model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes, init_std=0.2))
    elif family == "wav2vec2":
        model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**OF_SAMPLES))
    else:
        large = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}
        model = transformers.WavLMModel(transformers.WavLMConfig(**OF_SAMPLES, **large))
    model.eval().save_pretrained(folder)
    return model.model.encoder if family == "whisper" else model.base_model


def frontend_of(family):
    return Frontend(WhisperFbankOptions() if "whisper" in family else SampleOptions(), VOXCELEB_VAD, 0)


def build(family, encoder="xvector", frontend=None, tdnn=None, **pretrained):
    frontend, pretrained = frontend or frontend_of(family), {"model": "published", "window": 100} | pretrained
    changes = {"pretrained": pretrained, "normalise_input": True} | ({"layers": tdnn} if tdnn else {})
    config = NetworkConfig(**SMALL_NETWORKS[encoder] | changes)
    return pretrained_network(config, frontend, frontend.features.dim).eval()


def save(network, family):
    card = ModelCard(network.config, network.feature_dim, frontend_of(family), 25, 10_000)
    save_model(Path("model"), card, network.state_dict())
    return card


@pytest.mark.parametrize("bins", [80, 128])
def test_whisper_gets_the_features_of_its_publisher(bins):
    options, wave = WhisperFbankOptions(num_mel_bins=bins), WAVE[:16_000]
    features = torch.from_numpy(options.extractor()([wave])[0][None, 2:-2])
    # pyspk centres frames half a shift later, and brings each window to one level.
    gain = (10**-1.4 / features.exp().mean().item()) ** 0.5
    extractor = transformers.WhisperFeatureExtractor(feature_size=bins)
    expected = extractor(gain * wave[80:], sampling_rate=16_000).input_features[..., 2:98]
    assert np.allclose(FAMILIES["whisper"].model_input(features), expected, atol=2e-3)


def check_hidden_states(family, published, source):
    """Layers 0 to 2 are those of the whole published model."""
    window = 3000 if "whisper" in family else 100
    front = build(family, model=source, layers=2, window=window).pretrained
    features = cut_windows(torch.from_numpy(frontend_of(family).from_audio([WAVE]))[None], window)[:1]
    with torch.no_grad():
        given = FAMILIES[published.config.model_type].model_input(features)
        expected = published(given, output_hidden_states=True).hidden_states[:3]
        found = front.hidden_states(features)
    assert len(found) == 3 and max(map(relative_error, np.array(found), np.array(expected))) < 1e-4


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "wavlm"])
def test_the_layers_are_the_published_ones(family):
    check_hidden_states(family, publish(family), "published")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_real_weights_from_the_hub_load_and_export(name):
    published = transformers.AutoModel.from_pretrained(name)
    check_hidden_states(name, published.encoder if "whisper" in name else published, f"hf://{name}")
    save(build(name, model=f"hf://{name}", layers=2), name)
    assert export_onnx(Path("model"), Path("model.onnx")) < 1e-4


@pytest.mark.parametrize(
    ("frames", "expected"), [(3, [[0, 1, 2, 0]]), (4, [[0, 1, 2, 3]]), (9, [[0, 1, 2, 3], [2, 3, 4, 5], [5, 6, 7, 8]])]
)
def test_windows_are_full_and_cover_every_frame(frames, expected):
    assert cut_windows(torch.arange(frames).view(1, -1, 1), 4)[..., 0].tolist() == expected


@pytest.mark.parametrize(("family", "gain"), [("whisper", lambda x: x + 3), ("wavlm", lambda x: 5 * x)])
def test_neither_length_nor_level_nor_batch_changes_an_embedding(family, gain):
    publish(family)
    network = build(family)
    one, other = torch.from_numpy(frontend_of(family).from_audio([WAVE])[:200]).view(2, 1, 100, -1)
    with torch.no_grad():
        expected = torch.cat([network.pool(one), network.pool(other)])
        assert not torch.allclose(*expected, atol=1e-3)
        assert torch.allclose(network.pool(gain(torch.cat([one, other]).repeat(1, 3, 1))), expected, atol=1e-4)


@pytest.mark.parametrize(("family", "encoder"), [("whisper", "xvector"), ("wavlm", "ecapa")])
def test_a_model_needs_its_source_no_more_and_exports(cli, family, encoder):
    publish(family)
    network = build(family, encoder)
    card = save(network, family)
    shutil.rmtree("published")
    with torch.no_grad():
        [expected] = network.embed(torch.from_numpy(card.frontend.from_audio([WAVE]))[None]).numpy()
    assert relative_error(pyspk.load("model").embed(wav("a.wav", WAVE / 32768, subtype="FLOAT")), expected) < 1e-3
    assert export_onnx(Path("model"), Path("audio.onnx"), from_audio=True) < 1e-3
    cli.refuses("export", "--format", "kaldi", "model", "kaldi", saying="--format onnx")


@pytest.mark.parametrize("options", [WhisperFbankOptions(snip_edges=True), SampleOptions()])
def test_training_computes_the_same_input(options):
    [found] = BatchFeatures(options, 0)(torch.from_numpy(WAVE)[None])
    assert np.allclose(found, options.extractor()([WAVE[:777], WAVE[777:]])[0], atol=0.02)


def test_a_stored_architecture_cannot_name_code_or_a_huge_model():
    publish("whisper")
    save(build("whisper"), "whisper")
    stored = json.loads(Path("model/model.json").read_text())

    def loaded(**changes):
        stored["network"]["pretrained"]["architecture"] |= changes
        Path("model/model.json").write_text(json.dumps(stored))
        return load_network(Path("model"), ModelCard.read(Path("model")))

    assert loaded(attn_implementation="eager").pretrained.model.config._attn_implementation == "sdpa"
    with pytest.raises(UserError, match="which is the limit"):
        loaded(encoder_ffn_dim=10**9)
    with pytest.raises(UserError, match="is not valid"):
        loaded(d_model="wide")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "openai/whisper-tiny"}, "hf://OWNER/NAME"),
        ({"layers": 4}, "has 3 layers"),
        ({"window": 20, "tdnn": [[8, 15, 1]]}, "Raise pretrained.window"),
        ({"frontend": Frontend(FbankOptions(num_mel_bins=80), None, 0)}, "kind: fbank-whisper"),
        ({"frontend": Frontend(WhisperFbankOptions(), None, 300)}, "cmn_window: 0"),
        ({"frontend": Frontend(WhisperFbankOptions(num_mel_bins=128), None, 0)}, "--num-mel-bins=80"),
    ],
)
def test_wrong_settings_are_refused(changes, message):
    publish("whisper")
    with pytest.raises(UserError, match=message):
        build("whisper", **changes)


def test_wrong_or_damaged_sources_are_refused(monkeypatch):
    publish("whisper")
    publish("wavlm", "other")
    shutil.copy("other/model.safetensors", "published")
    with pytest.raises(UserError, match="lacks weights"):
        build("whisper")
    Path("published/model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UserError, match="cannot read the weights"):
        build("whisper")
    Path("other/config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="not 'bert'"):
        build("wavlm", model="other")
    monkeypatch.setitem(sys.modules, "transformers.models.whisper.modeling_whisper", None)
    with pytest.raises(UserError, match=r"\[pretrained\]"):
        build("whisper")


@pytest.mark.parametrize("family", ["whisper", "wavlm"])
def test_training_leaves_the_model_frozen_until_it_has_a_rate(cli, corpus, family):
    publish(family)
    data = open_data(corpus / "train")
    data.subset([key for own in list(data.spk2utt().values())[:3] for key in own[:2]]).write(Path("data"))
    network = SMALL_NETWORKS["xvector"] | {"pretrained": {"model": "../published", "window": 100}}
    config = {
        "features": {"kind": frontend_of(family).features.kind, "cmn_window": 0},
        "train": {"network": network, "batch": {"size": 4, "chunk_frames": [100, 100]}, "steps": 2, "validations": 1},
        "finetune": {"part_rates": {"pretrained.model": 1e-5}},
    }
    given = ["--config", write("conf/own.yaml", json.dumps(config))]
    cli("make-features", *given, "--nj", 1, "data", "features")
    assert Path("data/feats.scp").exists() == (family == "whisper")
    cli("get-egs", *given, "data", "egs")
    cli("train-xvector", *given, "egs", "model")
    frozen, tuned = (read_tensors(Path(name, "weights.safetensors")) for name in ("model_pretrain", "model"))
    published = build(family).pretrained.model.state_dict(prefix="pretrained.model.")
    assert all(torch.equal(frozen[name], published[name]) for name in published)
    assert 1e-6 < max((tuned[name] - published[name]).abs().max() for name in published) < 3e-5
    assert frozen["pretrained.layer_weights"].abs().max() > 1e-4

    Path("published/config.json").write_text("{}")
    cli.refuses("train-xvector", *given, "egs", "model", saying="a pretrained front end is one of")


def test_layers_are_summed_by_their_weights_or_set_side_by_side():
    publish("whisper")
    summed, joined = (build("whisper", combine=how).pretrained for how in ("sum", "concatenate"))
    features = torch.from_numpy(frontend_of("whisper").from_audio([WAVE])[None, :100])
    with torch.no_grad():
        summed.layer_weights.copy_(torch.tensor([1.0, 0, 3, 0]).log())
        layers = torch.nn.functional.layer_norm(joined(features).view(1, 50, 4, 12), [12])
        assert torch.allclose(summed(features), 0.25 * layers[:, :, 0] + 0.75 * layers[:, :, 2], atol=1e-5)


def test_the_stored_sample_of_format_3_opens():
    sample = ROOT / "tests/formats/v3/pretrained_model"
    expected = json.loads((sample / "expected.json").read_text())
    with torch.no_grad():
        found = load_network(sample, ModelCard.read(sample)).embed(torch.arange(12_000.0).sin().view(1, 150, 80))
    assert relative_error(found[0].numpy(), np.array(expected)) < 1e-4


def test_the_whisper_config_projects_the_means_of_three_hidden_states(cli, corpus):
    publish("whisper")
    changes = ["train.network.pretrained.model=published", "augment.speeds=[]", "features.vad=energy"]
    changes += ["train.projection={dim: 8, chunks: 200}"]
    given = ["--config", "whisper.yaml", *(word for change in changes for word in ("--set", change))]
    cli("get-egs", *given, corpus / "test", "egs")
    cli("train-xvector", *given, "egs", "model")
    weights = read_tensors(Path("model/weights.safetensors"))
    assert weights["dense.0.affine.weight"].shape == (8, 3 * 12)
