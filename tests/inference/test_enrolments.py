"""Voiceprints are personal data."""

import json
import os
import stat
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyspk.inference import enrolments
from pyspk.inference.enrolments import Enrolments
from pyspk.inference.voices import Voice
from pyspk.util.errors import UserError
from pyspk.util.files import remove
from tests.helpers import quick, write


def voice(seed):
    return Voice(np.random.default_rng(seed).normal(size=8).astype(np.float32), 100 + seed)


@pytest.fixture
def people():
    store = Enrolments(Path("people"), "model")
    store.add("alice", [voice(1)])
    store.add("bob", [voice(2), voice(3)])
    return store


def all_bytes():
    return b"".join(path.read_bytes() for path in sorted(Path().rglob("*")) if path.is_file())


def test_only_the_owner_can_read_them(request):
    umask = os.umask(0)
    request.addfinalizer(lambda: os.umask(umask))
    request.getfixturevalue("people").forget("alice")
    assert stat.S_IMODE(Path("people").stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("people").iterdir() if path.stat().st_size} == {0o600}


def test_listing_and_forgetting_leave_no_trace(cli, people):
    assert cli("enrolled", "people") == "alice 1\nbob 2\n"
    write("people/.xvector.ark.77.tmp", Path("people/xvector.ark").read_bytes())  # As a killed process leaves it.
    assert voice(1).embedding.tobytes() in all_bytes()
    cli.refuses("forget", "people", "alise", saying="Did you mean 'alice'")
    cli("forget", "people", "alice")
    assert b"alice" not in all_bytes() and voice(1).embedding.tobytes() not in all_bytes()
    assert json.loads(cli("enrolled", "--json", "people")) == {"bob": 2}
    cli("forget", "people", "bob")
    assert cli("enrolled", "people") == "" and people.add("carol", [voice(4)]) == 1


def test_forgetting_again_finishes_after_a_crash(people, monkeypatch):
    def write_only_the_record(path, records, write_arrays=enrolments.write_arrays):
        if path.name != "xvector.ark":
            raise KeyboardInterrupt
        write_arrays(path, records)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(enrolments, "write_arrays", write_only_the_record)
        people.forget("alice")
    assert b"alice" in all_bytes()
    with pytest.raises(UserError, match="not enrolled"):
        people.forget("alice")
    assert b"alice" not in all_bytes()


@pytest.mark.parametrize("name", ["x" * 5000, "", "Ann Lee", "a\nb", "a\0", "unknown", "caf\udce9"])
def test_a_bad_name_changes_nothing(people, name):
    before = all_bytes()
    with pytest.raises(UserError, match="name"):
        people.add(name, [voice(4)])
    assert all_bytes() == before


def test_two_spellings_of_a_name_are_one_person(people):
    composed, decomposed = (unicodedata.normalize(form, "Zoë") for form in ("NFC", "NFD"))
    assert [people.add(composed, [voice(4)]), people.add(decomposed, [voice(5)])] == [1, 2]
    assert people.forget(decomposed) == 2


@quick
@given(
    st.text(st.characters(categories=["L", "M", "N", "P", "S"]) | st.sampled_from("-1/.["), min_size=1, max_size=200)
)
def test_any_name_comes_back(name):
    remove(Path("people"))
    Enrolments(Path("people"), "model").add(name, [voice(1), voice(2)])
    [(found, voices)] = Enrolments(Path("people")).speakers().items()
    assert found == unicodedata.normalize("NFC", name) and [own.frames for own in voices] == [101, 102]


def test_enrolments_at_the_same_time_are_all_kept():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: Enrolments(Path("people"), "model").add(f"s{n}", [voice(n)]), range(24)))
    assert len(Enrolments(Path("people")).speakers()) == 24
