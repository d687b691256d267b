"""How every command writes its outputs and replaces earlier ones.

A command deletes only files that it wrote and that nobody has changed since. Anything else that is in its way is moved
aside. The new files are complete before the old ones go.
"""

import filecmp
import logging
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pyspk.jobs import keeping
from pyspk.util.errors import UserError, first_few
from pyspk.util.files import (
    check_format_version,
    content_digest,
    copy_permissions,
    locked,
    read_json,
    remove,
    write_json,
)

log = logging.getLogger(__name__)
FORMAT_VERSION = 3
ENROLMENTS_FILE = "enrolments.json"
# Larger files count as changed once their modification time is another.
_MAX_HASHED_BYTES = 1 << 26

Record = dict[str, Any]
FileState = dict[str, Any]


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is an input under any name, or that would replace part of an enrolment directory."""
    existing = {_inode(path): path for path in outputs if os.path.isfile(path) or os.path.isdir(path)}  # noqa: PTH112, PTH113
    for path in existing.values():
        if path.is_file() and (path.resolve().parent / ENROLMENTS_FILE).is_file():
            raise UserError(f"{path} belongs to enrolments, which only pyspk enroll changes. Choose another output.")
    for path in inputs if existing else ():
        if output := existing.get(_inode(path)):
            raise UserError(f"{output} is also an input. Choose another output.")


def check_directory(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory} is a file, but this output is a directory. Choose another name.")
    if (directory / ENROLMENTS_FILE).is_file():
        raise UserError(f"{directory} holds enrolments. Choose another directory for the output.")


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _state(path: Path) -> FileState:
    status = path.stat()
    content = content_digest(path) if status.st_size <= _MAX_HASHED_BYTES else None
    return {"size": status.st_size, "modified": status.st_mtime_ns, "content": content}


def _is_unchanged(path: Path, state: FileState | None) -> bool:
    if state is None or path.is_symlink() or not path.is_file():
        return False
    status = path.stat()
    if status.st_size != state["size"]:
        return False
    return status.st_mtime_ns == state["modified"] or content_digest(path) == state["content"]


def _read_record(path: Path) -> Record:
    if not path.is_file():
        return {"files": {}}
    record = read_json(path)
    check_format_version(path, record.get("format_version"), FORMAT_VERSION)
    # A directory may come from someone else, so its record has no say outside it.
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in record["files"]):
        raise UserError(f"{path} names files outside {path.parent.parent}. Remove it.")
    return record


def _is_old_file_record(record: Record, name: str) -> bool:
    """Up to format 2, a single file's record had the file's own name, which might be that of a step."""
    return list(record["files"]) == [name] and record["format_version"] <= 2


@dataclass
class Outputs:
    """The files that the command `name` writes in `directory`. `directory/.pyspk/NAME.json` lists them.

    reads: files and directories that the command reads. They are never touched.
    outdates: names of files that must not stay beside the new ones, whoever wrote them.
    keep_earlier: move the command's own earlier files aside too, because they cannot be made again.
    aside: where such files go: "inside" to `old-N`, "beside" to `DIRECTORY.old-N`, or to Kaldi's `.backup`.
    ends_run: these are a run's results. They are kept under the same N as the models that were replaced since.
    """

    directory: Path
    name: str
    reads: Collection[Path] = ()
    outdates: Collection[str] = ()
    keep_earlier: bool = False
    aside: Literal["inside", "beside", "backup"] = "inside"
    ends_run: bool = False

    def private(self, suffix: str) -> Path:
        """A place for the command's own bookkeeping."""
        return keeping.record_folder(self.directory) / f"{self.name}.{suffix}"

    def record(self) -> Record:
        record = _read_record(self.private("json"))
        return {"files": {}} if _is_old_file_record(record, self.name) else record

    def own_files(self) -> set[str]:
        """The files that the command wrote here and that are still as it left them."""
        files = self.record()["files"]
        return {name for name, state in files.items() if _is_unchanged(self.directory / name, state)}

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder. If the block succeeds, the files in it replace the earlier outputs."""
        with self._exclusive(), self._staging({}) as folder:
            yield folder

    def remove(self) -> None:
        """Delete the command's unchanged files, and its record."""
        for name in self.own_files():
            self._delete(name)
        for suffix in ("new", "next", "json", "lock"):
            remove(self.private(suffix))

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        check_directory(self.directory)
        with locked(self.private("lock")):
            if self.private("next").is_file():  # A run was killed while it was swapping the files.
                self._swap()
            yield

    @contextmanager
    def _staging(self, notes: Record) -> Iterator[Path]:
        """`notes` goes into the record as it is when the block ends."""
        folder = self.private("new")
        remove(folder)
        folder.mkdir()
        try:
            yield folder
            files = {str(path.relative_to(folder)): _state(path) for path in folder.rglob("*") if path.is_file()}
            check_outputs((self.directory / name for name in files), self.reads)
            for name in files:
                if (self.directory / name).is_file():
                    copy_permissions(self.directory / name, folder / name)
            write_json(self.private("next"), {"format_version": FORMAT_VERSION, **notes, "files": files})
        except BaseException:
            remove(folder)
            raise
        self._swap()

    def _swap(self) -> None:
        """All old files go before a new one comes, so the two never mix. After a crash it can be run again."""
        folder, new_files = self.private("new"), _read_record(self.private("next"))["files"]
        waiting = [name for name in new_files if (folder / name).exists()]
        obsolete = {*self.record()["files"], *self.outdates} - new_files.keys()
        inputs = {_inode(path) for path in self.reads} - {None}
        self._clear([*waiting, *(name for name in obsolete if _inode(self.directory / name) not in inputs)])
        # A JSON file is what marks a directory as finished, so those come last.
        for name in sorted(waiting, key=lambda name: name.endswith(".json")):
            if not (self.directory / name).exists():
                (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).replace(self.directory / name)
        if self.ends_run:
            keeping.start_next_run(self.directory)
        self.private("next").replace(self.private("json"))
        remove(folder)

    def _clear(self, names: list[str]) -> None:
        present = [name for name in names if os.path.lexists(self.directory / name)]
        # A file that already has the new content stays, so that what was made from it does not become stale.
        differing = [name for name in present if not self._has_new_content(name)]
        if not differing:
            return
        disposable = set() if self.keep_earlier else self.own_files()
        kept = set(present if self.keep_earlier else differing) - disposable
        # A script file that is kept needs its archives, or it would read the new ones.
        archives = keeping.archives_named(self.directory, kept)
        kept |= {name for name in differing if self.directory.resolve() / name in archives}
        if kept:
            self._move_aside(sorted(kept))
        for name in set(differing) - kept:
            self._delete(name)

    def _has_new_content(self, name: str) -> bool:
        old, new = self.directory / name, self.private("new") / name
        if not (old.is_file() and new.is_file()) or old.is_symlink():
            return False
        return new.stat().st_size <= _MAX_HASHED_BYTES and filecmp.cmp(old, new, shallow=False)

    def _folder_aside(self, names: list[str]) -> Path:
        def has_room(folder: Path) -> bool:
            return not folder.is_file() and not any(os.path.lexists(folder / name) for name in names)

        if self.ends_run:  # Its old-N may already hold another file of the same run.
            return next(filter(has_room, keeping.kept_names(self.directory / "old")))
        if self.aside == "inside":
            return keeping.unused_name(self.directory / "old")
        if self.aside == "beside":
            beside = keeping.unused_name(Path(f"{self.directory.resolve()}.old"))
            beside.mkdir()
            copy_permissions(self.directory, beside)
            return beside
        if not has_room(backup := self.directory / ".backup"):
            keeping.move_aside(backup)
        return backup

    def _move_aside(self, names: list[str]) -> None:
        aside = self._folder_aside(names)
        keeping.redirect_scripts(self.directory, names, aside)
        for name in names:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).rename(aside / name)
        log.info("Moved the earlier %s to %s", first_few(names), aside)

    def _delete(self, name: str) -> None:
        (self.directory / name).unlink()
        with suppress(OSError):  # Folders go once they are empty.
            for parent in Path(name).parents[:-1]:
                (self.directory / parent).rmdir()


