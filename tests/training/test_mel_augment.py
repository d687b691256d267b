"""What makes the default model deaf to level and channel: its first layer, its conditions and its projection."""

from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import torch

from pyspk.data.opening import open_data
from pyspk.features import effects
from pyspk.features.options import FbankOptions
from pyspk.features.spectral import extractor_for
from pyspk.model.card import ModelCard
from pyspk.nn.mel_augment import MelConditions
from tests.helpers import SMALL_DEFAULT, assert_same_tables, table

OPTIONS = FbankOptions(num_mel_bins=40, dither=0)


def energies(wave):
    return torch.from_numpy(extractor_for(OPTIONS)([wave.astype(np.float32)])[0]).exp()[None]


@pytest.fixture(scope="module")
def conditions():
    torch.manual_seed(0)
    return MelConditions(OPTIONS)


@pytest.fixture(scope="module")
def white():
    return 1000 * np.random.default_rng(0).standard_normal(16000)


def test_power_is_that_of_the_waveform_whatever_its_colour(conditions, white):
    for band in ([200, 500], [1000, 2000], [5000, 7000]):
        coloured = scipy.signal.sosfilt(scipy.signal.butter(4, band, "bandpass", fs=16000, output="sos"), white)
        ratio = conditions._power(energies(coloured)) / conditions._power(energies(white))
        assert float(ratio) == pytest.approx(effects.power(coloured) / effects.power(white), rel=0.15)


def test_noise_comes_at_its_ratio_in_its_share_of_chunks(conditions, white):
    speech = energies(white).expand(400, -1, -1)
    added = (conditions._power(conditions.with_noise(speech, 0.3, (10, 10))) / conditions._power(speech) - 1).ravel()
    assert float((added > 0.01).float().mean()) == pytest.approx(0.3, abs=0.08)
    assert added[added > 0.01].numpy() == pytest.approx(0.1, rel=0.01)


def test_most_band_limits_are_a_telephones(conditions, white):
    speech = energies(white).expand(400, -1, -1)
    gains = (conditions.band_limited(speech, 1) / speech)[:, 0]
    assert float((gains[:, conditions.hertz > 4600].amax(dim=1) < 1e-6).float().mean()) == pytest.approx(0.62, abs=0.1)
    assert gains[:, (conditions.hertz > 900) & (conditions.hertz < 1500)].min() > 0.7


def test_the_embedding_is_a_projection_with_more_dimensions_than_speakers(small_default_run, cli):
    cli("extract", small_default_run / "model", small_default_run / "data", "ark:x.ark")
    embeddings = np.array(list(table("x.ark").values()))
    assert embeddings.shape == (36, 48) and np.linalg.matrix_rank(embeddings) == 36
    assert np.linalg.norm(embeddings.mean(axis=0)) < 0.7 * np.linalg.norm(embeddings, axis=1).mean()


def test_kaldi_runs_it_by_the_exported_script_and_not_by_its_own(small_default_run, kaldi, cli):
    cli("export", "--format", "kaldi", small_default_run / "model", "my nnet")
    assert not Path("my nnet/min_chunk_size").exists()  # Kaldi's script, which would add CMN, stops for lack of it.
    cli("extract", small_default_run / "model", small_default_run / "data", "ark:ours.ark")
    kaldi(f"'my nnet/extract_xvectors.sh' {small_default_run}/data out")
    assert_same_tables(table("ours.ark"), table("out/xvector.scp"), 1e-3)

    cli("import-kaldi", "my nnet", "again")
    assert ModelCard.read(Path("again")).frontend == ModelCard.read(small_default_run / "model").frontend
    cli("extract", "again", small_default_run / "data", "ark:again.ark")
    assert_same_tables(table("ours.ark"), table("again.ark"), 1e-4)


def test_mfccs_without_audio_train_with_energy_vad_and_without_what_needs_fbanks(cli, experiment):
    open_data(experiment / "data/train").only("feats.scp", "utt2spk").write(Path("data"))
    cli("get-egs", *SMALL_DEFAULT, "data", "egs")
    cli("train-xvector", *SMALL_DEFAULT, "egs", "model")
    card = ModelCard.read(Path("model"))
    assert card.network.level_range is None and not card.frontend.vad.needs_audio
    assert "goes without level_range" in cli.log and "without simulated noise" in cli.log
