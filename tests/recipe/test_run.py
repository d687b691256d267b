"""run.sh, as users type it."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

import pyspk
from pyspk.kaldi.text_tables import read_table
from pyspk.util.files import locked
from tests.helpers import (
    ENVIRONMENT,
    ROOT,
    TINY,
    assert_same_tables,
    data_dir,
    relative_error,
    run_script,
    table,
    visible_files,
    wav,
    write,
)

XVECTOR_ONLY = ["--set", "protonet.enabled=false", "--set", "relation.enabled=false"]


def results(work="."):
    return json.loads(Path(work, "exp/results.json").read_text())


def steps_run(output):
    """Which of the costly things a run did."""
    signs = {"features": "Features of", "egs": "Packed", "train": "Training ", "extract": " embeddings to "}
    signs |= {"backend": " scores with "}
    return [name for name, sign in signs.items() if sign in output]


def test_what_a_run_leaves(experiment):
    summary = results(experiment.parent)
    pairs = {(row["model"], row["backend"]) for row in summary["systems"]}
    assert len(pairs) == 10 and ("relation", "relation") in pairs and summary["final"] in summary["systems"]
    assert summary["final"]["eer"] < 25 and "synthetic" in summary["notes"][0]
    for model, backend in pairs:
        names = [f"scores_{backend}", "mean.vec", "transform.mat", "plda", "checkpoints/best.pt", "checkpoints/last.pt"]
        names += [f"xvectors_{part}/xvector.scp" for part in ("train", "valid", "test")]
        assert all((experiment / model / name).is_file() for name in names)
    speakers = [set(read_table(experiment / "data" / part / "spk2utt")) for part in ("train", "valid", "test")]
    assert len(set().union(*speakers)) == sum(map(len, speakers)) == 22
    assert (experiment / "report.html").read_text().count("data:image/png") == 5


def test_only_what_is_stale_is_redone(corpus, monkeypatch):
    work = Path("""a 'work' "dir" $(touch ran);é""")
    for part in ("train", "test"):
        shutil.copytree(corpus / part, work / "data" / part)
    before = sorted((work / "data").rglob("*"))
    write(work / "exp/data/mine/notes", "mine")
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", "1")

    def run(*arguments):
        return run_script("run.sh", "--work-dir", work, *arguments)

    first = run("--config", TINY, *XVECTOR_ONLY, "--set", "train.steps=20", "--stage", 3)
    assert steps_run(first) == ["features", "egs", "train", "extract", "backend"]
    assert "step 20/20" in (work / "exp/log/train-xvector.log").read_text()
    again = run("--stage=3")
    assert steps_run(again) == [] and "Continuing" in again and str(TINY) in again
    assert sorted((work / "data").rglob("*")) == before and not Path("ran").exists()
    assert (work / "exp/data/mine/notes").is_file() and not list(work.rglob("*old-*"))

    # Other test data, with a silent file, awkward ids and a training speaker, leaves the model alone.
    shared, removed, *_ = read_table(work / "exp/data/train/spk2utt")
    shutil.copytree(corpus / "train" / shared, work / "data/test" / shared)
    shutil.move(work / "data/test/voice016", work / "data/test/<b>&x")
    wav(work / "data/test/<b>&x/silent.wav", np.zeros(16000))
    changed = run()
    assert steps_run(changed) == ["features", "extract"]
    assert f"1 test speakers are also training speakers ({shared})" in changed and "trials were left out" in changed
    page = (work / "exp/report.html").read_text()
    assert "&lt;b&gt;&amp;x-silent" in page and "<b>" not in page and not list(work.glob("exp/xvector.old-*"))

    write("conf.conf", "--num-ceps=21")
    assert steps_run(run("--set", "features.conf=conf.conf", "--stop-stage", 1)) == ["features"]
    write("conf.conf", "--num-ceps=20")
    shutil.rmtree(work / "data/train" / removed)
    assert steps_run(run("--stop-stage", 3)) == ["features", "egs", "train"]
    card = json.loads((work / "exp/xvector/model.json").read_text())
    assert card["feature_dim"] == 20 and removed not in card["speakers"]
    assert len(list((work / "mfcc").glob("raw_mfcc_train.*.1.ark"))) == 1
    assert steps_run(run("--stage", 3, "--stop-stage", 3, "--force")) == ["train"]
    # The first run ended when the test data changed, and kept only its results.
    assert all((work / f"exp/xvector.old-{n}/weights.safetensors").is_file() for n in (2, 3))


def test_unlabelled_data_calibrates_the_final_model_once(corpus):
    for number, path in enumerate(sorted(corpus.glob("*/*/[ab]/*-0.wav"))):
        write(f"calls/{number}.wav", path.read_bytes())
    data = ["--train-data", corpus / "train", "--test-data", corpus / "test", "--unlabelled-data", "calls"]
    run_script("run.sh", "--config", TINY, *XVECTOR_ONLY, "--set", "train.steps=20", *data)
    calibrated = visible_files("exp/final")
    final, own = (json.loads(Path("exp", name, "system.json").read_text()) for name in ("final", "xvector"))
    assert final["calibration"] not in (None, own["calibration"])
    again = run_script("run.sh", "--stage", 7)
    assert visible_files("exp/final") == calibrated and "calls" in again and "out of date" not in again


def test_new_trials_keep_the_users_calibration_and_the_earlier_results(cli, corpus):
    brief = ["--config", TINY, *XVECTOR_ONLY, "--set", "train.steps=20"]
    run_script("run.sh", *brief, "--train-data", corpus / "train", "--test-data", corpus / "test")
    cli("calibrate", "exp/final", "exp/data/test/trials", *["exp/xvector/xvectors_test/xvector.scp"] * 2)
    calibrated = visible_files("exp/final")
    earlier = {name: Path("exp", name).read_bytes() for name in ("results.json", "report.html", "xvector/scores_plda")}
    write("new", "".join(Path("exp/data/test/trials").read_text().splitlines(keepends=True)[::2]))
    run_script("run.sh", "--trials", "new")
    assert visible_files("exp/final") == calibrated and earlier.items() <= visible_files("exp/old-1").items()
    assert results()["final"]["trials"] == len(Path("new").read_text().splitlines())


@pytest.mark.parametrize("prepared", [False, True])
def test_features_made_by_kaldi(kaldi, cli, corpus, prepared):
    write("vad.conf", "--vad-energy-threshold=8.5")  # Not pyspk's own, so it shows whether vad.scp was used.
    for part in ("train", "test"):
        cli("prepare-folder", corpus / part, part)
        kaldi(f"""compute-mfcc-feats --config={ROOT}/conf/mfcc.conf scp:{part}/wav.scp ark:- |
                copy-feats --compress=true ark:- ark,scp:{part}/raw.ark,{part}/feats.scp
            compute-vad --config=vad.conf scp:{part}/feats.scp ark,scp:{part}/vad.ark,{part}/vad.scp
            rm {part}/wav.scp {part}/spk2utt {part}/utt2session
            mkdir {part}_no_sil
            apply-cmvn-sliding --center=true --cmn-window=300 scp:{part}/feats.scp ark:- |
                select-voiced-frames ark:- scp:{part}/vad.scp ark,scp:{part}/no_sil.ark,{part}_no_sil/feats.scp""")
        if prepared:
            kaldi(f"cp {part}_no_sil/feats.scp {part}; rm {part}/vad.scp")
    command = ["run.sh", "--config", TINY, *XVECTOR_ONLY, "--train-data", "train", "--test-data", "test"]
    if prepared:
        assert "--prepared-feats true" in run_script(*command, status=1)
    output = run_script(*command, *(["--prepared-feats", "true"] if prepared else []))
    assert "Using the features in" in output and results()["final"]["eer"] < 25
    with h5py.File("exp/egs/egs.hdf5") as egs:
        first = table("train_no_sil/feats.scp")[egs["utterances"].asstr()[egs["utterance"][0]]]
        assert egs["length"][0] == len(first) and np.allclose(egs["frames"][: len(first)], first, atol=0.05)
    cli("extract", "--no-cmn", "--no-vad", "exp/final", "test_no_sil", "ark:expected.ark")
    assert_same_tables(table("exp/xvector/xvectors_test/xvector.scp"), table("expected.ark"), 1e-3)
    audio = sorted((corpus / "test").rglob("*.wav"))[0]
    cli.refuses("verify", "exp/final", audio, audio, saying="unknown settings")
    cli("set-features", "--mfcc-config", ROOT / "conf/mfcc.conf", "--vad-config", "vad.conf", "exp/final")
    assert relative_error(pyspk.load("exp/final").embed(audio), table("expected.ark")[audio.stem]) < 0.05


def test_ark_egs_in_stage_2_and_as_egs_dir(corpus):
    command = ["run.sh", "--config", TINY, "--train-data", corpus / "train", "--test-data", corpus / "test"]
    run_script(
        *command, "--set", "egs={format: ark, chunk_frames: [60, 80]}", "--stop-stage", 2, "--work-dir", "packed"
    )
    assert Path("packed/exp/egs/egs.1.ark").is_file()
    run_script(*command, "--egs-dir", "packed/exp/egs", "--set", "relation.enabled=false")
    assert results()["final"]["eer"] < 30 and not Path("exp/egs").exists()


def edited_recipe(cli):
    """A copy of run.sh with a stage of the user's own, which calls a step."""
    cli("init", "recipe")
    stage = """if begin 8 "embed the training speakers' crops"; then
  steps/extract_xvectors.sh --crops 2 "$exp/final" "$data/train" "$exp/crops"
fi
"""
    write("recipe/mine.sh", Path("recipe/run.sh").read_text() + stage).chmod(0o755)
    return Path("recipe").absolute()


