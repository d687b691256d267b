"""Overlap, quick turns, channels, transcripts and linking, with the real segmentation network and CAM++."""

import json
import pickle
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
import soxr

import pyspk
from benchmarks.conversations import RATE, Voice, read_speakers
from pyspk.diarization import network_source
from pyspk.diarization.der import compare
from pyspk.diarization.rttm import read_rttm
from pyspk.diarization.turns import Turn, join_spans
from pyspk.inference.local_speakers import LocalSpeakerFinder
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import SystemChoice
from tests.helpers import wav, write


@pytest.fixture(scope="module")
def say(libri7):
    """Float samples in which each (start, end, number of a speaker) is spoken. A negative number is on channel 1."""
    files = list(read_speakers(libri7 / "dev").values())

    def say(*turns, channels=1, seed=0):
        samples = np.zeros((int((max(turn[1] for turn in turns) + 0.3) * RATE), channels))
        voices = {speaker: Voice(files[abs(speaker)], np.random.default_rng(seed)) for *_, speaker in turns}
        for start, end, speaker in turns:
            wave = voices[speaker].say(end - start)[0] / 32768
            samples[int(start * RATE) :, int(speaker < 0)][: len(wave)] += wave
        return samples + 3e-4 * np.random.default_rng(0).standard_normal(samples.shape)

    return say


def der(script, found):
    reference = [Turn(start, end, str(speaker)) for start, end, speaker in script]
    return compare(reference, found, collar=0.25).errors.der


def test_both_speakers_are_found_in_overlap(loaded, say):
    script = [(0, 7, 1), (4, 11, 2)]
    found = loaded.diarize(say(*script), max_pause=1)
    assert {turn.speaker for turn in found if turn.start < 5 < 6 < turn.end} == {"speaker1", "speaker2"}
    assert der(script, found) < 10 < der(script, loaded.diarize(say(*script), max_pause=1, segmentation="silero"))


@pytest.mark.parametrize("pause", [0, 0.5])
@pytest.mark.parametrize(("seconds", "turns"), [(3, 2), (1.5, 6)])
def test_quick_exchanges(loaded, say, seconds, turns, pause):
    script = [(n * (seconds + pause), n * (seconds + pause) + seconds, 3 + n % 2) for n in range(turns)]
    found = loaded.diarize(say(*script), max_pause=1)
    assert len(found.speakers) == 2 and der(script, found) < 20


def test_a_call_with_crosstalk_and_two_people_at_one_end(loaded, say):
    script = [(0, 6, 1), (4, 9, -2), (9.5, 14, -5)]
    call = say(*script, channels=2)
    found = loaded.diarize(call + 0.15 * call[:, ::-1], max_pause=1)
    assert len(found.speakers) == 3 and der(script, found) < 10


def test_opposite_polarity_at_another_rate(loaded, say):
    wave = soxr.resample(say((0, 4, 1), (4, 8, 2)), RATE, 44100)
    assert len(loaded.diarize(wav("talk.wav", np.hstack([wave, -wave]), 44100)).speakers) == 2


@pytest.mark.parametrize("segmentation", [None, "silero"])
def test_segments_as_short_as_words(loaded, say, segmentation):
    words = [(start, start + 0.25) for start in np.arange(0, 10, 0.3125)]
    found = loaded.diarize(say((0, 5, 1), (5, 10, 2)), segments=[*words, (3, 3), (99, 100)], segmentation=segmentation)
    assert [turn[:2] for turn in found] == words
    assert sum(turn.speaker == ("speaker1" if turn.start < 5 else "speaker2") for turn in found) >= len(words) - 1


def test_long_segments_are_covered_exactly_and_clipped(cli, campplus, say):
    audio = wav("talk.wav", say((0, 4, 1), (6, 10, 2)))
    cli("diarize", "--segments", write("s", "a talk 1 1\nb talk 2 60\nc talk 70 71\n"), campplus, audio, "out")
    found = read_rttm(Path("out"))["talk"]
    assert join_spans(turn[:2] for turn in found).tolist() == [[2, pytest.approx(10.3)]] and "Left out: 1" in cli.log
    assert (found[0].speaker, found[-1].speaker) == ("speaker1", "speaker2")


def test_the_suffix_chooses_the_format(cli, campplus, loaded, say):
    audio = wav("in/talk.wav", say((0, 3, 1), (3.5, 6.5, 2)))
    words = [{"word": " Ready?", "start": 1, "end": 2}, {"word": " Yes.", "start": 4, "end": 5}]
    result = {"segments": [{"start": 1, "end": 5, "text": " Ready? Yes.", "words": words}]}
    transcript = write("text/talk.json", json.dumps(result))
    cli("diarize", "--transcript", transcript, "--html", "page.html", campplus, audio, "out.json")
    assert json.loads(Path("out.json").read_text())["segments"][1] == {
        **{"start": 4, "end": 5, "text": "Yes.", "speaker": "speaker2"},
        "words": [{"word": "Yes.", "start": 4, "end": 5, "speaker": "speaker2"}],
    }
    assert "Ready?" in Path("page.html").read_text() and 'src="in/talk.wav"' in Path("page.html").read_text()
    assert [segment.speaker for segment in loaded.diarize(audio).transcript(result)] == ["speaker1", "speaker2"]
    cli.refuses("diarize", "--transcript", transcript, campplus, audio, transcript, saying="also an input")

    shutil.copy(audio, "in/again.wav")
    cli.refuses("diarize", campplus, "in", "out.srt", saying="name the output {}.srt")
    cli("diarize", "--transcript", "text", campplus, "in", "out/{}.SRT")
    assert Path("out/talk.SRT").read_text().startswith("1\n00:00:01,000 --> 00:00:02,000\nspeaker1: Ready?\n\n2\n")
    assert Path("out/again.SRT").read_text().split()[-1] == "speaker2"


