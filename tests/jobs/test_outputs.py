"""The one mechanism through which commands write, and the records that let steps skip."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pyspk.jobs.outputs import Outputs
from pyspk.jobs.records import Step
from pyspk.util.errors import UserError
from tests.helpers import visible_files, write


def publish(files, **options):
    with Outputs(Path("out"), "test", **options).writing() as folder:
        for name, content in files.items():
            write(folder / name, content)


def test_only_own_unchanged_files_are_deleted():
    write("out/in-the-way", "theirs")
    write("out/notes", "theirs")
    publish({"a": "1", "b": "1", "sub/gone": "1", "in-the-way": "1"})
    write("out/b", "2")
    publish({"a": "3", "b": "3"})
    expected = {"a": b"3", "b": b"3", "notes": b"theirs", "old-1/in-the-way": b"theirs", "old-2/b": b"2"}
    assert visible_files("out") == expected and not Path("out/sub").exists()


def test_a_link_is_moved_aside_and_its_target_is_left_alone():
    Path("out").mkdir()
    Path("out/a").symlink_to(write("precious", "1").absolute())
    publish({"a": "2"})
    assert Path("precious").read_text() == "1" and Path("out/old-1/a").is_symlink()


def test_a_failure_leaves_the_earlier_outputs():
    publish({"a": "1", "b": "1"})
    with pytest.raises(OSError, match="full"), Outputs(Path("out"), "test").writing() as folder:
        write(folder / "a", "2")
        raise OSError("full")
    assert visible_files("out") == {"a": b"1", "b": b"1"}


def test_an_input_is_refused_under_any_name():
    os.link(write("out/a", "1"), "input")
    with pytest.raises(UserError, match="also an input"):
        publish({"a": "2"}, reads=[Path("input")])
    assert visible_files("out") == {"a": b"1"}


@pytest.mark.parametrize("renames", [1, 2, 3])
def test_a_crash_during_the_swap_mixes_nothing_and_is_finished_later(monkeypatch, renames):
    def run(version):
        Step(Path("out"), "test", inputs={"v": version}).run(lambda f: [write(f / n, version).name for n in "ab"])

    run("1")
    replace, calls = Path.replace, iter(range(99))

    def crashing(path, target):
        if next(calls) == renames:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", crashing)
        run("2")
    assert b"1" not in visible_files("out").values()
    run("2")
    assert visible_files("out") == {"a": b"2", "b": b"2"}


def test_a_step_skips_until_something_changes(monkeypatch):
    def runs(value=1, directory="out"):
        return Step(Path(directory), "test", inputs={"value": value}).run(lambda folder: write(folder / "a", "x").name)

    assert [runs(), runs(), runs(2), runs(2)] == [True, False, True, False]
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    assert not runs(2, "copy")
    Path("out/a").unlink()
    assert runs(2)
    monkeypatch.setenv("PYSPK_FORCE", "once")
    assert [runs(2), runs(2)] == [True, False]


def test_a_record_cannot_name_files_elsewhere():
    publish({"a": "1"})
    record = json.loads(Path("out/.pyspk/test.json").read_text())
    record["files"]["../precious"] = record["files"]["a"]
    write("out/.pyspk/test.json", json.dumps(record))
    write("precious", "1")
    with pytest.raises(UserError, match="outside"):
        publish({"a": "2"})
    assert Path("precious").is_file()