def test_an_edited_copy_is_killed_or_out_of_space_and_ends_with_the_same_scores(cli, corpus, experiment, monkeypatch):
    """The short form of tests/crash_check.py."""
    monkeypatch.chdir(recipe := edited_recipe(cli))
    arguments = ["--config", TINY, "--train-data", corpus / "train", "--test-data", corpus / "test"]
    for sign in ("mfcc/.pyspk/*.new", "exp/xvector/checkpoints/last.pt", "exp/crops/.pyspk/*.jobs"):
        process = subprocess.Popen(["./mine.sh", *arguments], env=os.environ | ENVIRONMENT, start_new_session=True)
        while not any(Path().glob(sign)) and process.poll() is None:
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
        with locked(Path("exp/.lock")):
            pass
        if sign.startswith("mfcc"):
            # Files may not grow past 2 MB, which stops the egs as a full disk would.
            limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000,) * 2)}
            assert "File too large" in run_script("mine.sh", *arguments, status=1, root=recipe, **limit)
            assert not visible_files("exp/egs")
    assert steps_run(run_script("mine.sh", root=recipe)) == ["extract"]
    assert list(table("exp/crops/xvector.scp")) == list(read_table(Path("exp/data/train/utt2spk")))
    for scores in experiment.glob("*/scores_*"):
        assert Path("exp", scores.relative_to(experiment)).read_bytes() == scores.read_bytes()
    # The config names the .conf files of the recipe that ran.
    assert json.loads(json.dumps(results()).replace(str(recipe), str(ROOT))) == results(experiment.parent)
    assert not list(Path().rglob("*.tmp"))


