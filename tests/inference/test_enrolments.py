"""The enrolment store. Voiceprints are personal data."""

import json
import os
import re
import resource
import shutil
import signal
import sqlite3
import stat
import time
import traceback
import unicodedata
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyspk
from pyspk.inference.enrolments import Enrolments, new_name
from pyspk.inference.voices import Voice
from pyspk.kaldi.tables import read_arrays
from pyspk.util.errors import UserError
from pyspk.util.files import remove
from tests.helpers import ROOT, quick, table, write

FORMATS = ROOT / "tests/formats"


def voice(seed, size=192):
    return Voice(np.random.default_rng(seed).normal(size=size).astype(np.float32), 100 + seed)


def add(name, *seeds, size=192):
    store = Enrolments("people", None if Path("people/enrolments.json").exists() else "model")
    name = new_name(name)
    store.create()
    with store.changing() as db:
        db.add(name, [(voice(seed, size), f"file{seed}.wav") for seed in seeds])


@pytest.fixture
def people():
    add("alice", 1)
    add("bob", 2, 3)
    return pyspk.open_enrolments("people")


def all_bytes():
    return b"".join(path.read_bytes() for path in sorted(Path("people").rglob("*")))


def has_trace(content, name, *seeds, size=192):
    """Even a part of an embedding counts."""
    embeddings = [voice(seed, size).embedding.tobytes() for seed in seeds]
    parts = [embedding[start : start + 8] for embedding in embeddings for start in (0, len(embedding) // 2, -9)]
    parts = [name.encode(), *(f"file{seed}.wav".encode() for seed in seeds), *filter(None, parts)]
    return any(part in content for part in parts)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_only_the_owner_can_read_them_or_their_export(request):
    umask = os.umask(0)
    request.addfinalizer(lambda: os.umask(umask))
    people = request.getfixturevalue("people")
    people.export("out")
    with people.changing() as db:
        db.add("carol", [(voice(4), "")])
        files = [path for path in [*Path("people").iterdir(), *Path("out").glob("[!.]*")] if path.stat().st_size]
        assert len(files) == 6 and set(map(mode, files)) == {0o600} and mode("people") == 0o700


def test_listing_renaming_and_forgetting(cli, people):
    assert cli("enrolled", "people") == "alice 1\nbob 2\n" and "bob" in people and "carol" not in people
    assert cli("enrolled", "people", "bob") == "2 102 file2.wav\n3 103 file3.wav\n"
    cli.refuses("forget", "people", "alise", saying="Did you mean 'alice'")
    cli.refuses("forget", "--recording", 1, "people", "bob", saying="no recording 1")
    cli.refuses("rename", "people", "bob", "alice", saying="already enrolled")
    cli("rename", "people", "bob", "Robert Lee")
    assert has_trace(all_bytes(), "nobody", 2)
    cli("forget", "--recording", 2, "people", "Robert Lee")
    cli("forget", "people", "alice")
    assert not has_trace(all_bytes(), "alice", 1) and not has_trace(all_bytes(), "bob", 2)
    assert json.loads(cli("enrolled", "--json", "people")) == {"Robert Lee": 1}
    assert people.forget("Robert Lee", recording=3) == 1
    assert cli("enrolled", "people") == "" and not has_trace(all_bytes(), "Robert", 3)
    cli.refuses("forget", ".", "alice", saying="holds no enrolments")


@pytest.mark.parametrize(("size", "people"), [(4, 1500), (1100, 20)])
def test_no_byte_stays_however_the_pages_were_rearranged(size, people):
    """Deleting rows of varying sizes, even with secure_delete, leaves a copy of about one in two thousand."""
    rng, enrolled, gone = np.random.default_rng(0), {}, {}
    add("first", 1, size=size)
    store = Enrolments("people")
    for _ in range(8):
        with store.changing() as db:
            for number in rng.integers(10**12, size=people):
                name = f"<{number}{'.' * (number % 150)}>"
                enrolled[name] = rng.normal(size=size).astype(np.float32)
                db.add(name, [(Voice(enrolled[name], 100), name + "/" * (number % 1500))])
            for name in rng.permutation(list(enrolled))[: 3 * people // 4].tolist():
                db.erase(speaker := db.find(name), [each.id for each in db.recordings(speaker)])
                gone[name] = enrolled.pop(name)
    content = all_bytes()
    assert set(re.findall(rb"<\d{5,}\.*>", content)) == {name.encode() for name in enrolled}
    erased = set(np.concatenate(list(gone.values())).view(np.int64).tolist())
    for offset in range(8):  # Not even two numbers of an embedding.
        words = np.frombuffer(content, np.int64, len(content) // 8 - 1, offset)
        assert erased.isdisjoint(words[words != 0].tolist())
    assert store.speakers() == dict.fromkeys(["first", *enrolled], 1)
    assert sqlite3.connect("people/enrolments.db").execute("PRAGMA freelist_count").fetchone() == (0,)


@pytest.mark.parametrize("name", ["x" * 5000, "", " ", "a\nb", "a\tb", "a\0", "unknown", "caf\udce9", 7])
def test_a_bad_name_changes_nothing(people, name):
    before = all_bytes()
    with pytest.raises(UserError, match="name"):
        people.rename("bob", name)
    assert all_bytes() == before


def test_spellings_of_a_name_are_one_person(people):
    composed, decomposed = (unicodedata.normalize(form, "Zoë Lee") for form in ("NFC", "NFD"))
    for seed, name in enumerate([composed, decomposed, " Zoë\u00a0 Lee ", "Zoë_Lee"]):
        add(name, seed)
    assert people.speakers()[composed] == 4 and people.forget(decomposed) == 4


@quick
@given(st.text(st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from("-1/.['%"), min_size=1, max_size=60))
def test_any_name_comes_back(name):
    remove(Path("people"))
    add(name, 1, 2)
    assert Enrolments("people").speakers() == {unicodedata.normalize("NFC", name): 2}


def test_kaldi_reads_the_export(cli, kaldi, people):
    add("Ann Lee", 4)
    cli("export-enrolments", "people", "out")
    kaldi("copy-vector scp,s:out/spk_xvector.scp ark:copy.ark; copy-int-vector ark:out/num_utts.ark ark,t:counts")
    means = table("copy.ark")
    assert list(means) == ["Ann_Lee", "alice", "bob"] and Path("counts").read_text().split()[1::2] == ["1", "1", "2"]
    assert means["bob"] == pytest.approx((voice(2).embedding + voice(3).embedding) / 2)
    cli.refuses("export-enrolments", "people", "people", saying="holds enrolments")


def test_a_folder_is_never_taken_over():
    write("people/.profile", "mine")
    with pytest.raises(UserError, match="other files"):
        add("alice", 1)
    Path("people/.profile").unlink()
    for shared in (0o1777, 0o777, 0o2775):
        Path("people").chmod(shared)
        with pytest.raises(UserError, match="shared with other users"):
            add("alice", 1)
        assert mode("people") == shared and not list(Path("people").iterdir())
    Path("people").chmod(0o755)
    add("alice", 1)
    assert mode("people") == 0o755 and mode("people/enrolments.db") == 0o600


def test_a_recordings_bandwidth_is_kept(people):
    with people.changing() as db:
        db.add("carol", [(Voice(voice(4).embedding, 100, narrowband=band), "") for band in (True, None, False)])
        assert [each.narrowband for each in next(db.voices([db.find("carol")]))[1]] == [True, None, False]


def stored_voices():
    with Enrolments("people").reading() as db:
        voices = db.voices(list(db.names().values()))
        return {name: [(each.frames, each.embedding.tolist()) for each in own] for name, own in voices}


@pytest.mark.parametrize("sample", ["v2", "v3"])
def test_a_stored_sample_opens(sample):
    shutil.copytree(FORMATS / sample / "enrolments", "people")
    expected = {"Zoë": [1, 2], "b-2": [3]}
    assert stored_voices() == {name: [(100 + n, list(range(n, n + 6))) for n in own] for name, own in expected.items()}


@pytest.mark.parametrize("release", ["v1", "v2"])
@pytest.mark.parametrize("file_mode", [0o600, 0o640])
def test_a_released_directory_migrates_whole_at_its_first_change(release, file_mode):
    shutil.copytree(FORMATS / release / "enrolments", "people")
    for path in Path("people").iterdir():
        path.chmod(file_mode)
    shutil.copyfile("people/xvector.ark", "people/.xvector.ark.77.tmp")  # As a killed process left it.
    expected, before = {}, all_bytes()
    for key, embedding in read_arrays("people/xvector.ark"):
        name, _, frames = key.rsplit("-", 2)
        expected.setdefault(name, []).append((int(frames), embedding.tolist()))
    assert stored_voices() == expected and all_bytes() == before
    add("new", 5, size=6)
    Enrolments("people").forget("new")
    assert stored_voices() == expected
    Enrolments("people").forget(first := min(expected))
    assert first.encode() not in all_bytes() and np.float32(expected[first][0][1]).tobytes() not in all_bytes()
    files = {path.name: mode(path) for path in Path("people").glob("[!.]*")}
    assert files == {"enrolments.json": file_mode, "enrolments.db": file_mode}


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("room", [100, 10_000, 60_000])
@pytest.mark.parametrize("sample", ["v2", "v3"])
def test_a_full_disk_changes_nothing(sample, room):
    shutil.copytree(FORMATS / sample / "enrolments", "people")
    before = stored_voices()
    with files_limited_to(room), pytest.raises(UserError, match="is as it was. Check that the disk has room"):
        add("carol", *range(100))
    assert stored_voices() == before and not has_trace(all_bytes(), "carol", 0, 50, 99)


def test_a_damaged_database_is_named(cli, people):
    write("people/enrolments.db", b"junk" * 2000)
    cli.refuses("enrolled", "people", saying=["enrolments.db", "damaged"])
    cli.refuses("forget", "people", "bob", saying=["enrolments.db", "damaged"])


def in_child(work):
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def churn(prefix, acknowledge, rounds):
    """Enrols one person after another, and forgets every other one."""
    for number in rounds:
        add(f"<{prefix}{number}>", *range(3 * number, 3 * number + 3))
        acknowledge(b"e")
        if number % 2:
            Enrolments("people").forget(f"<{prefix}{number}>")
            acknowledge(b"f")


@pytest.mark.parametrize("start", ["new", "v2"])
def test_a_kill_at_any_moment_loses_nothing_and_leaves_nothing(start):
    for delay in np.random.default_rng(0).exponential(0.008, 20):
        remove(Path("people"))
        if start != "new":
            shutil.copytree(FORMATS / start / "enrolments", "people")
        reader, writer = os.pipe()
        child = in_child(lambda: (os.write(writer, b"s"), churn("p", lambda b: os.write(writer, b), count())))  # noqa: B023
        os.read(reader, 1)
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        os.close(writer)
        done = os.read(reader, 1 << 16)
        os.close(reader)

        add("next", 1000)
        found, content, enrolled = Enrolments("people").speakers(), all_bytes(), done.count(b"e")
        assert start == "new" or (found["Zoë"], found["b-2"]) == (2, 1)
        for number in range(enrolled + 1):
            name = f"<p{number}>"
            if number < enrolled and number % 2 == 0:
                assert name in found
            if number % 2 and number // 2 < done.count(b"f"):
                assert name not in found
            # Whatever was under way is either whole or gone.
            assert found.get(name) == 3 or not has_trace(content, name, *range(3 * number, 3 * number + 3))
        assert sorted(path.name for path in Path("people").iterdir()) == [".lock", "enrolments.db", "enrolments.json"]


@pytest.mark.parametrize("start", ["new", "v2"])
def test_processes_at_once_lose_nothing(start):
    if start != "new":
        shutil.copytree(FORMATS / start / "enrolments", "people")
    children = [in_child(lambda prefix=prefix: churn(prefix, len, range(8))) for prefix in "abcd"]
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    expected = {f"<{prefix}{number}>": 3 for prefix in "abcd" for number in (0, 2, 4, 6)}
    assert Enrolments("people").speakers() == expected | ({} if start == "new" else {"Zoë": 2, "b-2": 1})
    assert not has_trace(all_bytes(), "<a1>", 3, 4, 5)
