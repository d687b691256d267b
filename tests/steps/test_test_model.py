import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import pyspk
from tests.helpers import ROOT, TINY, data_dir, score_column, table, wav, write


def results(directory="out"):
    return json.loads(Path(directory, "results.json").read_text())


@pytest.fixture
def recordings(corpus):
    """Six recordings of each test speaker, from all their sessions."""
    files = {
        folder.name: sorted(path for path in folder.rglob("*") if path.is_file())
        for folder in sorted((corpus / "test").glob("*/"))
    }
    return {speaker: paths[:: len(paths) // 6][:6] for speaker, paths in files.items()}


def folder(path, recordings, kept=slice(None), name="{speaker}/{number}"):
    for speaker, files in recordings.items():
        for number, file in enumerate(files[kept]):
            write(Path(path, name.format(speaker=speaker, number=number) + file.suffix), file.read_bytes())
    return Path(path)


def test_the_manual_page_runs(cli, experiment, recordings):
    Path("exp").symlink_to(experiment)
    folder("data/dev", dict(list(recordings.items())[:3]))
    folder("data/eval", dict(list(recordings.items())[3:]))
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/evaluation.md").read_text(), re.DOTALL)[1].replace("\\\n", "")
    loop = re.match(r"for set in (.*?); do\n(.*?)done\n", script, re.DOTALL)
    script = "".join(loop[2].replace("$set", name) for name in loop[1].split()) + script[loop.end() :]
    for line in filter(None, script.splitlines()):
        command, _, target = line.partition(">")
        program, *arguments = shlex.split(command)
        assert program == "pyspk"
        write(target or "shown", cli(*arguments))
    [row] = [line for line in Path("table.tex").read_text().splitlines() if line.startswith("Ours")]
    eers = [float(cell) for cell in row.split("&")[1::3]]
    assert eers == [
        pytest.approx(results(f"results/new-{name}")["final"]["eer"], abs=0.005) for name in ("dev", "eval")
    ]
    assert Path("det.pdf").stat().st_size > 1000 and "Fusion\t" in Path("det.tsv").read_text()


def test_it_gives_the_recipes_results(cli, experiment):
    data, expected = experiment / "data/test", results(experiment)["final"]
    shown = cli("test-model", "--few-shot-seconds", 1.5, experiment / "final", data, "out")
    found = results()["final"]
    keys = ("eer", "min_dcf", "cllr", "act_dcf")
    assert [found[key] for key in keys] == pytest.approx([expected[key] for key in keys], abs=1e-3)
    assert found["few_shot"] == expected["few_shot"] and f"{found['eer']:.2f}" in shown and "synthetic" in shown
    of_scores = json.loads(cli("eval", "--json", "out/trials", "out/scores"))
    evaluated = json.loads(cli("eval", "--json", "--llr", "out/trials", "out/llrs")) | of_scores
    assert [evaluated[key] for key in keys] == pytest.approx([found[key] for key in keys], abs=1e-3)

    def few_shot(seconds):
        return json.loads(
            cli("few-shot", "--json", "--ways", 6, "--shots", 1, "--seconds", seconds, experiment / "final", data)
        )

    alone = few_shot(1.5)
    assert alone.items() >= found["few_shot"].items() and 100 / 6 + 20 < alone["accuracy"] < 100
    assert few_shot(0.3)["accuracy"] < alone["accuracy"] - 5
    cli.refuses("few-shot", "--ways", 7, "--shots", 1, experiment / "final", data, saying="there are 6")


def test_separate_enrolment_data(cli, model, recordings):
    enroll, test = folder("enroll", recordings, slice(3)), folder("test", recordings, slice(3, None))
    first, second = list(recordings)[:2]
    shutil.copyfile(recordings[first][0], test / first / f"enrolled{recordings[first][0].suffix}")
    write(model / "system.json", json.dumps({"backend": "plda", "norm": None, "top": 20, "calibration": None}))
    cli("test-model", "--enroll", enroll, model, test, "out")
    found = results()
    assert (found["final"]["trials"], found["final"]["targets"]) == (6 * 19 - 1, 18) and "cllr" not in found["final"]
    assert any("1 target trials test audio that is also in their enrolment" in note for note in found["notes"])
    trials = pyspk.read_trials("out/trials")
    scores = dict(zip(trials.pairs(), score_column("out/scores"), strict=True))
    expected = pyspk.load(model).verify(recordings[first][:3], recordings[second][3]).score
    assert scores[first, f"{second}-0"] == pytest.approx(expected, rel=1e-3)

    write("mine", f"{first} {second}/0.wav 0\n{first}-1 {first}-1 1\n")
    cli("test-model", "--enroll", enroll, "--trials", "mine", model, test, "out")
    assert score_column("out/scores")[0] == scores[first, f"{second}-0"] and results("out/old-1") == found
    cli.refuses("test-model", "--enroll", enroll, model, enroll, "same", saying="Enrol other recordings")
    strangers = folder("strangers", {"nobody": recordings[first]})
    cli.refuses("test-model", "--enroll", strangers, model, test, "out", saying="no target trials")


def test_conditions_silence_and_training_speakers(cli, model, recordings):
    trained = json.loads((model / "model.json").read_text())["speakers"][0]
    recordings[trained] = recordings.pop(min(recordings))
    data = folder("flat", recordings, name="{number}_{speaker}_x")
    wav(data / f"9_{trained}_silent.wav", np.zeros(16000, np.int16))
    data_dir(
        data, spk2accent={speaker: ["<north>", "south"][n % 2] for n, speaker in enumerate(recordings)}, utt2bad="x\n"
    )
    command = ["test-model", "--name-pattern", "?_{speaker}_*", model, data, "out"]
    cli(*command)
    found, page = results(), Path("out/report.html").read_text()
    assert "no results by utt2bad" in cli.log and "&lt;north&gt;" in page and "<north>" not in page
    for name in ("spk2accent", "duration"):
        assert sum(row["trials"] for row in found["conditions"] if row["table"] == name) == 36 * 35 / 2
    assert "also training speakers" in found["notes"][0] and "36 generated trials were left out" in found["notes"][1]
    cli(*command)
    assert "results.json is up to date" in cli.log and not Path("out/old-1").exists()

    spoken, silent = min(table("out/model/xvectors_flat/xvector.ark")), f"9_{trained}_silent"
    write("mine", f"{spoken} {silent} target\n{spoken} {spoken} nontarget\n")
    cli.refuses(*command, "--trials", "mine", saying=["silent or unreadable", silent])
    cli.refuses(*command[:-1], data, saying="also an input")
    assert results() == found


def test_copies_of_recordings_change_no_figure(cli, model, recordings):
    cli("test-model", model, folder("once", recordings, slice(3), "{speaker}/a/{number}"), "clean")
    folder("twice", recordings, slice(3), "{speaker}/a/{number}")
    cli("test-model", model, folder("twice", recordings, slice(3), "{speaker}/b/{number}"), "out")
    found, expected = results()["final"], results("clean")["final"]
    assert (found["trials"], found["eer"]) == (expected["trials"], pytest.approx(expected["eer"]))
    assert found["few_shot"] == expected["few_shot"] and not found["few_shot"]["cross_sessions"]
    assert "18 test utterances have the same audio" in results()["notes"][0]
    alone = json.loads(cli("few-shot", "--json", "--ways", 6, "--shots", 1, model, "twice"))
    assert alone.items() >= expected["few_shot"].items() and "same audio" in alone["notes"][0]

    first, second = list(recordings)[:2]
    write("mine", f"{first}-a-0 {first}-b-0 1\n{first}-a-0 {first}-b-1 1\n{first}-a-0 {second}-b-0 0\n")
    assert "1 target trials test audio that is also" in cli("test-model", "--trials", "mine", model, "twice", "out")
    for session in "ab":
        folder("only", recordings, slice(1), f"{{speaker}}/{session}/0")
    cli.refuses("test-model", model, "only", "out", saying="same audio")


@pytest.mark.parametrize("changed", ["protonet/weights.safetensors", "xvector/plda", "data/test/trials"])
def test_results_of_a_replaced_model_or_test_set_say_so(cli, experiment, changed):
    shutil.copytree(experiment, "exp", ignore=shutil.ignore_patterns("egs", "checkpoints", "xvectors_*"))
    assert "out of date" not in cli("results") + cli("table", "exp") + cli.log
    write(Path("exp", changed), "another")
    assert f"out of date: {Path(changed).parent.name} changed" in cli("results")
    cli("table", "exp")
    assert "out of date" in cli.log


def test_another_normalisation_and_cohort_without_vad(cli, model, corpus, recordings):
    data, cohort = folder("data", recordings, slice(3)), folder("cohort", recordings, slice(5, 6))
    for path in sorted(data.rglob("0.wav")):  # The VAD would move these to a shorter range.
        wav(path, np.concatenate([soundfile.read(path, dtype="int16")[0], np.zeros(5 * 16000, np.int16)]))
    cli("test-model", model, data, "own")
    scoring = ["--backend", "cosine", "--norm", "asnorm", "--top", 4]
    cli("test-model", "--no-vad", *scoring, "--cohort", cohort, model, data, "out")
    found, own = results(), results("own")
    assert found["final"]["backend"] == "cosine_asnorm" and "cllr" in own["final"] and "cllr" not in found["final"]
    assert (found["vad"], own["vad"]) == (False, True) and "6 test speakers are in the cohort" in found["notes"][0]
    rows = [[(row["condition"], row["trials"]) for row in summary["conditions"]] for summary in (found, own)]
    assert rows[0] == rows[1] and ("5 to 10 s", 15) in rows[0]

    cli("extract", "--no-vad", model, data, "x")
    cli("extract", "--no-vad", model, cohort, "c")
    scoring += ["--cohort", "c/spk_xvector.scp"]
    cli("score", "--model", model, *scoring, "out/trials", "x/xvector.scp", "x/xvector.scp", "expected")
    assert score_column("out/scores") == pytest.approx(score_column("expected"), abs=1e-3)
    cli("test-model", "--no-vad", *scoring, model, data, "out")
    assert score_column("out/scores") == pytest.approx(score_column("expected"), abs=1e-3)
    cli.refuses("test-model", "--norm", "none", "--cohort", cohort, model, data, "out", saying="needs --norm")


def test_results_hold_the_config(experiment):
    found = results(experiment)
    assert found["config"]["backend"]["lda_dim"] == 20 and found["models"]["protonet"]["training"]["steps"] == 30
    assert found["models"]["xvector"]["network"]["dense"] == [32, 32]


def test_copies_make_no_validation_trials(cli, corpus, recordings):
    for session in "ab":
        valid = folder("valid", recordings, slice(2), f"{{speaker}}/{session}/{{number}}")
    cli("prepare-data", "--config", TINY, "--valid-data", valid, corpus / "train", "data")
    assert pyspk.read_trials("data/valid/trials").labels().sum() == 6 and "12 utterances" in cli.log


def test_the_recipe_keeps_a_test_sets_own_tables(cli, corpus, recordings):
    test = data_dir(folder("test", recordings), spk2accent=dict.fromkeys([*recordings, "absent"], "north"))
    cli("prepare-data", "--config", TINY, "--test-data", test, corpus / "train", "data")
    assert pyspk.read_data("data/test").table("spk2accent") == dict.fromkeys(recordings, "north")