def test_sigterm_stops_the_jobs():
    utterances = [f"{speaker}-{take}" for speaker in "abcdef" for take in (1, 2)]
    waiting = dict.fromkeys(utterances, "touch started; sleep 100 |")
    data_dir("d", wav_scp=waiting, utt2spk={key: key[0] for key in utterances})
    command = [ROOT / "run.sh", "--config", TINY, "--train-data", "d", "--nj", "2"]
    process = subprocess.Popen(command, env=os.environ | ENVIRONMENT)
    while not Path("started").exists() and process.poll() is None:
        time.sleep(0.01)
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    assert process.wait() == -signal.SIGTERM and len(descendants) > 2

    def is_running(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 30
    while any(map(is_running, descendants)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, descendants))


def test_a_silent_file_in_the_trials_is_refused_before_training(corpus):
    shutil.copytree(corpus / "test", "test")
    wav("test/voice016/silent.wav", np.zeros(16000))
    write("list", "voice016-a-0 voice016-silent target\nvoice016-a-0 voice017-a-0 nontarget\n")
    data = ["--train-data", corpus / "train", "--test-data", "test", "--trials", "list"]
    output = run_script("run.sh", "--config", TINY, *data, status=1)
    assert "silent or unreadable: voice016-silent" in output and "Stage 2" not in output


def test_test_speakers_are_set_aside_if_there_is_no_test_data(cli, corpus):
    cli("prepare-data", corpus / "train", "data")
    speakers = [set(read_table(Path("data", part, "spk2utt"))) for part in ("train", "valid", "test")]
    assert list(map(len, speakers)) == [8, 3, 5] and len(set().union(*speakers)) == 16 and "set aside" in cli.log


def test_stage_0_checks_trials_and_speakers(corpus):
    command = ["run.sh", "--stop-stage", 0, "--train-data", corpus / "train", "--test-data", corpus / "test"]
    write("list", "1 voice016/a/voice016-a-0.wav voice016-b-0.wav\n0 voice016-a-0 nobody\n")
    assert "nobody" in run_script(*command, "--trials", "list", status=1)
    write("list", Path("list").read_text().replace("nobody", "voice017-a-0"))
    run_script(*command)
    assert Path("exp/data/test/trials").read_text().startswith("voice016-a-0 voice016-b-0 target\n")
    assert "test speakers" in run_script(*command, "--valid-data", corpus / "test", status=1)
    assert Path("exp/data/test/trials").is_file()


def test_copies_of_validation_speakers_stay_out_of_training(cli, corpus):
    cli("augment", "--set", "augment={speeds: [1.1], copies: 1, gain: 1}", corpus / "test", "augmented")
    run_script("run.sh", "--stop-stage", 0, "--train-data", "augmented", "--test-data", corpus / "train")
    train, valid = (read_table(Path("exp/data", part, "utt2uniq")) for part in ("train", "valid"))
    assert len(valid) == 18 and len(train) == 4 * 36 and set(valid.values()).isdisjoint(train.values())
