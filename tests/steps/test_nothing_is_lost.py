"""No command destroys what users made."""

import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pyspk.cli.main import run
from pyspk.steps import extract
from tests.helpers import ROOT, data_dir, speech_like, table, visible_files, wav, write

PYSPK = [sys.executable, "-m", "pyspk"]


@pytest.fixture
def data():
    files = {key: wav(f"{key}.wav", speech_like(seed=n)) for n, key in enumerate(("a-1", "b-1"))}
    return data_dir("d", wav_scp=files, utt2spk="a-1 a\nb-1 b\n")


@pytest.fixture
def small_model():
    return shutil.copytree(ROOT / "tests/formats/v1/model", "small-model")


@pytest.fixture
def xvectors(experiment):
    return experiment / "xvector/xvectors_train/xvector.scp"


def test_extraction_keeps_the_other_files_of_its_folder(cli, model, data):
    mine = {"jobs/mine": b"1", "skipped": b"2", "log/extract.1.log": b"3", "xvector.ark": b"4"}
    for name, content in mine.items():
        write(Path("out", name), content)
    cli("extract", model, data, "out")
    assert Path("out/jobs/mine").is_file() and set(mine.values()) <= set(visible_files("out").values())
    assert list(table("out/xvector.scp")) == ["a-1", "b-1"]


def test_nothing_is_written_over_enrolments(cli, small_model, data):
    shutil.copytree(ROOT / "tests/formats/v3/enrolments", "people")
    before = visible_files("people")
    cli.refuses("extract", small_model, data, "people", saying="enrolments")
    cli.refuses("extract", small_model, data, "ark:people/enrolments.db", saying="enrolments")
    cli.refuses("get-egs", data, "people", saying="enrolments")
    assert visible_files("people") == before


def test_repeated_exports_and_egs_keep_other_files(cli, model, data):
    Path("k").mkdir()
    model = shutil.move(model, "k/model")
    before = visible_files(model)
    for dtype in ("float32", "float16"):
        cli("export", "--format", "kaldi", model, "k")
        cli("get-egs", "--set", f"egs.dtype={dtype}", data, "egs")
        if dtype == "float32":
            write("k/notes", "mine"), write("egs/notes", "mine"), write("k/extract.config", "edited")
    assert visible_files(model) == before and Path("k/notes").is_file() and Path("egs/notes").is_file()
    assert Path("k/old-1/extract.config").read_text() == "edited"
    cli.refuses("export", "--format", "kaldi", model, model, saying="also an input")
    cli.refuses("export", "--format", "onnx", model, "k/model/weights.safetensors", saying="also an input")


