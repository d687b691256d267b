import json
from pathlib import Path

import numpy as np
import pytest

from pyspk.kaldi.tables import read_array, write_arrays
from pyspk.kaldi.text_tables import write_table
from tests.helpers import score_column, write

PROJECT = "ivector-subtract-global-mean {0}/mean.vec ark:{1} ark:- | transform-vec {0}/transform.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |"  # noqa: E501


@pytest.fixture
def vectors():
    """train.ark, test.ark from a shifted domain, the test speakers' means, and trials of both."""
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(24, 24))
    for name, speakers, shift in (("train", 120, 0), ("test", 40, 1)):
        records = {}
        for speaker in range(speakers):
            centre = rng.normal(size=24) * np.linspace(1.5, 0.1, 24)
            for n in range(rng.integers(1, 9)):
                records[f"{name}{speaker:03d}-{n}"] = ((centre + rng.normal(size=24)) @ mixing + 3 + shift).astype("f")
        write_arrays(f"{name}.ark", records.items())
        write_table(Path(f"{name}.utt2spk"), utt2spk := {key: key[:-2] for key in records})
    by_speaker = {name: [records[key] for key in records if utt2spk[key] == name] for name in utt2spk.values()}
    counts = {name: len(own) for name, own in by_speaker.items()}
    write_arrays("spk.ark", ((name, np.mean(own, axis=0)) for name, own in by_speaker.items()))
    write_table(Path("num_utts.ark"), counts)
    pairs = [(a, b) for a in records for b in records if a < b]
    write("trials", "".join(f"{a} {b} {'target' if a[:-2] == b[:-2] else 'nontarget'}\n" for a, b in pairs))
    write("spk_trials", "".join(f"{a} {b}\n" for a in counts for b in records))


def train_with_kaldi(kaldi, cli, binary="true"):
    write("train.spk2utt", cli("utt2spk-to-spk2utt", "train.utt2spk"))
    kaldi(f"""mkdir -p theirs; ivector-mean ark:train.ark theirs/mean.vec
        ivector-compute-lda --binary={binary} --dim=12 'ark:ivector-subtract-global-mean ark:train.ark ark:- |' \
            ark:train.utt2spk theirs/transform.mat
        ivector-compute-plda --binary={binary} ark:train.spk2utt \
            'ark:{PROJECT.format("theirs", "train.ark")}' theirs/plda""")


def kaldi_scores(kaldi, backend, enroll="test.ark", trials="trials", options=""):
    sides = " ".join(f"'ark:{PROJECT.format(backend, name)}'" for name in (enroll, "test.ark"))
    kaldi(f"cut -d' ' -f1,2 {trials} | ivector-plda-scoring {options} {backend}/plda {sides} - kaldi_scores")
    return score_column("kaldi_scores")


def our_scores(cli, backend, enroll="test.ark", trials="trials", *options):
    cli("score", "--backend", "plda", "--backend-dir", backend, *options, trials, f"ark:{enroll}", "test.ark", "scores")
    return score_column("scores")


def evaluated(cli, scores):
    return json.loads(cli("eval", "--json", "--bootstrap", 0, "trials", scores))


@pytest.mark.parametrize("binary", ["true", "false"])
@pytest.mark.parametrize("backend", ["ours", "theirs"])
def test_plda_scores_from_the_same_files(kaldi, cli, vectors, backend, binary):
    train_with_kaldi(kaldi, cli, binary)
    cli("train-backend", "--binary", binary, "--lda-dim", 12, "ark:train.ark", "train.utt2spk", "ours")
    assert np.abs(our_scores(cli, backend) - kaldi_scores(kaldi, backend)).max() < 1e-3
    several = our_scores(cli, backend, "spk.ark", "spk_trials", "--num-utts", "ark:num_utts.ark")
    assert (
        np.abs(several - kaldi_scores(kaldi, backend, "spk.ark", "spk_trials", "--num-utts=ark:num_utts.ark")).max()
        < 1e-3
    )


def test_training_gives_kaldis_back_end(kaldi, cli, vectors):
    train_with_kaldi(kaldi, cli)
    cli("train-backend", "--lda-dim", 12, "ark:cat train.ark |", "ark:train.utt2spk", "ours")
    assert np.allclose(read_array(Path("ours/mean.vec")), read_array(Path("theirs/mean.vec")), atol=1e-4)
    assert np.abs(our_scores(cli, "ours") - kaldi_scores(kaldi, "theirs")).max() < 5e-3
    assert abs(evaluated(cli, "scores")["eer"] - evaluated(cli, "kaldi_scores")["eer"]) < 0.1


def test_adaptation(kaldi, cli, vectors):
    train_with_kaldi(kaldi, cli)
    cli("adapt-backend", "--within-covar-scale", 0.75, "--between-covar-scale", 0.25, "theirs", "test.ark", "ours")
    kaldi(f"""cp -r theirs adapted; ivector-mean ark:test.ark adapted/mean.vec
        ivector-adapt-plda --within-covar-scale=0.75 --between-covar-scale=0.25 theirs/plda \
            'ark:{PROJECT.format("adapted", "test.ark")}' adapted/plda""")
    adapted = our_scores(cli, "ours")
    assert (
        np.abs(adapted - kaldi_scores(kaldi, "adapted")).max()
        < 1e-3
        < np.abs(adapted - our_scores(cli, "theirs")).mean()
    )


def test_cosine(kaldi, cli, vectors):
    unit = "'ark:ivector-normalize-length --scaleup=false ark:test.ark ark:- |'"
    kaldi(f"cut -d' ' -f1,2 trials | ivector-compute-dot-products - {unit} {unit} kaldi_scores")
    cli("score", "trials", "test.ark", "test.ark", "scores")
    assert np.abs(score_column("scores") - score_column("kaldi_scores")).max() < 1e-5


@pytest.mark.parametrize("decimals", [6, 1, -3])
def test_eer_kaldi_equals_compute_eer(kaldi, cli, decimals):
    rng = np.random.default_rng(0)
    labels = rng.choice(["target", "nontarget"], 1003, p=[0.2, 0.8])
    scores = (rng.normal(size=1003) + 2 * (labels == "target")).round(decimals)
    write("trials", "".join(f"a{n} b {label}\n" for n, label in enumerate(labels)))
    write("scores", "".join(f"a{n} b {score}\n" for n, score in enumerate(scores)))
    theirs = kaldi("paste scores trials | awk '{print $3, $6}' | compute-eer -")
    assert evaluated(cli, "scores")["eer_kaldi"] == pytest.approx(float(theirs), abs=0.006)


def test_too_many_lda_dimensions_and_singular_covariances(cli):
    rng = np.random.default_rng(0)
    records = {f"s{s}-{n}": (rng.normal(size=40) + 3 * np.eye(40)[s]).astype("f") for s in range(5) for n in range(3)}
    write_arrays("x.ark", records.items())
    write_table(Path("utt2spk"), {key: key[:2] for key in records})
    cli("train-backend", "x.ark", "utt2spk", "out")
    assert "supports 4 dimensions" in cli.log and "floored" in cli.log
    cli("score", "--backend-dir", "out", write("t", "s0-0 s0-1\ns0-0 s1-1\n"), "x.ark", "x.ark", "scores")
    assert read_array(Path("out/transform.mat")).shape == (4, 41) and np.diff(score_column("scores")) < 0
