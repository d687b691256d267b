"""Calls of the forms that Kaldi's voxceleb/v2 and sre16/v2 recipes make."""

import gzip
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pyspk
from pyspk.kaldi.tables import read_array, write_arrays
from pyspk.kaldi.text_tables import read_table
from tests.helpers import (
    ROOT,
    assert_same_tables,
    data_dir,
    relative_error,
    run_script,
    score_column,
    speech_like,
    table,
    wav,
    write,
)

SECONDS = {"a-1": 0.5, "a-2": 0.75, "b-1": 1.0}


def numbers(path):
    return {key: float(value) for key, value in read_table(Path(path)).items()}


@pytest.fixture
def data(cli):
    files = {key: wav(f"{key}.wav", speech_like(seconds)) for key, seconds in SECONDS.items()}
    cli("fix-data-dir", data_dir("data", wav_scp=files, utt2spk={key: key[0] for key in files}))
    return Path("data")


@pytest.mark.parametrize("cmd", ["run.pl", "utils/run.pl --mem 4G", " --mem 4G"])
def test_the_local_launcher_needs_no_kaldi(cli, data, cmd, monkeypatch):
    monkeypatch.setenv("PATH", "")
    cli("make-mfcc", "--write-utt2num-frames", "true", "--write-utt2dur", "true", "--cmd", cmd, data, "log", "mfcc")
    assert numbers("data/utt2dur") == SECONDS and numbers("data/utt2num_frames")["b-1"] == 100


def test_tables_that_are_not_asked_for(cli, data):
    cli("make-mfcc", "--write-utt2num-frames", "false", "--write-utt2dur", "false", data)
    assert not [*data.glob("utt2dur"), *data.glob("utt2num_frames")]


def test_lengths_from_audio_segments_or_features(cli, data):
    cli("get-utt2dur", "--nj", 2, "--cmd", "run.pl", "--read-entire-file", "true", data)
    assert numbers("data/utt2dur") == SECONDS
    run_script("utils/data/get_utt2num_frames.sh", data)
    assert numbers("data/utt2num_frames") == {"a-1": 48, "a-2": 73, "b-1": 98}
    cut = data_dir("cut", wav_scp={"r": wav("r.wav")}, segments="u r 0.25 0.5\nv r 0.5 -1\n")
    cli("get-utt2dur", cut)
    run_script("utils/data/get_reco2dur.sh", cut)
    assert numbers("cut/utt2dur") == {"u": 0.25, "v": 0.5} and numbers("cut/reco2dur") == {"r": 1}
    write_arrays("ark,scp:f.ark,feats/feats.scp", [("u", np.zeros((30, 2)))])
    cli("get-utt2dur", "--frame-shift", 0.02, "feats")
    cli("get-utt2num-frames", "feats")
    assert numbers("feats/utt2dur") == {"u": 0.6} and read_table(Path("feats/utt2num_frames")) == {"u": "30"}


def test_filter_scp_takes_either_list_on_standard_input(cli, data):
    assert run_script("utils/filter_scp.pl", "-", data / "spk2utt", input="a 2\n") == "a a-1 a-2\n"
    cli.refuses("filter-scp", "-", saying="Only one")


def test_extra_files(cli, data):
    data_dir(data, utt2room="b-1 hall\na-1\nz-1 gone\n", spk2age="z 1\na 30\n")
    cli("fix-data-dir", "--utt-extra-files", "utt2room absent", "--spk-extra-files", "spk2age", data)
    cli("fix-data-dir", data)
    assert (data / "utt2room").read_text().split() == ["a-1", "b-1", "hall"] and numbers("data/spk2age") == {"a": 30}
    data_dir("other", wav_scp={"c-1": wav("c.wav")}, utt2spk="c-1 c\n", spk2age="c 40\n")
    cli("combine-data", "--extra-files", "spk2age utt2room utt2num_frames", "--skip-fix", "true", "both", "other", data)
    assert numbers("both/spk2age") == {"a": 30, "c": 40} and "Left out utt2room" in cli.log
    cli.refuses("fix-data-dir", "--utt-extra-files", "../other/spk2age", data, saying="without a folder")


def test_no_spk_sort(cli):
    cli("fix-data-dir", data_dir("d", wav_scp={"1": wav("a.wav"), "2": wav("b.wav")}, utt2spk="1 z\n2 y\n"))
    check = ["validate-data-dir", "--no-feats", "--no-text", "--non-print"]
    cli.refuses(*check, "d", saying="sorts after")
    cli(*check, "--no-spk-sort", "d")
    write("d/spk2utt", "y 1\nz 2\n")
    cli.refuses(*check, "--no-spk-sort", "d", saying="disagree")


def test_harmless_options_of_kaldis_programs(cli, data):
    cli("make-mfcc", "--mfcc-config", write("plain.conf", ""), data)
    expected = table("data/feats.scp")
    harmless = "--subtract-mean=false --channel=0 --channel=-1 --vtln-warp=1.0 --vtln-low=60 --output-format=kaldi"
    cli("make-mfcc", "--mfcc-config", write("m.conf", harmless.replace(" ", "\n")), data, "log", "again")
    assert_same_tables(table("data/feats.scp"), expected, 0)
    for line in ("--subtract-mean=true", "--subtract-mean", "--channel=1", "--vtln-warp=0.9", "--output-format=htk"):
        cli.refuses("make-mfcc", "--mfcc-config", write("m.conf", line), data, saying=["m.conf:1", "only as"])