@pytest.mark.parametrize("command", ["train-backend", "adapt-backend"])
def test_a_full_disk_leaves_the_old_back_end(cli, experiment, xvectors, command):
    utt2spk = experiment / "data/train/utt2spk"
    cli("train-backend", "--lda-dim", 5, xvectors, utt2spk, "old")
    cli("train-backend", xvectors, utt2spk, "source")
    before = visible_files("old")
    arguments = [xvectors, utt2spk] if command == "train-backend" else ["source", xvectors]
    done = subprocess.run(
        [*PYSPK, command, *arguments, "old"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
    )
    assert b"File too large" in done.stderr and visible_files("old") == before


def test_a_new_back_end_or_calibration_keeps_the_one_that_it_replaces(cli, experiment, xvectors, model):
    before = visible_files(model)
    tested = experiment / "xvector/xvectors_test/xvector.ark"
    cli("calibrate", model, experiment / "data/test/trials", *[shutil.copy(tested, "x.ark")] * 2)
    calibrated = (model / "system.json").read_bytes()
    cli("train-backend", "--lda-dim", 5, xvectors, experiment / "data/train/utt2spk", model)
    assert {*before.values(), calibrated} <= set(visible_files(model).values())


def test_an_output_that_is_an_input_is_refused(cli, model, data):
    cli("extract", model, data, "x")
    write("trials", "a-1 b-1\n")
    before = visible_files(".")
    for output in ("trials", "x/xvector.ark", "./x/../x/xvector.scp", model / "plda"):
        cli.refuses("score", "--model", model, "trials", *["x/xvector.scp"] * 2, output, saying="also an input")
    cli.refuses("copy-table", "scp:x/xvector.scp", "ark,t:x/xvector.ark", saying="also an input")
    cli.refuses("extract", model, data, "ark:a-1.wav", saying="also an input")
    assert visible_files(".") == before


def test_standard_output_by_name_appends_to_a_log(xvectors):
    key = next(iter(table(xvectors)))
    write("trials", f"{key} {key}\n")
    with write("log", "so far\n").open("a") as log:
        subprocess.run([*PYSPK, "score", "trials", xvectors, xvectors, "/dev/stdout"], stdout=log, check=True)
    assert Path("log").read_text().startswith(f"so far\n{key} {key} ")


def test_preparing_a_folder_again_keeps_added_tables(cli):
    wav("folder/ann/1.wav")
    cli("prepare-folder", "folder", "d")
    added = {"text": "ann-1 hello\n", "segments": "ann-1 ann-1 0 0.5\n", "spk2gender": "ann f\n"}
    data_dir("d", **added)
    cli("make-mfcc", "d")
    cli("prepare-folder", "folder", "d")
    assert Path("d/feats.scp").is_file()
    wav("folder/bob/1.wav")
    cli("prepare-folder", "folder", "d")
    assert {name: Path("d", name).read_text() for name in added} == added
    assert Path("d/.backup/feats.scp").is_file() and not Path("d/feats.scp").exists()


def test_known_feature_settings_are_not_overwritten(cli, model):
    before = visible_files(model)
    other = write("other.conf", (ROOT / "conf/mfcc.conf").read_text() + "--high-freq=4000\n")
    cli.refuses("set-features", "--mfcc-config", other, model, saying="already knows")
    cli.refuses("set-features", "--mfcc-config", ROOT / "conf/mfcc.conf", "--cmn-window", 0, model, saying="knows")
    assert visible_files(model) == before


def test_the_recipes_features_leave_those_made_by_hand(cli, data):
    by_hand = shutil.copytree(data, "mine/d")
    cli("make-mfcc", by_hand, "log", "mfcc")
    for kind in ("mfcc", "fbank"):
        cli("make-features", "--nj", 1, "--set", f"features={{kind: {kind}, conf: {kind}.conf}}", data, "mfcc")
    assert table("mine/d/feats.scp")["a-1"].shape[1] == 30 and table("d/feats.scp")["a-1"].shape[1] == 64


def test_a_second_extraction_into_a_folder_in_use_is_refused(cli, small_model, data, monkeypatch):
    statuses, embed = [], extract._embeddings

    def embed_while_another_starts(*arguments):
        monkeypatch.setattr(extract, "_embeddings", embed)
        statuses.append(run(["extract", "--no-vad", str(small_model), "d", "out"]))
        return embed(*arguments)

    monkeypatch.setattr(extract, "_embeddings", embed_while_another_starts)
    cli("extract", small_model, data, "out")
    assert statuses == [1] and "is writing to out" in cli.log and list(table("out/xvector.scp")) == ["a-1", "b-1"]


def test_a_renamed_directory_is_not_scored_with_newer_embeddings(cli, small_model, data):
    cli("extract", small_model, data, "x")
    Path("x").rename("baseline")
    cli("extract", "--layer", -1, small_model, data, "x")
    kept = ["baseline/xvector.scp"] * 2
    cli.refuses("score", "--model", small_model, write("trials", "a-1 b-1\n"), *kept, "-", saying="x/xvector.ark")


def test_too_many_crops_are_refused(cli, small_model, data):
    cli.refuses("extract", "--crops", 100_000_000, small_model, data, "out", saying="limit of 1,000")
