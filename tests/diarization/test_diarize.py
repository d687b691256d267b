"""pyspk diarize and model.diarize, with a published model on real speech."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import pyspk
from pyspk.diarization.der import compare
from pyspk.diarization.naming import enrolled_names
from pyspk.diarization.rttm import read_rttm
from pyspk.diarization.turns import Turn, join_spans
from pyspk.inference.decision import Identification
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import SystemChoice
from tests.helpers import ROOT, data_dir, run_script, wav, write

SMALL_MODEL = ROOT / "tests/formats/v1/model"


@pytest.fixture
def small_model():
    return Path(shutil.copytree(SMALL_MODEL, "small"))


def samples_of(talks, name):
    return soundfile.read(talks / f"audio/{name}.wav", dtype="int16")[0]


def speakers(turns):
    return list(dict.fromkeys(turn.speaker for turn in turns))


def test_a_folder_is_diarized_without_torch(cli, campplus, loaded, talks):
    program = "import sys; from pyspk.cli.main import run; sys.exit(run(sys.argv[1:]) or 'torch' in sys.modules)"
    command = ["diarize", "--device", "cpu", "--html", "page.html", campplus, talks / "audio", "out.rttm"]
    subprocess.run([sys.executable, "-c", program, *command], check=True)
    found = read_rttm(Path("out.rttm"))
    assert speakers(found["broadcast00"]) == ["speaker1"] and speakers(found["call01"]) == [
        "speaker1",
        "speaker2",
        "speaker3",
    ]
    assert json.loads(cli("der", "--json", talks / "reference.rttm", "out.rttm"))["der"] < 8
    assert "speaker3" in Path("page.html").read_text()


def test_three_seconds_and_no_speech(loaded, talks):
    clip = samples_of(talks, "broadcast00")[: 3 * 16000]
    turns = loaded.diarize(clip)
    assert speakers(turns) == ["speaker1"] and 0 <= turns[0].start < 1.2 and 2 < turns[-1].end <= 3
    noise = 0.1 * np.random.default_rng(0).standard_normal(48000)
    tone = 0.3 * np.sin(np.arange(48000) * 0.2)
    assert [loaded.diarize(audio) for audio in (np.zeros(48000), noise, tone, clip[:100])] == [[]] * 4


def test_a_call_with_a_speaker_on_each_channel(campplus, loaded, talks):
    samples, turns = samples_of(talks, "call01"), read_rttm(talks / "reference.rttm")["call01"]
    call = np.zeros((8 * 16000, 2), np.int16)
    for channel, speaker in enumerate(speakers(turns)[:2]):
        own = np.concatenate([samples[int(a * 16000) : int(b * 16000)] for a, b, who in turns if who == speaker])
        call[channel * 64000 : (channel + 1) * 64000, channel] = np.resize(own, 64000)
    assert speakers(loaded.diarize(wav("call.wav", call))) == ["speaker1", "speaker2"]
    assert pyspk.load(campplus, channel=1).diarize("call.wav")[0].start > 3.5


def test_enrolled_voices_get_their_names(cli, campplus, loaded, talks, libri7):
    model, reference = Path(shutil.copytree(campplus, "model")), read_rttm(talks / "reference.rttm")["call01"]
    # Even odds at a cosine of 0.5.
    SystemChoice(calibration=Calibration([-15, 30])).write(model)
    known, absent = speakers(reference)[1], next(d for d in sorted((libri7 / "dev").iterdir()))
    cli("enroll", model, "people", "zoë", *sorted((libri7 / "train" / known).rglob("*.ogg"))[:2])
    cli("enroll", model, "people", "speaker1", next(absent.rglob("*.ogg")))
    cli("diarize", "--enrolments", "people", model, talks / "audio/call01.wav", "out.rttm")
    found = read_rttm(Path("out.rttm"))["call01"]
    assert speakers(found) == ["speaker2", "zoë", "speaker3"] and compare(reference, found).matches["zoë"] == known
    with pytest.raises(pyspk.UserError, match="no calibration"):
        loaded.diarize(talks / "audio/call01.wav", enrolments="people")


def test_a_name_goes_to_the_likeliest_cluster_only():
    answers = {cluster: Identification("ann", [("ann", llr)], 0) for cluster, llr in (("0", 3), ("1", 9))}
    assert enrolled_names(answers) == {"1": "ann"}


def test_a_data_directory_brings_its_segments_and_counts(cli, small_model):
    audio = {name: wav(f"{name}.wav", np.random.default_rng(0).normal(0, 0.1, 160000)) for name in "ab"}
    segments = "a1 a 0.5 4\na2 a 4.25 -1\nb1 b 1 5\nb2 b 3 7\n"
    cli("diarize", small_model, data_dir("data", wav_scp=audio, segments=segments, reco2num_spk="a 1\nb 3\n"), "out")
    found = read_rttm(Path("out"))
    assert found["a"] == [Turn(0.5, 4, "speaker1"), Turn(4.25, 10, "speaker1")]
    assert len(speakers(found["b"])) == 3 and sum(end - start for start, end, _ in found["b"]) == pytest.approx(6)
    for method in (["ahc", "--scoring", "plda"], ["spectral"], ["vbx"]):
        cli("diarize", "--num-speakers", 2, "--method", *method, small_model, "data", "out")
        assert [len(speakers(turns)) for turns in read_rttm(Path("out")).values()] == [2, 2]
    cli.refuses("diarize", "--reco2num-spk", write("counts", "a 2\n"), small_model, "data", "out", saying="no count")
    cli.refuses("diarize", "--segments", write("s", "x a.wav 1 2\n"), small_model, "a.wav", "out", saying="names none")


def test_a_damaged_recording_is_listed_and_the_others_are_finished(cli, small_model, talks):
    clip = samples_of(talks, "broadcast00")[:64000]
    for name in ("a talk.wav", "monday/same.wav", "tuesday/same.wav"):
        wav(f"in/{name}", clip)
    wav("in/silent.wav", clip * 0)
    write("in/broken.wav", Path("in/a talk.wav").read_bytes()[:5000])
    cli.refuses("diarize", small_model, "in", "out.rttm", saying=["1 of 5", "broken", "The other 4"])
    assert "truncated" in cli.log and "silent: no speech" in cli.log
    assert list(read_rttm(Path("out.rttm"))) == ["a_talk", "monday-same", "tuesday-same"]
    before = Path("out.rttm").read_bytes()
    cli.refuses("diarize", small_model, "in/broken.wav", "out.rttm", saying="truncated")
    assert Path("out.rttm").read_bytes() == before


def test_no_file_of_the_user_is_lost(cli, small_model):
    audio = wav("talk.wav", np.zeros(16000))
    cli("diarize", small_model, audio, write("reference.rttm", "by hand"))
    assert Path("old-1/reference.rttm").read_text() == "by hand" and Path("reference.rttm").read_text() == ""
    Path("link.rttm").symlink_to("old-1/reference.rttm")
    cli("diarize", small_model, audio, "link.rttm")
    assert Path("old-1/reference.rttm").read_text() == "by hand"
    assert cli("diarize", "--segments", write("s", "x talk 0 1"), small_model, audio, "-").startswith(
        "SPEAKER talk 1 0.000"
    )
    cli.refuses("diarize", small_model, audio, wav("second.wav"), saying="give their folder")
    cli.refuses("diarize", small_model, audio, small_model / "plda", saying="also an input")
    cli.refuses("diarize", small_model, audio, small_model, saying="is a directory")


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"num_speakers": 2, "max_speakers": 3}, "not both"),
        ({"min_speakers": 3, "max_speakers": 2}, "above the greatest"),
        ({"min_speakers": 501}, "at most 500"),
        ({"num_speakers": 0}, "whole number"),
        ({"method": "spectrum"}, "Did you mean 'spectral'"),
        ({"method": "ahc", "scoring": "plda"}, "has no PLDA"),
        ({"method": "ahc", "scoring": "relation"}, "needs a relation network"),
        ({"method": "vbx", "threshold": 0.5}, "centroid and ahc"),
        ({"threshold": 70}, "between -1 and 1"),
        ({"segments": [(2, 1)]}, "ends before it starts"),
        ({"max_pause": float("nan")}, "longest pause"),
    ],
)
def test_bad_options_are_refused(loaded, options, saying):
    with pytest.raises(pyspk.UserError, match=saying):
        loaded.diarize(np.zeros(16000), **options)


@pytest.mark.slow
def test_the_ami_recipe(experiment, meetings):
    names = ("dev00", "tst00")
    for name in names:
        wav(f"corpus/{name}/audio/{name}.Mix-Headset.wav", soundfile.read(meetings / f"clips/{name}.ogg")[0])
        lines = [line for line in (meetings / "clips.rttm").read_text().splitlines() if line.split()[1] == name]
        write(f"rttms/{name}.rttm", "\n".join(lines))
    shown = run_script("egs/ami/run.sh", "--corpus", "corpus", "--reference", "rttms", "--models", experiment)
    rows = [line.split() for line in shown.splitlines() if line.startswith("./exp/ami/") or line.startswith("exp/ami/")]
    assert len(rows) == 12, shown
    found, given = (read_rttm(Path(name))["tst00"] for name in ("exp/ami/xvector.known.rttm", "rttms/tst00.rttm"))
    speech, given_speech = (join_spans((turn[:2] for turn in turns), 0.002) for turns in (found, given))
    assert speech == pytest.approx(np.minimum(given_speech, 30), abs=0.002)
    assert [len(speakers(turns)) for turns in read_rttm(Path("exp/ami/relation.known.rttm")).values()] == [2, 4]
    assert "tst00" in Path("exp/ami/protonet.html").read_text()