def test_a_gz_archive_is_compressed(cli):
    write_arrays("x.ark", [("a", np.arange(3.0, dtype=np.float32))])
    cli("copy-table", "ark:x.ark", "ark:y.ark.gz")
    assert gzip.decompress(Path("y.ark.gz").read_bytes()) == Path("x.ark").read_bytes()
    cli.refuses("copy-table", "ark:x.ark", "ark,scp:y.ark.gz,y.scp", saying="gzip")


def test_chunk_size_and_use_gpu(cli, model):
    data = data_dir("d", wav_scp={"a": wav("a.wav", speech_like(4))})
    kaldis = ["--use-gpu", "false", "--cache-capacity", 64, "--stage", 0, "--chunk-size"]
    cli("extract", *kaldis, -1, model, data, "whole")
    cli("extract", *kaldis, 100, model, data, "chunked")
    frames = pyspk.load(model).features("a.wav")
    chunks = {f"c{start}": frames[start : start + 100] for start in range(0, len(frames), 100)}
    write_arrays("ark,scp:c.ark,c/feats.scp", chunks.items())
    cli("extract", "--no-cmn", "--no-vad", model, "c", "parts")
    expected = np.average(list(table("parts/xvector.ark").values()), axis=0, weights=list(map(len, chunks.values())))
    found, whole = table("chunked/xvector.ark")["a"], table("whole/xvector.ark")["a"]
    assert relative_error(found, expected) < 1e-4 < relative_error(found, whole)
    cli.refuses("extract", "--chunk-size", 2, model, data, "out", saying="at least")
    cli.refuses("extract", "--use-gpu", "true", "--device", "cpu", model, data, "out", saying="not both")


def test_extraction_from_the_directory_of_a_kaldi_network(cli, experiment, data):
    cli("export", "--format", "kaldi", experiment / "xvector", "nnet")
    cli("extract", experiment / "xvector", data, "ours")
    cli("extract", "nnet", data, "nnet/xvectors_train")
    cli("extract", "nnet", data, "ark:x.ark")
    for found in ("nnet/xvectors_train/xvector.scp", "x.ark"):
        assert_same_tables(table(found), table("ours/xvector.scp"), 1e-4)


def test_scoring_with_an_in_domain_mean(kaldi, cli):
    rng = np.random.default_rng(0)
    voices = rng.normal(size=(20, 8))
    utt2spk = {f"s{speaker}-{n}": speaker for speaker in range(20) for n in range(4)}
    for name, shift in (("out", 0), ("in", 2)):
        write_arrays(
            f"{name}.ark", ((k, np.float32(voices[s] + rng.normal(shift, size=8))) for k, s in utt2spk.items())
        )
    cli("train-backend", "--lda-dim", 6, "out.ark", data_dir(".", utt2spk=utt2spk) / "utt2spk", "backend")
    cli("compute-mean", "ark:in.ark", "mean.vec")
    write("trials", "".join(f"s0-0 {key} {'non' * bool(speaker)}target\n" for key, speaker in utt2spk.items()))
    pairs = "cut -d' ' -f1,2 trials |"
    cli("score", "--backend-dir", "backend", "--mean", "mean.vec", pairs, "in.ark", "in.ark", "ours")
    vectors = (
        "'ark:ivector-subtract-global-mean kaldi.vec ark:in.ark ark:- | "
        "transform-vec backend/transform.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |'"
    )
    kaldi(f'ivector-mean ark:in.ark kaldi.vec; ivector-plda-scoring backend/plda {vectors} {vectors} "{pairs}" theirs')
    assert np.allclose(read_array("mean.vec"), read_array("kaldi.vec"), atol=1e-5)
    assert np.allclose(score_column("ours"), score_column("theirs"), atol=1e-3)
    cli.refuses("score", "--mean", "in.ark", "trials", "in.ark", "in.ark", "-", saying="compute-mean")


def test_the_manuals_lines_for_sre16(cli, experiment):
    for name in ("sre_combined", "sre16_major", "sre16_eval_enroll", "sre16_eval_test"):
        source = "xvectors_train" if name == "sre_combined" else "xvectors_test"
        shutil.copytree(experiment / "xvector" / source, f"exp/xvectors_{name}")
    write("data/sre_combined/utt2spk", (experiment / "data/train/utt2spk").read_text())
    tested = read_table(experiment / "data/test/utt2spk")
    write("data/sre16_eval_test/trials", "".join(f"voice016 {key}\n" for key in tested))
    [lines] = re.findall(r"SRE16's scoring.*?```sh\n(.*?)```", (ROOT / "docs/kaldi.md").read_text(), re.DOTALL)
    for call in subprocess.check_output(["bash", "-c", f'pyspk() {{ echo "$@"; }}\n{lines}'], text=True).splitlines():
        cli(*call.split())
    is_target = [speaker == "voice016" for speaker in tested.values()]
    assert all(pyspk.eer(score_column(name), is_target) < 25 for name in ("scores", "scores_adapt"))


def test_compute_min_dcf():
    write("trials", "a 1 target\na 2 target\na 3 nontarget\na 4 nontarget\n")
    write("scores", "a 1 3\na 2 1\na 3 2\na 4 0\n")
    assert run_script("sid/compute_min_dcf.py", "--p-target", 0.01, "scores", "trials") == "0.5000\n"
