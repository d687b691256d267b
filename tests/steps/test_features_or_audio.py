"""The rule that chooses between stored features and audio."""

import shutil
from pathlib import Path

import pytest

import pyspk
from pyspk.egs.opening import open_egs
from tests.helpers import ROOT, TINY, data_dir, relative_error, speech_like, table, wav, write

BROKEN_PIPES = {"a-1": "cat /no/such/a.wav |", "b-1": "cat /no/such/b.wav |"}


@pytest.fixture
def data():
    files = {key: wav(f"{key}.wav", speech_like(2, seed=n)) for n, key in enumerate(BROKEN_PIPES)}
    return data_dir("d", wav_scp=files, utt2spk="a-1 a\nb-1 b\n")


def add_foreign_features(cli, data, option=""):
    """As another tool would leave them: without pyspk's note of their settings."""
    cli("make-mfcc", "--mfcc-config", write("m.conf", (ROOT / "conf/mfcc.conf").read_text() + option), data)
    for note in data.glob("data/*.json"):
        note.unlink()


def error_against_audio(model):
    return relative_error(table("out/xvector.ark")["a-1"], pyspk.load(model).embed("a-1.wav"))


def test_audio_beats_features_of_unknown_settings(cli, model, data):
    add_foreign_features(cli, data, "--high-freq=4000")
    cli("extract", model, data, "out")
    assert "Using the audio of d: the settings of its feats.scp are unknown" in cli.log
    assert error_against_audio(model) < 1e-4
    cli("extract", "--trust-feats", model, data, "out")
    assert "you vouch" in cli.log and error_against_audio(model) > 0.05


@pytest.mark.parametrize("known", [True, False])
def test_features_serve_when_the_pipes_no_longer_work(cli, model, data, known):
    cli("make-mfcc", data) if known else add_foreign_features(cli, data)
    data_dir(data, wav_scp=BROKEN_PIPES)
    cli("extract", model, data, "out")
    assert error_against_audio(model) < 0.1
    config = ["--config", ROOT / "conf/cpu.yaml"]
    cli("make-features", *config, "--nj", 1, data, "mfcc")
    cli("augment-features", *config, data, "augmented", "mfcc")
    cli("get-egs", *config, "augmented", "egs")
    assert open_egs(Path("egs")).dim == 30


def test_the_configured_kind_beats_a_feats_scp(cli, data):
    cli("make-mfcc", data)
    fbank = ["--set", "features.kind=fbank", "--set", "features.conf=fbank.conf"]
    cli("get-egs", *fbank, data, "egs")
    assert open_egs(Path("egs")).dim == 64
    (data / "wav.scp").unlink()
    cli.refuses("get-egs", *fbank, data, "egs", saying="no readable audio")


def test_without_a_config_the_features_just_made_are_the_wanted_ones(cli, data):
    cli("make-fbank", "--vad-config", ROOT / "conf/vad.conf", data)
    cli("get-egs", data, "egs")
    assert open_egs(Path("egs")).dim == 64


def test_a_copied_archive_keeps_its_known_settings(cli, model, data):
    cli("make-mfcc", data)
    for archive in data.glob("data/*.ark"):
        shutil.move(shutil.copyfile(archive, "copy"), archive)
    cli("extract", model, data, "out")
    assert "they have the wanted settings" in cli.log


def test_an_initial_model_with_other_features_is_refused_before_training(cli, model, data):
    other = ["--config", TINY, "--set", "features.cmn_window=0"]
    cli("get-egs", *other, data, "egs")
    cli.refuses("train-xvector", *other, "--init", model, "egs", "tuned", saying="other feature or CMN settings")
    assert not Path("tuned").exists()
    cli("get-egs", *other, "--set", f"train.init={model}", data, "egs")
    assert open_egs(Path("egs")).frontend.cmn_window == 300
