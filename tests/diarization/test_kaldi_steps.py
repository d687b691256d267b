"""Kaldi's diarization steps, with real Kaldi as the judge."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from pyspk.cli.main import run
from pyspk.diarization.rttm import read_rttm
from pyspk.diarization.windows import KaldiWindows
from pyspk.kaldi.tables import ark_and_scp, read_array, write_arrays
from pyspk.kaldi.text_tables import read_table
from pyspk.util.arrays import unit_length
from tests.helpers import ROOT, assert_same_tables, data_dir, run_script, speech_like, table, wav, write


def _extract(folder):
    """model/, data/ with features of two recordings, segmented/ and xvectors/."""
    model = shutil.copytree(ROOT / "tests/formats/v1/model", folder / "model")
    audio = {}
    for name in "ab":
        parts = [speech_like(6, seed=seed + ord(name)) // (1 + seed) for seed in range(6)]
        audio[name] = wav(folder / f"{name}.wav", np.concatenate([np.pad(part, (0, 24000)) for part in parts]))
    data = data_dir(folder / "data", wav_scp=audio, utt2spk={name: name for name in audio})
    for command in (
        ["make-mfcc", "--vad-config", ROOT / "conf/vad.conf", data],
        ["vad-to-segments", data, folder / "segmented"],
        ["extract-windows", model, folder / "segmented", folder / "xvectors"],
    ):
        assert run(list(map(str, command))) == 0


@pytest.fixture
def made(built_once):
    return built_once("diarization-steps", _extract)


def partition(path):
    windows = {}
    for key, label in read_table(Path(path)).items():
        windows.setdefault((key[0], label), []).append(key)
    return sorted(map(sorted, windows.values()))


def test_windows_are_placed_as_in_kaldi():
    assert KaldiWindows().of_segment(3.2) == [(0, 1.5), (0.75, 2.25), (1.5, 3), (2.25, 3.2)]
    assert KaldiWindows().of_segment(2.25) == [(0, 1.5), (0.75, 2.25)]
    assert KaldiWindows(period=1.5).of_segment(3.25) == [(0, 1.5), (1.5, 3), (1.75, 3.25)]
    assert KaldiWindows().of_segment(0.3) == [(0, 0.3)] and KaldiWindows(hard_min=True).of_segment(0.3) == []


def test_segments_grow_into_the_silence_and_short_ones_go(cli):
    voiced = np.zeros(1000, np.float32)
    voiced[100:300] = voiced[310:490] = voiced[800:802] = 1
    write_arrays(ark_and_scp(Path("vad")), [("u", voiced)])
    data = data_dir("data", utt2spk="u s\n", segments="u talk 60 70\n", vad_scp=Path("vad.scp").read_text())
    # 95 frames of silence are wanted: 10 in the gap, and 22 at each of four ends.
    cli("vad-to-segments", "--min-duration", 0.5, data, "out")
    assert read_table(Path("out/segments")) == {"u-00000078-00000512": "talk 60.780 65.120"}


def test_kaldi_makes_the_same_embeddings_mean_and_whitening(cli, kaldi, made):
    cli("export", "--format", "kaldi", made / "model", "nnet")
    lines = [f"{key} {value}" for key, value in read_table(made / "xvectors/subsegments").items()]
    write("subsegments", "\n".join(lines) + "\n")
    kaldi(f"""extract-feature-segments --snip-edges=false --min-segment-length=0.01 scp:{made}/segmented/feats.scp \
            subsegments ark:- | apply-cmvn-sliding --center=true --cmn-window=300 ark:- ark:- |
        nnet3-xvector-compute --min-chunk-size=$(cat nnet/min_chunk_size) \
            'nnet3-copy --nnet-config=nnet/extract.config nnet/final.raw - |' ark:- ark:xvector.ark
        ivector-mean scp:{made}/xvectors/xvector.scp mean.vec
        est-pca --read-vectors=true --normalize-variance=true --dim=5 scp:{made}/xvectors/xvector.scp transform.mat""")
    assert_same_tables(table(made / "xvectors/xvector.scp"), table(Path("xvector.ark")), 1e-4)
    assert read_array(made / "xvectors/mean.vec") == pytest.approx(read_array(Path("mean.vec")), abs=1e-4)
    ours, theirs = read_array(made / "xvectors/transform.mat")[:5], read_array(Path("transform.mat"))
    assert np.abs(ours) == pytest.approx(np.abs(theirs), abs=1e-2 * float(np.abs(theirs).max()))


@pytest.mark.parametrize("energy", [0.1, 0.5, 1])
def test_kaldi_scores_our_embeddings_alike(cli, kaldi, made, energy):
    model, xvectors = made / "model", made / "xvectors"
    cli("score-windows", "--target-energy", energy, model, xvectors, "scores")
    kaldi(f"""ivector-subtract-global-mean {model}/mean.vec scp:{xvectors}/xvector.scp ark:- |
        transform-vec {model}/transform.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |
        ivector-plda-scoring-dense --target-energy={energy} {model}/plda ark:{xvectors}/spk2utt ark:- ark:kaldi.ark""")
    assert_same_tables(table(Path("scores/scores.scp")), table(Path("kaldi.ark")), 1e-3)


def test_each_clusters_the_scores_of_the_other_alike(cli, kaldi, made):
    cli("score-windows", "--target-energy", 0.9, made / "model", made / "xvectors", "ours")
    Path("theirs").mkdir()
    shutil.copy("ours/segments", "theirs")
    kaldi("copy-matrix scp:ours/scores.scp ark,scp:theirs/scores.ark,theirs/scores.scp")
    threshold = float(np.median(table(Path("ours/scores.scp"))["a"]))
    write("counts", "a 3\nb 5\n")
    for ours, theirs in (
        (["--threshold", threshold], f"--threshold={threshold}"),
        (["--reco2num-spk", "counts"], "--reco2num-spk-rspecifier=ark:counts"),
    ):
        kaldi(f"agglomerative-cluster {theirs} scp:ours/scores.scp ark:ours/spk2utt ark,t:labels")
        cli("cluster", *ours, "theirs", "out")
        assert partition("out/labels") == partition("labels") and 2 < len(partition("labels")) < 40
    run_script("steps/diarization/make_rttm.py", "ours/segments", "labels", "kaldi.rttm")
    assert json.loads(cli("der", "--json", "--collar", 0, "kaldi.rttm", "out/rttm"))["der"] == 0
    assert Path("out/rttm").read_text().startswith("SPEAKER a 0 ")


@pytest.mark.slow
def test_the_scripts_run_as_in_a_kaldi_recipe(made):
    run_script("steps/diarization/vad_to_segments.sh", "--nj", 40, "--cmd", "run.pl", made / "data", "data")
    Path("data/feats.scp").unlink()
    run_script("steps/diarization/nnet3/xvector/extract_xvectors.sh", "--nj", 2, made / "model", "data", "x")
    assert read_table(Path("x/segments")) == read_table(made / "xvectors/segments")
    run_script("steps/diarization/nnet3/xvector/score_plda.sh", made / "model", "x", "x")
    run_script("steps/diarization/cluster.sh", "--method=spectral", "--reco2num-spk", write("n", "a 2\nb 3"), "x", "x")
    assert [len({turn.speaker for turn in turns}) for turns in read_rttm(Path("x/rttm")).values()] == [2, 3]


def test_files_that_disagree_are_refused(cli, made):
    cli.refuses("extract-windows", made / "model", made / "data", "x", saying="vad_to_segments.sh")
    cli.refuses("make-rttm", made / "xvectors/segments", write("labels", "other 1\n"), "out", saying="lacks")
    cli("score-windows", made / "model", made / "xvectors", "scores")
    write("scores/segments", Path("scores/segments").read_text().partition("\n")[2])
    cli.refuses("cluster", "scores", "out", saying="Score them again")


def test_vbx_reproduces_its_authors_result(cli, meetings):
    source = meetings / "ES2005a"
    vectors = table(source / "ES2005a.ark")
    with h5py.File(source / "transform.h5") as transform:
        centred = unit_length(np.array(list(vectors.values())) - transform["mean1"][:])
        projected = centred @ transform["lda"][:] - transform["mean2"][:]
    write_arrays(ark_and_scp(Path("xvector")), zip(vectors, projected.astype(np.float32), strict=True))
    shutil.copy(source / "plda", "plda")
    shutil.copy(source / "ES2005a.seg", "segments")
    cli("vbx", ".", ".", "out.rttm")
    found = json.loads(cli("der", "--json", "--skip-overlap", source / "ES2005a.rttm", "out.rttm"))
    assert found["der"] == pytest.approx(7.06, abs=0.5)
