"""The one mechanism through which commands write, and the records that let steps skip."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

from pyspk.jobs.keeping import move_aside
from pyspk.jobs.outputs import Outputs, check_output_file, writing_file
from pyspk.jobs.records import Step
from pyspk.kaldi.tables import ark_and_scp, write_arrays
from pyspk.util.errors import UserError
from pyspk.util.files import write_bytes
from tests.helpers import ROOT, table, visible_files, write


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


def write_file(path, content):
    with writing_file(Path(path)) as staged:
        write(staged, content)


def as_released(record):
    """Format 2 kept the record of a single file beside those of steps."""
    content = json.loads(Path(record).read_text()) | {"format_version": 2}
    Path(record).unlink()
    write(Path("out/.pyspk", Path(record).name), json.dumps(content))


@pytest.mark.parametrize("released", [False, True])
def test_a_file_named_like_a_step_leaves_the_steps_files(released):
    publish({"a": "1"})
    if released:
        as_released("out/.pyspk/test.json")
    write_file("out/test", "turns")
    assert visible_files("out") == {"a": b"1", "test": b"turns"}
    publish({"a": "2"})
    assert visible_files("out") == {"a": b"2", "test": b"turns"}


def test_a_released_record_of_a_file_is_not_taken_for_a_steps():
    write_file("out/test", "1")
    as_released("out/.pyspk/files/test.json")
    write_file("out/test", "2")
    assert visible_files("out") == {"test": b"2"}
    as_released("out/.pyspk/files/test.json")
    publish({"a": "1"})
    assert visible_files("out") == {"a": b"1", "test": b"2"}


def test_the_stored_sample_of_a_record_opens():
    shutil.copytree(ROOT / "tests/formats/v3/outputs", "out")
    write_file("out/test", "new")
    publish({"a": "new"})
    assert visible_files("out") == {"a": b"new", "test": b"new"}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_a_rewritten_file_keeps_its_mode(mode):
    for rewrite in (
        lambda text: publish({"a": text}),
        lambda text: write_file("out/a", text),
        lambda text: write_bytes(Path("out/a"), text.encode()),
    ):
        rewrite("1")
        Path("out/a").chmod(mode)
        rewrite("2")
        assert Path("out/a").read_text() == "2" and Path("out/a").stat().st_mode & 0o777 == mode


def test_a_private_directory_stays_private_when_it_is_kept():
    publish({"a": "1"})
    Path("out").chmod(0o700)
    publish({"a": "2"}, keep_earlier=True, aside="beside")
    move_aside(Path("out"))
    assert [Path(name).stat().st_mode & 0o777 for name in ("out", "out.old-1", "out.old-2")] == [0o700] * 3


@pytest.fixture
def shared_folder():
    """Another user wrote `theirs` in it first. Without root, their records are only made read-only."""
    with tempfile.TemporaryDirectory() as name:
        folder, user = Path(name), os.geteuid()
        folder.chmod(0o1777)
        write_file(folder / "theirs", "1")
        (folder / ".pyspk").chmod(0o555)
        os.seteuid(user or 65534)
        try:
            yield folder
        finally:
            os.seteuid(user)


def test_a_second_user_writes_in_a_shared_folder(shared_folder):
    for content in "12":
        write_file(shared_folder / "mine", content)
        Step(shared_folder, "test", inputs={"v": content}).run(lambda f: write(f / "a", content).name)  # noqa: B023
    assert visible_files(shared_folder) == {"theirs": b"1", "mine": b"2", "a": b"2"}
    with pytest.raises(UserError, match="may not write"):
        check_output_file(shared_folder / ".pyspk/new/mine")
    if os.getuid() == 0:
        with pytest.raises(UserError, match="another user"):
            check_output_file(shared_folder / "theirs")


def embed(directory, value, **options):
    with Outputs(Path(directory), "test", **options).writing() as folder:
        write_arrays(ark_and_scp(folder / "xvector", Path(directory)), [("a", np.full(2, value, np.float32))])


def test_a_kept_script_file_reads_the_kept_archive():
    Path("real exp").mkdir()
    Path("exp").symlink_to("real exp")
    embed("exp/xvector/test", 1)
    move_aside(Path("exp/xvector"))
    embed("exp/xvector/test", 2)
    embed("exp/xvector/test", 3, keep_earlier=True)
    edited = Path("exp/xvector/test/xvector.scp")
    edited.write_text(edited.read_text().replace("\n", "[0:0]\n"))
    embed("exp/xvector/test", 4)
    folders = ("xvector.old-1/test", "xvector/test/old-1", "xvector/test/old-2", "xvector/test")
    assert [table(f"scp:exp/{folder}/xvector.scp")["a"][0] for folder in folders] == [1, 2, 3, 4]


def test_a_runs_models_and_results_are_kept_under_one_number():
    def train(run, *models):
        for model in models:
            if Path("exp", model).exists():
                move_aside(Path("exp", model))
            write(f"exp/{model}/weights", run)

    def evaluate(run):
        for directory in ("exp", "exp/test2"):
            with Outputs(Path(directory), "results", keep_earlier=True, ends_run=True).writing() as folder:
                write(folder / "results", run)

    # As a released version left it, with numbers that had drifted.
    for name in ("xvector.old-1/weights", "xvector.old-2/weights", "old-1/results", ".pyspk/options.lock"):
        write(f"exp/{name}", "released")
    train("A", "xvector", "proto"), evaluate("A")
    evaluate("A, other trials")
    train("B", "proto"), evaluate("B")
    train("never tested", "xvector", "proto")
    train("C", "xvector", "proto"), evaluate("C")
    train("D", "xvector", "proto"), evaluate("D")
    kept = {name: content.decode() for name, content in visible_files("exp").items() if b"released" not in content}
    expected = {
        3: ("A", None, None),
        4: ("A, other trials", None, "A"),
        5: ("B", "A", "B"),
        6: (None, "never tested", "never tested"),
        7: ("C", "C", "C"),
    }
    for n, (results, xvector, proto) in expected.items():
        assert kept.get(f"old-{n}/results") == kept.get(f"test2/old-{n}/results") == results
        assert (kept.get(f"xvector.old-{n}/weights"), kept.get(f"proto.old-{n}/weights")) == (xvector, proto)


def test_only_the_same_work_shares_a_jobs_folder():
    first, other = (Step(Path("out"), "test", inputs={"data": data}) for data in "ab")
    with first.using_jobs_folder():
        part = write(first.private("jobs") / "part", "1")
        with pytest.raises(UserError, match="another command, with other data"), other.using_jobs_folder():
            pass
        with first.using_jobs_folder():
            pass
        assert part.is_file()
    assert not part.exists()
    with other.using_jobs_folder():
        pass
