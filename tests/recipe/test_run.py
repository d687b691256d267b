"""run.sh, as users type it."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from pyspk.kaldi.text_tables import read_table
from pyspk.util.files import lock
from tests.helpers import ENVIRONMENT, ROOT, TINY, run_script, wav, write

XVECTOR_ONLY = ["--set", "protonet.enabled=false", "--set", "relation.enabled=false"]


def results(work="."):
    return json.loads(Path(work, "exp/results.json").read_text())


def stages_run(output):
    return [int(line[6]) for line in output.splitlines() if line.startswith("Stage ") and "unchanged" not in line]


def test_what_a_run_leaves(experiment):
    summary = results(experiment.parent)
    pairs = {(row["model"], row["backend"]) for row in summary["systems"]}
    assert len(pairs) == 10 and ("relation", "relation") in pairs and summary["final"] in summary["systems"]
    assert summary["final"]["eer"] < 25 and summary["notes"] == []
    for model, backend in pairs:
        names = [f"scores_{backend}", "mean.vec", "transform.mat", "plda", "checkpoints/best.pt", "checkpoints/last.pt"]
        names += [f"xvectors_{part}/xvector.scp" for part in ("train", "valid", "test")]
        assert all((experiment / model / name).is_file() for name in names)
    speakers = [set(read_table(experiment / "data" / part / "spk2utt")) for part in ("train", "valid", "test")]
    assert len(set().union(*speakers)) == sum(map(len, speakers)) == 22
    assert (experiment / "report.html").read_text().count("data:image/png") == 5


def test_only_what_is_stale_is_redone(corpus):
    work = Path("""a 'work' "dir" $(touch ran);é""")
    for part in ("train", "test"):
        shutil.copytree(corpus / part, work / "data" / part)
    before = sorted((work / "data").rglob("*"))

    def run(*arguments):
        return run_script("run.sh", "--work-dir", work, *arguments)

    first = run("--config", TINY, *XVECTOR_ONLY, "--set", "train.steps=20", "--stage", 3)
    assert stages_run(first) == list(range(8)) and "missing, and stage 3 needs it" in first
    again = run("--stage=3")
    assert stages_run(again) == [] and "--force" in again and "Continuing" in again and str(TINY) in again
    assert sorted((work / "data").rglob("*")) == before and not Path("ran").exists()

    # Other test data, with a silent file, awkward ids and a training speaker, leaves the model alone.
    shared, removed, *_ = read_table(work / "exp/data/train/spk2utt")
    shutil.copytree(corpus / "train" / shared, work / "data/test" / shared)
    shutil.move(work / "data/test/voice016", work / "data/test/<b>&x")
    wav(work / "data/test/<b>&x/silent.wav", np.zeros(16000))
    changed = run()
    assert stages_run(changed) == [0, 1, 5, 7]
    assert f"1 test speakers are also training speakers ({shared})" in changed and "trials were left out" in changed
    page = (work / "exp/report.html").read_text()
    assert "&lt;b&gt;&amp;x-silent" in page and "<b>" not in page and not (work / "exp/xvector.old-1").exists()

    write("conf.conf", "--num-ceps=20")
    assert stages_run(run("--set", "features.conf=conf.conf", "--stop-stage", 3)) == [1, 2, 3]
    write("conf.conf", "--num-ceps=21")
    assert stages_run(run("--stop-stage", 3)) == [1, 2, 3]
    assert json.loads((work / "exp/xvector/model.json").read_text())["feature_dim"] == 21
    assert len(list((work / "mfcc").glob("raw_mfcc_train.*.1.ark"))) == 1

    shutil.rmtree(work / "data/train" / removed)
    assert stages_run(run("--stop-stage", 3)) == [0, 1, 2, 3]
    assert removed not in json.loads((work / "exp/xvector/model.json").read_text())["speakers"]
    assert stages_run(run("--stage", 3, "--stop-stage", 3, "--force")) == [3]
    assert all((work / f"exp/xvector.old-{n}/weights.safetensors").is_file() for n in (1, 2, 3, 4))


@pytest.mark.parametrize("prepared", [False, True])
def test_features_made_by_kaldi(kaldi, cli, corpus, prepared):
    for part in ("train", "test"):
        cli("prepare-folder", corpus / part, part)
        kaldi(f"""compute-mfcc-feats --config={ROOT}/conf/mfcc.conf scp:{part}/wav.scp ark:- |
                copy-feats --compress=true ark:- ark,scp:{part}/raw.ark,{part}/feats.scp
            compute-vad --config={ROOT}/conf/vad.conf scp:{part}/feats.scp ark,scp:{part}/vad.ark,{part}/vad.scp
            rm {part}/wav.scp {part}/spk2utt {part}/utt2session""")
        if prepared:
            kaldi(f"""apply-cmvn-sliding --center=true --cmn-window=300 scp:{part}/feats.scp ark:- |
                    select-voiced-frames ark:- scp:{part}/vad.scp ark,scp:{part}/no_sil.ark,{part}/new.scp
                mv {part}/new.scp {part}/feats.scp; rm {part}/vad.scp""")
    command = ["run.sh", "--config", TINY, *XVECTOR_ONLY, "--train-data", "train", "--test-data", "test"]
    if prepared:
        assert "--prepared-feats true" in run_script(*command, status=1)
    output = run_script(*command, *(["--prepared-feats", "true"] if prepared else []))
    assert "Using the features in" in output and results()["final"]["eer"] < 25
    audio = sorted((corpus / "test").rglob("*.wav"))[0]
    cli.refuses("verify", "exp/final", audio, audio, saying="unknown settings")
    cli("set-features", "--mfcc-config", ROOT / "conf/mfcc.conf", "exp/final")
    assert "CMN over 300" in cli("set-features", "--mfcc-config", ROOT / "conf/mfcc.conf", "exp/final")
    assert cli("verify", "exp/final", audio, audio).startswith("same speaker")


def test_ark_egs_in_stage_2_and_as_egs_dir(corpus):
    command = ["run.sh", "--config", TINY, "--train-data", corpus / "train", "--test-data", corpus / "test"]
    run_script(
        *command, "--set", "egs={format: ark, chunk_frames: [60, 80]}", "--stop-stage", 2, "--work-dir", "packed"
    )
    assert Path("packed/exp/egs/egs.1.ark").is_file()
    run_script(*command, "--egs-dir", "packed/exp/egs", "--set", "relation.enabled=false")
    assert results()["final"]["eer"] < 30 and not Path("exp/egs").exists()


def test_killed_or_out_of_space_it_ends_with_the_same_scores(corpus, experiment):
    """The short form of tests/crash_check.py."""
    arguments = ["--config", TINY, "--train-data", corpus / "train", "--test-data", corpus / "test"]
    for sign in ("mfcc/.*.tmp", "exp/xvector/checkpoints/last.pt", "exp/protonet/xvectors_valid/xvector.ark"):
        process = subprocess.Popen([ROOT / "run.sh", *arguments], env=os.environ | ENVIRONMENT, start_new_session=True)
        while not any(Path().glob(sign)) and process.poll() is None:
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.close(lock(Path("exp/.lock")))
        if sign.startswith("mfcc"):
            # Files may not grow past 2 MB, which stops the egs as a full disk would.
            limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000,) * 2)}
            assert "File too large" in run_script("run.sh", *arguments, status=1, **limit)
            assert not Path("exp/egs").exists()
    run_script("run.sh", *arguments)
    for scores in experiment.glob("*/scores_*"):
        assert Path("exp", scores.relative_to(experiment)).read_bytes() == scores.read_bytes()
    assert results() == results(experiment.parent) and not list(Path().rglob("*.tmp"))


def test_a_second_run_is_refused():
    held = lock(Path("exp/.lock"))
    assert "another run" in run_script("run.sh", status=1)
    os.close(held)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--stagee", "3"], "'--stage'"),
        (["--set", "train.epoch=3"], "train: unknown key 'epoch'. Did you mean 'epochs'?"),
        (["--set", "train.loss.name=aam"], "unknown loss"),
        (["--train-data", "."], "go together"),
        (["--config", "missing.yaml"], "missing.yaml"),
    ],
)
def test_bad_options_are_refused_and_not_remembered(arguments, words):
    assert words in run_script("run.sh", *arguments, status=1) and not Path("exp/experiment.json").exists()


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
