from pathlib import Path

import numpy as np
import pytest

from pyspk.features.options import MfccOptions, read_feature_conf
from pyspk.features.spectral import FeatureExtractor
from pyspk.kaldi.tables import write_arrays
from tests.helpers import assert_same_tables, data_dir, speech_like, table, wav, write


@pytest.mark.parametrize("snip", [True, False])
@pytest.mark.parametrize("block", [1, 333, 50000])
def test_how_audio_is_cut_into_blocks_does_not_matter(snip, block):
    extract, wave = FeatureExtractor(MfccOptions(snip_edges=snip)), speech_like(4 if block > 1 else 0.2).astype("f")
    assert np.array_equal(extract(np.split(wave, range(block, len(wave), block)))[0], extract([wave])[0])


def test_dither_depends_on_neither_name_nor_jobs(cli):
    audio = wav("a.wav")
    data_dir("one", wav_scp={"x": audio})
    data_dir("two", wav_scp={"a": wav("b.wav", speech_like(seed=3)), "b": audio, "z": audio})
    cli("make-mfcc", "one")
    cli("make-mfcc", "--nj", 2, "two")
    assert all(np.array_equal(table("one/feats.scp")["x"], table("two/feats.scp")[key]) for key in "bz")


def test_directories_of_one_name_can_share_an_archive_folder(cli):
    for seed, name in enumerate(("a/train", "b/train")):
        cli("make-mfcc", data_dir(name, wav_scp={"u": wav(f"{seed}.wav", speech_like(seed=seed))}), "log", "mfcc")
        before = table("a/train/feats.scp") if seed == 0 else before  # noqa: F821
    assert_same_tables(table("a/train/feats.scp"), before, 0)


def test_conf_as_editors_save_it():
    messy = write("m.conf", "\ufeff# comment\r\n\r\n\t--num-ceps = 20 # why\r\n--snip_edges=False")
    assert read_feature_conf("mfcc", messy) == MfccOptions(num_ceps=20, snip_edges=False)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--num-cep=3", ["m.conf:1", "'--num-ceps'"]),
        ("num-ceps 3", ["m.conf:1", "--name=value"]),
        ("--dither=0,5", ["m.conf:1", "a number"]),
        ("--num-ceps=40", ["m.conf", "--num-mel-bins=23"]),
        ("--high-freq=9000", ["m.conf", "half of"]),
    ],
)
def test_bad_conf(cli, line, words):
    cli.refuses(
        "make-mfcc", "--mfcc-config", write("m.conf", line), data_dir("d", wav_scp={"a": wav("a.wav")}), saying=words
    )


def test_vad_on_normalised_features_is_refused(cli):
    Path("d").mkdir()
    write_arrays("ark,scp:f.ark,d/feats.scp", [("a", np.random.default_rng(0).normal(size=(99, 5)))])
    cli.refuses("compute-vad", "d", saying="--prepared-feats true")


def test_vad_of_fbanks_goes_by_energy(cli):
    for name in ("m", "f"):
        data_dir(name, wav_scp={"a": wav("a.wav", speech_like(3))})
    cli("make-fbank", "f")
    cli.refuses("compute-vad", "f", saying="--vad-config")
    write("vad.conf", "--vad-energy-threshold=5.5")
    cli("make-fbank", "--vad-config", "vad.conf", "f")
    cli("make-mfcc", "--vad-config", "vad.conf", "m")
    assert_same_tables(table("f/vad.scp"), table("m/vad.scp"), 0)
    assert Path("f/.backup/feats.scp").is_file()