def test_a_voice_keeps_its_label_across_recordings(cli, campplus, loaded, say):
    for seed, (first, second) in enumerate([(1, 2), (3, 1), (2, 3)]):
        wav(f"in/{seed}.wav", say((0, 4, first), (4.5, 8.5, second), seed=seed))
    cli("diarize", "--link", campplus, "in", "out.rttm")
    expected = [["speaker1", "speaker2"], ["speaker3", "speaker1"], ["speaker2", "speaker3"]]
    assert [[turns[0].speaker, turns[-1].speaker] for turns in read_rttm(Path("out.rttm")).values()] == expected
    linked = loaded.link([loaded.diarize(f"in/{seed}.wav") for seed in range(3)])
    assert [list(each.speakers) for each in linked] == expected and linked[1][0].speaker == "speaker3"
    assert list(loaded.link(linked[:1], threshold=-0.9)[0].speakers) == expected[0]


def test_a_diarized_speaker_can_be_enrolled(cli, campplus, say):
    directory = Path(shutil.copytree(campplus, "model"))
    SystemChoice(calibration=Calibration([-15, 30])).write(directory)  # Even odds at a cosine of 0.5.
    model = pyspk.load(directory)
    found = model.diarize(say((0, 4, 1), (4.5, 10.5, 2)), max_pause=1)
    second = pickle.loads(pickle.dumps(found)).speakers["speaker2"]
    assert second.seconds == pytest.approx(6, abs=0.5) and second.embedding.shape == (192,)
    model.enroll("people", "Zoë Lee", second)
    model.enroll("people", "speaker1", say((0, 4, 7)))
    later = wav("later.wav", say((0, 5, 2), (5.5, 9, 3), seed=1))
    assert list(model.diarize(later, enrolments="people").speakers) == ["Zoë Lee", "speaker2"]
    cli("diarize", "--link", "--enrolments", "people", directory, later, "out.rttm")
    assert {turn.speaker for turn in read_rttm(Path("out.rttm"))["later"]} == {"Zoë_Lee", "speaker2"}


def test_without_the_network_silero_steps_in(cli, campplus, say, monkeypatch):
    audio, network = wav("talk.wav", say((0, 4, 1))), network_source.network_file(network_source.DEFAULT_SEGMENTATION)

    def out_of_reach(source, patterns):
        raise pyspk.UserError("the hub is out of reach.")

    monkeypatch.setattr(network_source.hub, "download", out_of_reach)
    assert network_source.load_network(None), "the cached network needs no hub"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    assert "speaker1" in cli("diarize", campplus, audio, "-") and "Using Silero" in cli.log
    assert "speaker1" in cli("diarize", "--segmentation", network, campplus, audio, "-") and "Silero" not in cli.log
    other_graph = next(Path(find_spec("silero_vad").origin).parent.rglob("silero_vad.onnx"))
    for source, saying in (
        ("hf://a/b", "out of reach"),
        ("silerro", "neither silero"),
        (write("cut.onnx", network.read_bytes()[:5000]), "not a complete ONNX file"),
        (other_graph, "not pyannote's"),
    ):
        cli.refuses("diarize", "--segmentation", source, campplus, audio, "-", saying=saying)


def test_the_network_for_gpus_agrees_with_its_graph(say):
    wave = say((0, 4, 1), (3, 9, 2))[:, 0].astype(np.float32)
    on_torch = network_source.load_network(network_source.DEFAULT_SEGMENTATION, gpu="cpu")
    del on_torch._session
    chunks = [wave[: 10 * RATE], wave[2 * RATE : 7 * RATE]]
    assert on_torch(chunks) == pytest.approx(network_source.load_network(None)(chunks), abs=1e-3)


def test_another_architecture_stays_on_its_graph(say):
    model = onnx.load(network_source.network_file(network_source.DEFAULT_SEGMENTATION))
    next(node for node in model.graph.node if node.op_type == "LeakyRelu").attribute[0].f = 0.3
    onnx.save(model, "other.onnx")
    chunks = [say((0, 4, 1))[: 10 * RATE, 0].astype(np.float32)]
    found, expected = (network_source.load_network("other.onnx", gpu)(chunks) for gpu in ("cpu", None))
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_the_network_gives_the_same_in_any_blocks(say, rate):
    network, results = network_source.load_network(network_source.DEFAULT_SEGMENTATION), []
    wave = soxr.resample(32768 * say((2, 6, 1), (12, 14, 2))[:, 0], RATE, rate).astype(np.float32)
    for blocks in (1, 37):
        finder = LocalSpeakerFinder(network, rate)
        for block in np.array_split(wave, blocks):
            finder.add(block)
        results.append(finder.finish())
    assert results[0].activity == pytest.approx(results[1].activity, abs=1e-3)
    times = results[0].seconds(np.flatnonzero(results[0].speech > 0.5))
    assert (times[0], times[times > 9][0]) == pytest.approx((2, 12), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("clips", 20), ("talks", 8.5)])
def test_real_conversations(cli, campplus, meetings, name, most):
    cli("diarize", campplus, meetings / name, "out.rttm")
    assert json.loads(cli("der", "--json", meetings / f"{name}.rttm", "out.rttm"))["der"] < most
