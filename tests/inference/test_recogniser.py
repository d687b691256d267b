"""Enrolling, verifying and identifying. The voices are synthetic embeddings, for a model that scores by cosine."""

import io
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pyspk
from pyspk.inference import gallery_index
from pyspk.model.card import ModelCard
from pyspk.model.weights import save_model
from pyspk.nn.config import NetworkConfig
from pyspk.nn.network import Network
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import SystemChoice
from tests.helpers import ROOT, data_dir, wav, write

SIZE = 192


@pytest.fixture(scope="module")
def cosine_model(built_once):
    def build(path):
        network = Network(NetworkConfig(encoder="xvector-small", layers=[[8, 3, 1]], dense=[SIZE]), 30).eval()
        frontend = ModelCard.read(ROOT / "tests/formats/v1/model").frontend
        save_model(path, ModelCard(network.config, 30, frontend, 25, 10000), network.state_dict())
        SystemChoice(calibration=Calibration([-12, 30])).write(path)  # Even odds at a cosine of 0.4.

    return built_once("cosine-model", build)


@pytest.fixture
def loaded(cosine_model):
    return pyspk.load(cosine_model)


def values(person, take=0, shared=0.0):
    """Two takes of a person have a cosine near 0.8. `shared` makes all people alike."""
    parts = [np.random.default_rng(seed).normal(size=SIZE) for seed in ([1, person], [2, person, take], [3])]
    return (parts[0] + parts[1] / 2 + shared * parts[2]).astype(np.float32)


def said(person, take=0, shared=0.0):
    return pyspk.Embedding(values(person, take, shared), source=f"{person}-{take}")


def test_verifying_against_a_name(cli, cosine_model, loaded):
    loaded.enroll("people", "Ann Lee", [said(1), said(1, 1)])
    result = loaded.verify_enrolled("people", "Ann Lee", said(1, 2))
    assert result.same_speaker and result == loaded.verify([said(1), said(1, 1)], said(1, 2))
    assert loaded.verify_enrolled("people", "Ann Lee", said(2)).same_speaker is False
    pyspk.write_archive("x.ark", {"x": values(1, 2)})
    command = ["verify", "--embeddings", "--enrolments", "people", cosine_model]
    assert json.loads(cli(*command, "--json", "Ann Lee", "x.ark"))["llr"] == pytest.approx(result.llr)
    cli.refuses(*command, "Ann Lea", "x.ark", saying="not enrolled")
    assert "Ann Lee" not in cli.log


def test_the_wrong_voice_is_refused_unless_forced(loaded):
    loaded.enroll("people", "alice", [said(1), said(1, 1)])
    for name, speech, words in (
        ("alice", [said(1, 2), said(2)], "2-0 has another voice than the enrolled recordings of 'alice'"),
        ("bob", [said(2), said(2, 1), said(3), said(3, 1)], "3-0 has another voice"),
        ("carol", said(1, 3), "already enrolled as 'alice'"),
    ):
        with pytest.raises(pyspk.UserError, match=words):
            loaded.enroll("people", name, speech)
    assert pyspk.open_enrolments("people").speakers() == {"alice": 2}
    assert loaded.enroll("people", "alice", [said(1), said(1, 2)]) == 3
    assert loaded.enroll("people", "twin", said(1, 3), force=True) == 1
    assert loaded.enroll("people", "alice", said(1, 4)) == 4


@pytest.mark.parametrize("bad", [np.ones(7), np.zeros(SIZE), np.full(SIZE, np.nan), np.full(SIZE, 1e30), "a.wav"])
def test_a_bad_embedding_is_refused(loaded, bad):
    with pytest.raises(pyspk.UserError, match="embedding"):
        loaded.enroll("people", "alice", pyspk.Embedding(bad))
    assert not Path("people").exists()


def test_audio_that_cannot_be_judged_is_not_enrolled(cosine_model):
    model = shutil.copytree(cosine_model, "model")
    SystemChoice(calibration=Calibration([-12, 30], least_frames=50)).write(Path(model))
    with pytest.raises(pyspk.UserError, match="only 20 frames"):
        pyspk.load(model).enroll("people", "alice", pyspk.Embedding(values(1), 20), force=True)


def test_enrolling_a_table_goes_on_past_a_refusal(cli, cosine_model):
    takes = {"a1": values(1), "a2": values(1, 1), "b1": values(2), "c1": values(1, 2), "extra": values(9)}
    pyspk.write_archive("x/xvector.ark", takes)
    write("x/utt2num_frames", "a1 250\n")
    write("utt2spk", "a1 Ann Lee\na2 Ann Lee\nb1 bob\nc1 carol\n")
    for _ in range(2):
        cli.refuses("enroll-all", "--utt2spk", "utt2spk", cosine_model, "people", "x/xvector.ark", saying="carol")
        assert cli("enrolled", "people") == "Ann Lee 2\nbob 1\n"
    assert cli("enrolled", "people", "Ann Lee") == "1 250 a1\n2 400 a2\n"
    lines = cli("identify", "--embeddings", "--top", 2, cosine_model, "people", "x/xvector.ark").splitlines()
    assert lines[3].startswith("c1: Ann Lee (") and "then bob" in lines[3] and lines[4].startswith("extra: unknown")


