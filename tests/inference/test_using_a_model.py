import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import pyspk
from pyspk.data.opening import open_data
from pyspk.kaldi.tables import write_arrays
from pyspk.kaldi.text_tables import read_table
from tests.helpers import assert_same_tables, data_dir, relative_error, score_column, speech_like, table, wav, write


@pytest.fixture
def voices(corpus):
    return [sorted(folder.rglob("*.wav")) for folder in sorted((corpus / "test").iterdir())]


@pytest.fixture
def stored(experiment):
    """The final model's test embeddings."""
    final = json.loads((experiment / "results.json").read_text())["final"]
    return experiment / final["model"] / "xvectors_test" / "xvector.scp"


def test_the_same_audio_gives_the_same_embedding_everywhere(cli, model, corpus, voices, stored):
    cli("extract", "--nj", 2, model, corpus / "test", "jobs")
    assert_same_tables(table("jobs/xvector.scp"), table(stored), 1e-4)
    path, loaded = voices[1][2], pyspk.load(model)
    cli("extract", model, data_dir("d", wav_scp={"other-name": path}), "one")
    floats = soundfile.read(path)[0]
    same = [path, str(path), floats, soundfile.read(path, dtype="int16")[0], np.stack([floats, 0 * floats])]
    for embedding in (table("one/xvector.ark")["other-name"], loaded.embed(path), *loaded.embed(same)):
        assert relative_error(embedding, table(stored)[path.stem]) < 1e-4
    assert relative_error(loaded.embed(soxr.resample(floats, 16000, 48000), 48000), loaded.embed(path)) < 0.1
    with pytest.raises(pyspk.UserError, match="full scale"):
        loaded.embed(floats * 32768)


def test_verify_agrees_with_the_recipes_scores(cli, model, experiment, voices, stored):
    final = json.loads((experiment / "results.json").read_text())["final"]
    cli("score", "--model", model, experiment / "data/test/trials", stored, stored, "scores")
    assert np.allclose(score_column("scores"), score_column(experiment / final["model"] / f"scores_{final['backend']}"))
    figures = json.loads(cli("eval", "--json", "--model", model, experiment / "data/test/trials", "scores"))
    assert all(figures[key] == pytest.approx(final[key], abs=1e-4) for key in ("eer", "min_dcf"))
    offset, scale = json.loads((model / "system.json").read_text())["calibration"]["score_only"]
    labels = pyspk.read_trials(experiment / "data/test/trials").labels()
    assert figures["cllr"] == pytest.approx(pyspk.cllr(offset + scale * score_column("scores"), labels))
    a, b, score = Path("scores").read_text().splitlines()[0].split()
    files = open_data(experiment / "data/test")["wav.scp"]
    assert json.loads(cli("verify", "--json", model, files[a], files[b]))["score"] == pytest.approx(
        float(score), abs=0.01
    )


def let_the_ratio_alone_decide(model):
    """In ten dimensions impostors reach high cosines, so the small model abstains on many of its targets."""
    stored = json.loads((model / "system.json").read_text())
    stored["calibration"]["domain"]["impostors"] = [[-1, 0]] * 3
    (model / "system.json").write_text(json.dumps(stored))


def test_decisions_beat_chance_and_follow_the_prior(cli, model, voices):
    let_the_ratio_alone_decide(model)
    loaded = pyspk.load(model)
    verify = partial(loaded.verify, p_target=0.7)  # At even odds, so weak a model misses half its targets.
    accepted = np.array([[verify(a[:3], b[n]).same_speaker for b in voices] for a in voices for n in (4, 7)])
    accepted = accepted.astype(bool)  # No decision counts as not accepted.
    same = np.repeat(np.eye(6, dtype=bool), 2, axis=0)
    assert accepted[same].mean() - accepted[~same].mean() > 0.4
    assert cli("verify", model, voices[0][0], voices[0][0]).startswith("same speaker")
    assert cli("verify", "--p-target", 1e-30, model, voices[0][0], voices[0][0]).startswith("different speakers")


def test_silence_and_short_speech(cli, model):
    silence, short = wav("silence.wav", np.zeros(16000)), wav("short.wav", speech_like(0.4)[3000:4000])
    cli("extract", model, data_dir("d", wav_scp={"short": short, "silence": silence}), "out")
    assert list(table("out/xvector.scp")) == ["short"] and read_table(Path("out/skipped")) == {"silence": "no speech"}
    cli.refuses("verify", model, short, silence, saying=["silence.wav", "no speech"])
    cli.refuses("enroll", model, "people", "ann", silence, saying=["silence.wav", "no speech"])


def test_a_long_recording_is_never_held_whole(model):
    with soundfile.SoundFile("long.wav", "w", 16000, 1) as file:
        for _ in range(40):
            file.write(speech_like(60))
    loaded = pyspk.load(model)
    tracemalloc.start()
    embedding = loaded.embed("long.wav")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7 * 4 * 16000 * 2400 and relative_error(embedding, loaded.embed(speech_like(60))) < 0.1


