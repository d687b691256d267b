"""How a base, a file and --set combine, and which keys are refused."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml

from pyspk.config.loading import parse_override, read_config_values
from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.features.options import FEATURE_KINDS, SPEECH_DETECTORS, VOXCELEB_VAD, FbankOptions
from pyspk.features.spectral import extractor_for
from pyspk.model.card import ModelCard
from pyspk.model.weights import load_network, save_model
from pyspk.nn.config import NetworkConfig
from pyspk.nn.frontend import BatchFeatures
from pyspk.nn.network import Network
from pyspk.training.config import TrainConfig
from pyspk.training.recipe_config import Config
from pyspk.util.errors import UserError
from tests.helpers import ROOT, speech_like, write

CPU, DEMO, DEEP = (ROOT / "conf" / name for name in ("cpu.yaml", "demo.yaml", "deep_speaker.yaml"))
STORED = ROOT / "tests/formats/v1"


def load(path, *assignments):
    config = Config.parse(read_config_values(path, list(map(parse_override, assignments))), "config")
    config.write(written := write("written.yaml", ""))
    assert Config.parse(read_config_values(written), "copy") == config
    return config


def test_the_order_of_set_does_not_matter():
    changes = ["train.network.channels=64", "train.network.encoder=ecapa", "train.network.pooling=mean"]
    for order in itertools.permutations(changes):
        network = load(CPU, *order).train.network
        assert (network.encoder, network.channels, network.pooling) == ("ecapa", 64, "mean")


@pytest.mark.parametrize("by_base", [False, True])
def test_another_encoder_drops_only_the_old_ones_keys(by_base):
    file = write("c.yaml", f"base: {CPU}\ntrain: {{network: {{encoder: resnet34}}}}")
    train = (load(file) if by_base else load(CPU, "train.network.encoder=resnet34")).train
    assert (train.network.dense, train.network.output, train.network.normalise_input) == ((256,), "normalised", True)
    assert (train.network.layers, train.network.channels, train.frame_step) == ((), 32, 1)


def test_a_key_of_two_encoders_lapses_too():
    ecapa = ROOT / "egs/voxceleb/conf/ecapa.yaml"
    assert load(ecapa, "train.network.encoder=resnet34").train.network.channels == 32
    assert load(CPU, "train.network.encoder=xvector-kaldi").train.network.layers[0] == (512, 5, 1)
    assert load(CPU, "train.network.encoder=xvector-small").train.network.layers[0] == (256, 3, 1)  # No change.


def test_another_loss_keeps_what_it_reads():
    assert load(DEEP, "train.loss.name=aam-softmax").train.loss.margin == 0
    assert load(DEEP, "train.loss.name=softmax").train.loss.as_json() == {"name": "softmax"}
    assert load(DEEP, "finetune.loss.name=triplet").finetune_phase().loss.as_json() == {
        "name": "triplet",
        "margin": 0.2,
    }
    assert load(DEEP, "finetune=null").finetune_phase() is None


def test_another_kind_of_features_drops_its_conf():
    features = load(DEMO, "features.kind=fbank").features
    assert isinstance(features.options(), FbankOptions) and features.required
    assert load(DEMO, "features.conf=mfcc.conf").features.required and not load(DEMO).features.required
    assert load(DEMO, "features.vad=false").features.vad_options() is None
    own_vad = write("c.yaml", f"features: {{vad_conf: {write('mine.conf', '--vad-frames-context=7')}}}")
    assert load(own_vad, "features.vad=energy").features.vad_options().vad_frames_context == 7
    assert load(DEMO).features.vad_options() == VOXCELEB_VAD


UNREAD = [
    "train.network.channels=64",
    "train.network.squeeze_excitation=true",
    "train.network.options={a: 1}",
    "train.network.pooling_options={a: 1}",
    "train.network.relation_width=8",
    "train.network={encoder: ecapa, layers: [[8, 1, 1]]}",
    "train={init: m, network: {dense: [8]}}",
    "train={network: {encoder: ecapa}, frame_step: 2}",
    "train={network: {encoder: ecapa}, dropout: 0.1}",
    "train.loss.distance=cosine",
    "train.loss.history=10",
    "train.loss={name: softmax, margin: 0.2}",
    "train.momentum=0.9",
    "train.decay=0.5",
    "train.batch.speakers=[4, 4]",
    "train={loss: {name: ge2e}, batch: {size: 8}}",
    "finetune.momentum=0.5",
    "protonet.batch.size=8",
    "protonet.join=compare",
    "relation.loss.distance=cosine",
    "egs.repeats=3",
    "egs.seed=3",
    "egs.max_seconds=3",
    "egs={source: waveform, dtype: float16}",
    "egs={source: waveform, crop: start}",
    "egs={source: audio, max_seconds: 3, crop: random}",
    "features={vad: false, vad_conf: vad.conf}",
]


@pytest.mark.parametrize("assignment", UNREAD)
def test_a_key_without_effect_is_refused(assignment):
    with pytest.raises(UserError, match="would have no effect"):
        load(DEMO, assignment)
    with pytest.raises(UserError, match="would have no effect"):
        load(write("c.yaml", yaml.safe_dump({"base": str(DEMO)} | parse_override(assignment))))


def test_null_takes_a_key_back():
    assert load(DEMO, "train.momentum=0.5", "train.momentum=null") == load(DEMO)
    assert load(CPU, "train.network.dense=null").train.network.dense == (128, 128)


def test_a_blank_value_is_not_a_default():
    with pytest.raises(UserError, match="train: 'optimiser' has no value"):
        load(write("c.yaml", f"base: {DEMO}\ntrain:\n  optimiser:\n"))
    with pytest.raises(UserError, match="train: 'epochs' has no value"):
        load(DEMO, "train.epochs=")
    assert load(DEMO, "train.steps=").train.steps is None
    assert load(write("c.yaml", "finetune: &a\n  steps:\ntrain: *a")).finetune == {"steps": None}


def test_an_empty_section_changes_nothing():
    assert load(write("c.yaml", f"base: {CPU}\ntrain:\n  # epochs: 3\negs:\nrelation:\n  batch:\n")) == load(CPU)
    assert load(write("c.yaml", "train:\n  network:\nbackend:\n")) == load(None)


def test_heads_share_keys_by_an_alias_or_a_merge():
    shared = "protonet: &both {join: compare, loss: {distance: cosine}}\nrelation: "
    for relation in ("*both", "{<<: *both, steps: 3}"):
        config = load(write("c.yaml", shared + relation))
        assert (config.protonet.loss.distance, config.relation.join) == ("cosine", "compare")
        assert config.relation.loss.name == "relation"


def test_a_released_record_opens_whatever_it_holds_but_takes_no_new_unread_key():
    train = json.loads((STORED / "interrupted/training.json").read_text())["config"]
    train["network"]["squeeze_excitation"], train["loss"]["margin"], train["decay"] = True, 0.4, 0.5
    assert TrainConfig.parse(train, "training.json") == load(STORED / "config.yaml").train
    record = write("c.yaml", json.dumps({"train": train}))
    assert load(record, "train.loss.name=am-softmax").train.loss.margin == 0.4
    with pytest.raises(UserError, match="'margin' would have no effect"):
        load(record, "train.loss.margin=0.5")


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
CHAIN = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (LAUGHS, "20,000 values"),
        (CHAIN, "20 levels"),
        ("train: " + "[" * 100_000, "20 levels"),
        ("train: &a {batch: *a}", "inside what it stands for"),
        ("#" * 2_000_000, "1,000,000"),
        ("train: {seed: 2020-13-45}", "not valid YAML"),
        ("train: {network: {dense: [1000000000]}}", "train.network.dense.0: .*16384"),
        ("train: {network: {layers: [[8, 100000, 1]]}}", "train.network.layers.0.1: .*1001"),
        ("train: {network: {layers: [[16000, 1, 1], [16000, 999, 1]]}}", "500,000,000 weights"),
        ("train: {network: {encoder: resnet34, channels: 4096}}", "channels: .*256"),
        ("train: {network: {encoder: ecapa, chanels: 8}}", "Did you mean 'channels'"),
        ("train: {network: {pooling: atentive}}", "Did you mean 'attentive'"),
        ("features: {kind: fbanks}", "Did you mean 'fbank'"),
        ("features: {vad: energi}", "Did you mean 'energy'"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(content, words):
    with pytest.raises(UserError, match=words):
        load(write("c.yaml", content))


def test_dense_layers_have_a_limit_in_all():
    with pytest.raises(UserError, match="500,000,000 weights"):
        Network(NetworkConfig(dense=[16000] * 4), 30)


def test_configs_and_cards_are_read_without_torch():
    program = f"""
