import doctest
import importlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import pyspk
from pyspk.evaluation import metrics
from tests.helpers import ROOT, data_dir, score_column, speech_like, table, wav, write

SCORES, LABELS = [0.9, 0.8, 0.7, 0.2, 0.6, 0.3, 0.1, 0.0], [1, 1, 1, 1, 0, 0, 0, 0]


def test_the_manual_page_runs(experiment, corpus):
    Path("exp").symlink_to(experiment)
    first, second, third, *_ = sorted(path for path in min((corpus / "test").glob("*/")).rglob("*") if path.is_file())
    for name, source in {"a.wav": first, "b.flac": second, "alice1.wav": first, "alice2.wav": second}.items():
        soundfile.write(name, *soundfile.read(source))
    shutil.copyfile(third, "someone.wav")
    page, names = (ROOT / "docs/python.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["figures"]["eer"] < 35 and len(names["progress"]["step"]) >= 6
    assert score_column("my-scores") == pytest.approx(names["scores"], rel=1e-6)
    assert [name for name in pyspk.__all__ if name not in page] == ["__version__"]


@pytest.mark.parametrize("module", ["archives", "audio", "backends", "data", "features", "metrics", "scores"])
def test_the_examples_in_docstrings_run(module):
    names = {"pyspk": pyspk, "np": np, "soundfile": soundfile, "Path": Path}
    result = doctest.testmod(importlib.import_module(f"pyspk.api.{module}"), globs=names)
    assert result.attempted and not result.failed


def test_names_load_lazily_and_without_torch():
    program = """import sys, pyspk
assert "numpy" not in sys.modules
from pyspk import *
assert "torch" not in sys.modules and not hasattr(pyspk, "err")"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


@pytest.mark.parametrize("container", [list, tuple, np.array, lambda labels: np.array(labels, object)])
@pytest.mark.parametrize(
    "words", [(0, 1), (0.0, 1.0), (False, True), ("nontarget", "target"), ("IMP", "Tgt"), ("0", "1"), (b"imp", b"tgt")]
)
def test_every_form_of_labels_gives_the_same_figures(container, words):
    labels = container([words[label] for label in LABELS])
    assert pyspk.eer(SCORES, labels) == 25
    assert metrics.eer(SCORES, labels) == metrics.eer_kaldi(SCORES, labels) == 0.25
    assert pyspk.evaluate(SCORES, labels, llr=True) == pyspk.evaluate(SCORES, np.array(LABELS, bool), llr=True)


@pytest.mark.parametrize("metric", ["eer", "min_dcf", "actual_dcf", "cllr", "det_curve", "evaluate"])
def test_metrics_refuse_what_would_give_nonsense(metric):
    for scores, labels, message in [
        (LABELS, SCORES, "scores before the labels"),
        ([1, 2, 3], [0, 1, 2], "2 is not a label"),
        ([1, 2], [-1, 1], "-1 is not a label"),
        ([1, 2], ["target", None], "None is not a label"),
        ([1, 2], [1, 1], "2 of 2 are targets"),
        ([], [], "0 of 0"),
        ([1, np.nan], [0, 1], "index 1 is NaN"),
        ([1, 2, 3], [0, 1], "2 labels"),
    ]:
        with pytest.raises(pyspk.UserError, match=message):
            getattr(pyspk, metric)(scores, labels)


def test_features_are_kaldis(kaldi):
    write("wav.scp", f"a {wav('a.wav')}\n")
    write("mfcc.conf", "--num-ceps=20\n--dither=1\n")
    kaldi("""compute-mfcc-feats --num-ceps=20 --dither=0 scp:wav.scp ark:mfcc.ark
        compute-fbank-feats --num-mel-bins=40 --dither=0 scp:wav.scp ark:fbank.ark
        compute-vad --vad-energy-threshold=9 ark:mfcc.ark ark:vad.ark
        apply-cmvn-sliding --center=true --norm-vars=false --cmn-window=50 ark:mfcc.ark ark:cmn.ark""")
    samples, rate = pyspk.read_audio("a.wav")
    for audio in ("a.wav", samples, speech_like()):
        mfcc = pyspk.compute_mfcc(audio, rate, config="mfcc.conf", dither=0)
        assert mfcc == pytest.approx(table("mfcc.ark")["a"], abs=5e-3)
    assert pyspk.compute_fbank(samples, num_mel_bins=40, dither=0) == pytest.approx(table("fbank.ark")["a"], abs=5e-3)
    voiced = pyspk.compute_vad(mfcc, vad_energy_threshold=9)
    assert np.array_equal(voiced, table("vad.ark")["a"]) and 0 < voiced.mean() < 1
    assert pyspk.apply_cmn(mfcc, 50) == pytest.approx(table("cmn.ark")["a"], abs=5e-3)


def test_a_data_directory_with_segments_and_other_tables():
    pyspk.write_archive("ark,scp:f.ark,f.scp", {"u1": np.ones((3, 2)), "u2": np.zeros((4, 2))})
    data = pyspk.read_data(
        data_dir(
            "d",
            wav_scp={"r": f"cat {wav('r.wav')} |"},
            segments={"u2": "r 0.5 -1", "u1": "r 0 0.25"},
            utt2spk={"u2": "s", "u1": "s"},
            feats_scp=Path("f.scp").read_text(),
            utt2room={"u1": "a big hall"},
            text="u1 hello\nu2\n",
        )
    )
    assert data.spk2utt == {"s": ["u1", "u2"]} and data.features("u2").shape == (4, 2)
    assert np.array_equal(data.audio("u2") * 32768, speech_like()[8000:])
    assert [(key, len(samples)) for key, samples in data.iter_audio(8000)] == [("u1", 2000), ("u2", 4000)]
    assert data.table("utt2room") == {"u1": "a big hall"} and data.table("text") == {"u1": "hello", "u2": ""}
    with pytest.raises(pyspk.UserError, match="no utterance 'u3'"):
        data.audio("u3")


@pytest.mark.parametrize("method", ["cosine", "lda", "plda"])
def test_back_ends_and_scores_are_those_of_the_commands(cli, method):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(12, 8))
    embeddings = {f"u{n}": centres[n % 12] + rng.normal(size=8) for n in range(60)}
    utt2spk = {f"u{n}": f"s{n % 12}" for n in range(60)}
    pyspk.write_archive("x.ark", embeddings)
    write("trials", "u0 u12 target\nu0 u1 nontarget\n")
    cli("train-backend", "--lda-dim", 5, "x.ark", data_dir("d", utt2spk=utt2spk) / "utt2spk", "theirs")
    normalised = ["--norm", "asnorm", "--top", 9, "--cohort", "x.ark"]
    cli("score", "--backend-dir", "theirs", "--backend", method, *normalised, "trials", "x.ark", "x.ark", "scores")

    pyspk.train_backend(embeddings, utt2spk, lda_dim=5).save("ours")
    options = {"backend": pyspk.load_backend("ours"), "method": method, "cohort": embeddings, "top": 9}
    expected = pytest.approx(score_column("scores"), abs=1e-3)
    assert pyspk.score_trials(pyspk.read_trials("trials"), embeddings, embeddings, **options) == expected
    matrix = pyspk.score(
        [embeddings[key] for key in ("u5", "u6", "u0")], [embeddings["u12"], embeddings["u1"]], **options
    )
    assert matrix.shape == (3, 2) and matrix[2] == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pyspk.compute_mfcc(np.zeros(999), num_cep=3), "num_ceps"),
        (lambda: pyspk.compute_mfcc(np.zeros(999), snip_edges="false"), "like True"),
        (lambda: pyspk.compute_mfcc(np.zeros(999), 16), "in Hz"),
        (lambda: pyspk.compute_mfcc(speech_like().astype(float)), "full scale"),
        (lambda: pyspk.compute_fbank(np.zeros(10)), "shorter than one frame"),
        (lambda: pyspk.write_archive("x.scp", {"a": [1]}), "ark,scp"),
        (lambda: pyspk.write_archive("x.ark", np.zeros((3, 2))), "string keys"),
        (lambda: pyspk.train_backend(np.eye(3), ["a", "b"]), "3 embeddings"),
        (lambda: pyspk.train_backend({"u": [1.0]}, {}), "no speaker: u"),
        (lambda: pyspk.train_backend([[1, 2], [3]], [0, 1]), "differ in length"),
        (lambda: pyspk.load_backend("."), "no back end"),
        (lambda: pyspk.score([1, 2], [1, 2, 3]), "size"),
        (lambda: pyspk.score([1, 2], [1, np.nan]), "NaN"),
        (lambda: pyspk.score([1, 2], [1, 2], method="plda"), "only cosine"),
        (lambda: pyspk.min_dcf(SCORES, LABELS, 5), "probability"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pyspk.UserError, match=message):
        call()


def test_a_refused_write_loses_nothing():
    pyspk.write_archive("x.ark", {"a": [1, 2]})
    with pytest.raises(pyspk.UserError, match="NaN"):
        pyspk.write_archive("x.ark", {"b": [3], "c": [np.nan]})
    assert list(pyspk.read_archive("x.ark")) == ["a"]
    model = shutil.copytree(ROOT / "tests/formats/v1/model", "model")
    with pytest.raises(pyspk.UserError, match="calibration"):
        pyspk.load_backend(model).save(model)