class _SingleFile(Outputs):
    """A file that the user names. Its record is apart from those of steps, whose names it may share."""

    def private(self, suffix: str) -> Path:
        return keeping.record_folder(self.directory) / "files" / f"{self.name}.{suffix}"

    def record(self) -> Record:
        if self.private("json").is_file():
            return _read_record(self.private("json"))
        record = _read_record(Outputs(self.directory, self.name).private("json"))
        return record if _is_old_file_record(record, self.name) else {"files": {}}


def _is_stream(path: Path) -> bool:
    is_open_file = path.is_symlink() and path.absolute().parts[1] in ("dev", "proc")
    return is_open_file or str(path) == "-" or (path.exists() and not path.is_file())


def check_output_file(path: Path, reads: Collection[Path] = ()) -> None:
    """Refuse, before the work, what `writing_file` could not write after it."""
    check_outputs([path], reads)
    if path.is_dir():
        raise UserError(f"{path} is a directory, but this output is a file. Choose another name.")
    if _is_stream(path):
        return
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not keeping.is_writable(directory):
        raise UserError(f"you may not write in {directory}. Choose another output.")
    is_sticky = directory.stat().st_mode & stat.S_ISVTX
    if is_sticky and path.exists() and os.geteuid() not in (0, path.lstat().st_uid, directory.stat().st_uid):
        raise UserError(f"{path} belongs to another user. Choose another name.")


@contextmanager
def writing_file(path: Path, reads: Collection[Path] = ()) -> Iterator[Path]:
    """Yield where to write the single output `path`. Devices and pipes are written to directly, and `-` is stdout."""
    path = Path("/dev/stdout") if str(path) == "-" else path
    check_output_file(path, reads)
    if _is_stream(path):
        yield path
    else:
        with _SingleFile(path.parent, path.name, reads).writing() as folder:
            yield folder / path.name