import sys, pathlib
from pyspk.model.card import ModelCard
from pyspk.training.recipe_config import load_config
load_config(pathlib.Path({str(DEEP)!r})).features.options()
ModelCard.read(pathlib.Path({str(STORED / "model")!r}))
sys.exit("torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_users_own_features_and_detector(monkeypatch):
    kind, detector = "tests.training.plugins:Peaks", "tests.training.plugins:Positive"
    for registry in (FEATURE_KINDS, SPEECH_DETECTORS):
        monkeypatch.setattr(registry, "entries", dict(registry.entries))
    conf = write("peaks.conf", "--parts=4")
    features = load(DEMO, f"features={{kind: '{kind}', conf: {conf}, vad: '{detector}'}}").features
    frontend = Frontend(features.options(), features.vad_options(), 0)
    wave = np.repeat([5.0, -1, 7, -2], 160)
    assert frontend.from_audio(np.split(wave, [100, 500])).tolist() == [[5] * 4, [7] * 4]

    stored = frontend.as_json()
    del FEATURE_KINDS.entries[kind], SPEECH_DETECTORS.entries[detector]  # As in a process without that config.
    for trusted in ("", kind):
        monkeypatch.setenv("PYSPK_TRUST", trusted)
        with pytest.raises(UserError, match="PYSPK_TRUST"):
            Frontend.from_json(stored)
    monkeypatch.setenv("PYSPK_TRUST", f"{kind},{detector}")
    assert Frontend.from_json(stored) == frontend


def test_a_users_own_pooling(tmp_path):
    name = "tests.training.plugins:MaxPooling"
    config = load(DEMO, f"train.network={{pooling: '{name}', pooling_options: {{repeats: 3}}}}").train.network
    card = ModelCard(config, 30, Frontend(None, None, 0), 25, 1000)
    save_model(tmp_path, card, Network(config, 30).state_dict())
    with pytest.raises(UserError, match="PYSPK_TRUST"):
        load_network(tmp_path, ModelCard.read(tmp_path))
    assert load_network(tmp_path, card, [name]).pool(torch.zeros(1, 30, 30)).shape == (1, 3 * 384)


def test_whole_utterance_cmn_takes_the_mean_of_the_speech():
    window = load(DEMO, "features.cmn_window=utterance").features.cmn_window
    assert window == WHOLE_UTTERANCE
    options, wave = FbankOptions(dither=0.0), speech_like(5).astype("f")
    raw, frontend = extractor_for(options)([wave])[0], Frontend(options, None, window)
    voiced = np.arange(len(raw)) < 100
    assert np.allclose(frontend.prepare(raw, voiced), raw[:100] - raw[:100].mean(axis=0), atol=1e-4)
    in_training = BatchFeatures(options, window)(torch.from_numpy(wave)[None])[0]
    assert np.allclose(in_training, frontend.from_audio([wave]), atol=5e-3)