def test_enrolling_a_folder_or_a_data_directory(cli, corpus, cosine_model, loaded):
    first, second, third = sorted(path for path in (corpus / "test").rglob("*.*") if path.is_file())[:3]
    for name, source in {"Ann Lee/1": first, "Ann Lee/2": second, "bob/1": third}.items():
        write(f"folder/{name}{source.suffix}", source.read_bytes())
    write("folder/bob/broken.wav", "no audio")
    wav("folder/mute/1.wav", np.zeros(16000))
    cli.refuses("enroll-all", "--force", cosine_model, "people", "folder", saying="mute")
    assert "broken" in cli.log and cli("enrolled", "people") == "Ann Lee 2\nbob 1\n"
    cut = data_dir("cut", wav_scp={"r": third}, segments="u r 0 -1\n", utt2spk="u bob\n")
    assert loaded.enroll_all("people", cut, force=True).enrolled == {"bob": 1}  # It is the recording that he has.


def test_the_index_follows_other_processes_and_replaced_directories(loaded, cosine_model, monkeypatch):
    monkeypatch.setattr(gallery_index, "_BLOCK_ROWS", 64)
    other, people = pyspk.load(cosine_model), pyspk.open_enrolments("people")
    other.enroll_all("people", {f"p{n}": said(n) for n in range(300)}, force=True)
    shutil.copytree("people", "backup")

    def named(*persons):
        return [loaded.identify("people", said(person, 1)).speaker for person in persons]

    assert named(0, 63, 299, 300) == ["p0", "p63", "p299", None]
    assert [len(loaded.identify("people", said(0), **top).candidates) for top in ({}, {"top": 200})] == [5, 200]
    people.forget("p63"), people.rename("p0", "zero"), other.enroll("people", "p300", said(300))
    assert named(0, 63, 299, 300) == ["zero", None, "p299", "p300"]
    shutil.copyfile("backup/enrolments.db", "people/enrolments.db")
    for person in range(301, 304):  # As many changes as the replaced database had.
        other.enroll("people", f"p{person}", said(person))
    assert named(0, 63, 300, 301) == ["p0", "p63", None, "p301"]


def test_the_threshold_follows_the_gallery_and_not_the_head_count(loaded):
    """Impostors here have a cosine near 0.45, which the calibration accepts."""
    assert loaded.verify(said(1, shared=1), said(2, shared=1)).llr > -3
    loaded.enroll_all("people", {f"p{n}": said(n, shared=1) for n in range(100)}, force=True)

    def shares_named():
        results = [loaded.identify("people", said(person, 1, shared=1)) for person in range(200)]
        known = [result.speaker == f"p{person}" for person, result in enumerate(results[:100])]
        return np.mean(known), np.mean([result.speaker is not None for result in results[100:]])

    known, impostors = shares_named()
    assert known >= 0.97 and impostors <= 0.03
    loaded.enroll_all("people", {f"unlike{n}": said(n) for n in range(1000, 4000)}, force=True)
    known, impostors = shares_named()
    assert known >= 0.97 and impostors <= 0.03


def test_threads_cannot_enrol_one_voice_under_two_names(loaded):
    def enrol(number):
        try:
            loaded.enroll("people", f"name{number}", said(number % 6, number))
        except pyspk.UserError as error:
            assert "already enrolled" in str(error)
        return loaded.identify("people", said(number % 6, 99)).speaker

    with ThreadPoolExecutor(6) as pool:
        named = list(pool.map(enrol, range(24)))
    assert named == named[:6] * 4 and sorted(named[:6]) == list(pyspk.open_enrolments("people").speakers())


def test_the_manuals_web_service(cosine_model, corpus):
    shutil.copytree(cosine_model, "exp/final")
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL), {}
    exec(next(block for block in blocks if "def app(" in block), names)

    def call(method, name, body=b""):
        statuses, path = [], f"/{name}".encode().decode("latin-1")
        request = {"REQUEST_METHOD": method, "PATH_INFO": path, "CONTENT_LENGTH": str(len(body))}
        [answer] = names["app"](request | {"wsgi.input": io.BytesIO(body)}, lambda status, _: statuses.append(status))
        return int(statuses[0][:3]), json.loads(answer)

    audio = min(path for path in (corpus / "test").rglob("*.*") if path.is_file()).read_bytes()
    assert call("PUT", "Zoë Lee", audio) == (200, {"recordings": 1})
    assert call("POST", "Zoë Lee", audio) == (200, {"same_speaker": True, "reason": None})
    assert call("POST", "", audio) == (200, {"speaker": "Zoë Lee", "reason": None})
    assert call("POST", "Zoë Lee", b"no audio")[0] == call("PUT", "", audio)[0] == 400
    assert call("DELETE", "Zoë Lee") == (200, {"forgotten": 1}) and call("POST", "Zoë Lee", audio)[0] == 400
