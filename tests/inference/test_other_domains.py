"""CAM++, calibrated on read English, on other people's recordings."""

import dataclasses
import io
import json
import os
import re
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import soundfile

import pyspk
from pyspk.cli.main import run
from pyspk.data.opening import open_data
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.voices import Voice
from pyspk.kaldi.text_tables import read_counts
from pyspk.scoring.choice import SystemChoice
from tests.conftest import _lacking
from tests.helpers import wav

RATE = 16000


@pytest.fixture(scope="module")
def imported(built_once):
    if not (weights := os.environ.get("PYSPK_CAMPPLUS")):
        _lacking("real weights", "set PYSPK_CAMPPLUS to 3D-Speaker's campplus_cn_en_common.pt")

    def build(path):
        assert run(["import-model", weights, str(path)]) == 0
        pyspk.load(path)  # Copies then share its graph.

    return built_once("imported-campplus", build)


def speakers_of_train(libri7, target, speakers, files):
    data = open_data(libri7 / "train")
    several = [own for own in data.spk2utt().values() if len(own) > 8]
    data.subset([key for own in several[speakers] for key in own[:: len(own) // files][:files]]).write(target)
    return target


@pytest.fixture(scope="module")
def calibrated(built_once, imported, libri7):
    def build(root):
        shutil.copytree(imported, root / "model")
        assert run(["calibrate", str(root / "model"), str(speakers_of_train(libri7, root / "data", slice(16), 3))]) == 0

    return built_once("calibrated-campplus", build) / "model"


@pytest.fixture(scope="module")
def loaded(calibrated):
    return pyspk.load(calibrated)


@pytest.fixture(scope="module")
def children(others):
    """Three files of each."""
    ages = read_counts(others / "learners.spk2age")
    return [sorted((others / "learners" / name).iterdir())[:3] for name in sorted(ages) if ages[name] <= 12]


@pytest.fixture(scope="module")
def speech(libri7):
    def get(speaker, seconds, chapter=0):
        files = sorted(sorted((libri7 / "dev" / str(speaker)).iterdir())[chapter].iterdir())
        return np.resize(np.concatenate([soundfile.read(file, dtype="float32")[0] for file in files]), seconds * RATE)

    return get


def shares(directory, speakers):
    """Of impostors and of targets: those accepted, and those whose ratio alone reaches the threshold."""
    model = LoadedModel(Path(directory))
    voices = model.voices([file for own in speakers for file in own])
    labels = np.repeat(range(len(speakers)), len(speakers[0]))
    llrs, accepted = model.decider.verify_all(voices, voices)
    is_impostor = labels[:, None] != labels
    is_target = ~is_impostor & ~np.eye(len(labels), dtype=bool)
    by_ratio = llrs >= model.choice.calibration.margin
    return accepted[is_impostor].mean(), accepted[is_target].mean(), by_ratio[is_impostor].mean()


def test_children_are_not_taken_for_each_other(calibrated, children):
    impostors, targets, impostors_by_ratio = shares(calibrated, children[:24])
    assert impostors <= 0.05 < impostors_by_ratio and targets >= 0.7


def test_a_calibration_of_version_2_is_safe_too(calibrated, children):
    stored = json.loads((Path(shutil.copytree(calibrated, "model")) / "system.json").read_text())
    new = stored["calibration"]
    old = {key: new[key] for key in ("weights", "measures", "score_only", "channels", "least_frames")}
    old |= {"caution": new["margin"], "stranger_llrs": new["impostor_llrs"]}
    Path("model/system.json").write_text(json.dumps(stored | {"format_version": 2, "calibration": old}))
    impostors, targets, _ = shares("model", children[:24])
    assert impostors <= 0.05 and targets >= 0.7
    assert SystemChoice.read(Path("model")).calibration.ranges["duration"][1] == pytest.approx(np.log(1000))


def test_no_decision_says_how_to_adapt(loaded, children):
    results = (loaded.verify(first[0], second[0]) for first, second in combinations(children[:12], 2))
    result = next(result for result in results if result.llr >= result.threshold and not result.same_speaker)
    assert result.same_speaker is None and "calibrate --unlabelled" in result.reason


def test_unlabelled_recordings_give_an_imported_model_decisions(cli, imported, children):
    model = Path(shutil.copytree(imported, "model"))
    heap = [file for own in children[::2] for file in own]
    heap += sorted(children[0][0].parent.iterdir())[3:]  # One of them speaks many times.
    Path("heap").mkdir()
    for number, file in enumerate([*heap, *heap[:9]]):
        shutil.copy(file, f"heap/{number}.ogg")
    report = cli("calibrate", "--unlabelled", model, "heap")
    assert re.search(r"accepts [\d.]+% of impostors and [\d.]+% of targets", report)
    assert len(SystemChoice.read(model).calibration.cohort.members) <= len(heap) - 8  # Few of the many are kept.
    impostors, targets, _ = shares(model, children[1::2])
    assert impostors <= 0.02 and targets >= 0.85
    assert cli("calibrate", "--unlabelled", model, "heap") == report and "up to date" in cli.log


def test_a_heap_of_few_voices_is_refused(cli, imported, children):
    model = Path(shutil.copytree(imported, "model"))
    shutil.copytree(children[0][0].parent, "heap")
    cli.refuses("calibrate", "--unlabelled", model, "heap", saying="Add recordings of more people")
    assert SystemChoice.read(model).calibration is None


def test_too_few_speakers_replace_no_calibration(cli, calibrated, libri7):
    model = Path(shutil.copytree(calibrated, "model"))
    before = (model / "system.json").read_bytes()
    cli.refuses("calibrate", model, speakers_of_train(libri7, Path("two"), slice(20, 22), 2), saying="at least 4")
    four = speakers_of_train(libri7, Path("four"), slice(20, 24), 2)
    assert "Kept the calibration" in cli("calibrate", model, four)
    assert (model / "system.json").read_bytes() == before
    assert "left out of the fit" in cli("calibrate", "--force", model, four)
    assert (model / "system.json").read_bytes() != before


def test_copies_of_a_file_count_once(cli, imported, children):
    for speaker, own in enumerate(children[:4]):
        Path(f"data/{speaker}").mkdir(parents=True)
        for copy in range(3):
            shutil.copy(own[0], f"data/{speaker}/{copy}.ogg")
    cli.refuses("calibrate", shutil.copytree(imported, "model"), "data", saying="There are 4, and 0 of those")


def test_more_speech_than_the_calibration_saw_does_not_lower_the_ratio(calibrated, speech):
    model = LoadedModel(calibrated)
    enrolled, tested = model.voices([speech(3536, 10), speech(3536, 10, chapter=1)])

    def verify(frames, recordings=1):
        return model.decider.verify(
            [Voice(enrolled.embedding, frames)] * recordings, dataclasses.replace(tested, frames=frames)
        )

    assert verify(30_000).llr == pytest.approx(verify(1000).llr) == pytest.approx(verify(1000, recordings=50).llr)
    assert verify(30_000).same_speaker and verify(200).llr != pytest.approx(verify(1000).llr)


def test_a_recording_with_two_voices_gets_no_decision_and_is_not_enrolled(loaded, speech):
    first, second = (np.concatenate([speech(1919, 10), speech(caller, 5)]) for caller in (1272, 1462))
    result = loaded.verify(first, second)
    assert result.same_speaker is None and "several voices" in result.reason
    with pytest.raises(pyspk.UserError, match="several voices"):
        loaded.enroll("people", "caller", first)
    loaded.enroll("people", "announcer", speech(1919, 10))
    found = loaded.identify("people", first)
    assert found.speaker is None and "several voices" in found.reason


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def test_the_channel_with_the_speech_is_used(loaded, speech):
    enrolled, own, other = speech(3536, 6), speech(3536, 6, chapter=1), speech(1272, 6)
    mono = loaded.verify(enrolled, wav("mono.wav", own))
    for first_channel in (np.zeros_like(own), own / 30):
        stereo = wav("stereo.wav", np.column_stack([first_channel, own]))
        assert loaded.verify(enrolled, stereo) == loaded.verify(enrolled, Pipe(stereo.read_bytes())) == mono
    result = loaded.verify(enrolled, wav("call.wav", np.column_stack([other, own])))
    assert mono.same_speaker and result.same_speaker is None and "--channel" in result.reason