def test_features_that_do_not_fit_the_model(cli, model):
    write_arrays("ark,scp:f.ark,d/feats.scp", [("a", np.full((80, 23), 15.0))])
    cli.refuses("extract", model, "d", "out", saying=["23 dimensions", "takes 30"])
    write_arrays("ark,scp:f.ark,d/feats.scp", [("a", np.random.default_rng(0).normal(size=(80, 30)))])
    cli.refuses("extract", model, "d", "out", saying="--no-cmn --no-vad")
    write_arrays("ark,scp:v.ark,d/vad.scp", [("a", np.ones(75))])
    cli.refuses("extract", model, "d", "out", saying=["80 frames", "75 in vad.scp"])


def test_features_of_other_settings_are_not_used(cli, model):
    data_dir("d", wav_scp={"a": wav("a.wav")})
    cli("make-mfcc", "--mfcc-config", write("m.conf", "--num-ceps=30\n--num-mel-bins=40"), "d")
    cli("extract", model, "d", "out")
    assert relative_error(table("out/xvector.ark")["a"], pyspk.load(model).embed("a.wav")) < 1e-5
    Path("d/wav.scp").unlink()
    cli.refuses("extract", model, "d", "out", saying="other settings")


def test_changed_audio_is_extracted_again(cli, model):
    data_dir("d", wav_scp={"a": wav("a.wav")})
    cli("extract", model, "d", "out")
    cli("extract", model, "d", "out")
    assert "up to date" in cli.log
    wav("a.wav", speech_like(seed=5))
    cli("extract", model, "d", "out")
    assert relative_error(table("out/xvector.ark")["a"], pyspk.load(model).embed("a.wav")) < 1e-5


def test_crops_layers_and_npz(cli, model, experiment):
    data, crops = experiment / "data/test", ["--crops", 4, "--crop-frames", 80]
    cli("extract", *crops, "--keep-crops", "--npz", model, data, "kept")
    cli("extract", *crops, model, data, "mean")
    with np.load("kept/xvector.npz") as kept:
        assert kept["embeddings"].shape == (54, 4, 32)
        assert_same_tables(
            dict(zip(kept["ids"], kept["embeddings"].mean(axis=1), strict=True)), table("mean/xvector.ark"), 1e-5
        )
    cli("score", "--backend", "multicrop", data / "trials", "kept/xvector.ark", "kept/xvector.ark", "scores")
    assert json.loads(cli("eval", "--json", data / "trials", "scores"))["eer"] < 35
    cli("extract", "--layer", -1, experiment / "xvector", data, "pooled")
    assert len(next(iter(table("pooled/xvector.ark").values()))) == 192


def test_relation_scoring_takes_only_its_own_embeddings(cli, experiment):
    own, other = (experiment / name / "xvectors_test" for name in ("relation", "xvector"))
    scoring = ["score", "--model", experiment / "relation", "--backend", "relation"]
    trials = write("trials", "".join(f"{s} voice016-a-0\n" for s in read_table(own / "num_utts.ark")))
    cli(*scoring, "--num-utts", own / "num_utts.ark", trials, own / "spk_xvector.scp", own / "xvector.scp", "scores")
    assert score_column("scores")[0] > np.median(score_column("scores"))
    cli.refuses(*scoring, trials, other / "spk_xvector.scp", other / "xvector.scp", "scores", saying="another model")
    cli.refuses(
        "score", "--backend", "relation", trials, own / "xvector.scp", own / "xvector.scp", "-", saying="--model"
    )


def test_enrol_and_identify(cli, model, experiment, voices):
    for name, own in zip(("Zoë", "b-2"), voices, strict=False):
        cli("enroll", "--force", model, "people", name, *own[:3])
    assert cli("enroll", "--force", model, "people", "Zoë", voices[0][0], voices[0][3]).endswith(": 4\n")
    cli("export-enrolments", "people", "kaldi")
    assert read_table(Path("kaldi/num_utts.ark")) == {"Zoë": "4", "b-2": "3"}
    assert (
        relative_error(table("kaldi/spk_xvector.ark")["Zoë"], pyspk.load(model).embed(voices[0][:4]).mean(axis=0))
        < 1e-5
    )
    moved = shutil.move(model, "moved")
    gallery = {"Zoë": voices[0][:4], "b-2": voices[1][:3]}
    tested = [own[number] for own in voices for number in (1, 2)]
    for path, line in zip(tested, cli("identify", "--json", moved, "people", *tested).splitlines(), strict=True):
        expected = {name: pyspk.load(moved).verify(files, path).llr for name, files in gallery.items()}
        candidates = json.loads(line)["candidates"]
        assert dict(candidates) == pytest.approx(expected, abs=1e-3) and candidates[0][1] > candidates[1][1]
    other = next(
        experiment / n
        for n in ("xvector", "relation")
        if (experiment / n / "weights.safetensors").read_bytes() != Path("moved/weights.safetensors").read_bytes()
    )
    cli.refuses("identify", other, "people", voices[0][0], saying="another model")
    cli.refuses("enroll", other, "people", "c", voices[2][0], saying="another model")
    cli.refuses("enroll", moved, "moved", "c", voices[2][0], saying="other files")


def test_identify_names_the_enrolled_and_not_impostors(model, voices):
    """The small model is unsure of all voices. So the prior is set where it must accept some and reject others."""
    let_the_ratio_alone_decide(model)
    loaded = pyspk.load(model)
    for number in (0, 1):
        loaded.enroll("people", f"s{number}", voices[number][:3], force=True)
    results = [loaded.identify("people", own[1]) for own in voices]
    best = np.array([result.candidates[0][1] for result in results])
    impostors = best[2:] < best[:2].min()
    assert impostors.sum() >= 2
    threshold = (best[:2].min() + best[2:][impostors].max()) / 2
    p_target = 1 / (1 + np.exp(threshold - results[0].threshold))
    named = [loaded.identify("people", own[1], p_target=p_target).speaker for own in voices]
    assert named[:2] == ["s0", "s1"] and [name is None for name in named[2:]] == impostors.tolist()


def test_one_bad_file_does_not_stop_identify(cli, model, voices):
    cli("enroll", model, "people", "a", voices[0][0])
    files = [write("corrupt.wav", "no audio"), "missing.wav", wav("silence.wav", np.zeros(16000)), voices[0][0]]
    status, printed = cli._call(["identify", "--json", model, "people", *files])
    answers = [json.loads(line) for line in printed.splitlines()]
    assert status == 1 and "3 of 4" in cli.log and ["error" in answer for answer in answers] == [True] * 3 + [False]
    assert answers[3]["candidates"][0][0] == "a"


def test_the_chosen_channel_is_used(cli, model, voices):
    left, right = (soundfile.read(own[0])[0][:20000] for own in voices[:2])
    stereo, mono = wav("stereo.wav", np.column_stack([left, right])), wav("right.wav", right)
    assert np.array_equal(pyspk.load(model, channel=1).embed(np.stack([left, right])), pyspk.load(model).embed(mono))
    assert cli("verify", "--channel", 1, model, mono, stereo) == cli("verify", model, mono, mono)
    assert cli("verify", model, mono, stereo) != cli("verify", model, mono, mono)
    cli("enroll", "--channel", 1, model, "people", "a", stereo)
    cli("export-enrolments", "people", "kaldi")
    assert relative_error(table("kaldi/spk_xvector.ark")["a"], pyspk.load(model).embed(mono)) < 1e-6
    chosen = json.loads(cli("identify", "--json", "--channel", 1, model, "people", stereo))
    assert chosen["candidates"] == json.loads(cli("identify", "--json", model, "people", mono))["candidates"]
    cli.refuses("verify", "--channel", 2, model, mono, stereo, saying="no channel 2")


@pytest.mark.parametrize("quality", [[], ["--quality", "duration", "--quality", "magnitude"]])
def test_calibrating_on_ones_own_trials(cli, model, experiment, voices, stored, quality):
    cli("score", "--model", model, experiment / "data/test/trials", stored, stored, "scores")
    before = json.loads(cli("eval", "--json", "--model", model, experiment / "data/test/trials", "scores"))["cllr"]
    printed = cli("calibrate", "--force", *quality, model, experiment / "data/test/trials", stored, stored)
    assert float(printed.split()[-1].rstrip(".")) < before
    weights = json.loads((model / "system.json").read_text())["calibration"]["weights"]
    loaded, pair = pyspk.load(model), (voices[0][0], voices[0][5])
    result = loaded.verify(*pair)
    measures = [sorted(len(loaded.features(path)) for path in pair), sorted(np.linalg.norm(loaded.embed(pair), axis=1))]
    assert result.llr == pytest.approx(
        np.dot(weights, [1, result.score, *(np.log(measures).ravel() if quality else [])]), abs=1e-3
    )


def test_data_and_scoring_commands_do_not_import_torch(model, experiment, stored):
    trials = experiment / "data/test/trials"
    commands = [["--help"], ["score", "--model", model, trials, stored, stored, "s"], ["eval", trials, "s"]]
    commands += [
        ["validate-data-dir", experiment / "data/test"],
        ["make-mfcc", data_dir("d", wav_scp={"a": wav("a.wav")})],
    ]
    calls = "; ".join(f"assert run({list(map(str, command))}) == 0" for command in commands)
    script = f"import sys; from pyspk.cli.main import run; {calls}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], env=os.environ, text=True).endswith("False\n")
