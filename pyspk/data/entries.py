"""The files and programs that the values of wav.scp, feats.scp and vad.scp point to."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pyspk.data.audio import plain_file, starts_as_audio
from pyspk.data.datadir import DataDir
from pyspk.data.skipped import MAX_LOST_SHARE
from pyspk.kaldi.streams import split_offset
from pyspk.kaldi.tables import split_range
from pyspk.util.errors import UserError
from pyspk.util.files import digest, stat_digest

SCRIPT_TABLES = ("wav.scp", "feats.scp", "vad.scp")
_SAMPLED_RECORDINGS = 5
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_PROGRAM = re.compile(r"(?:^|[|;]|&&)\s*([\w./+-]+)(?=[\s|]|$)")
_SHELL_WORDS = {"cd", ".", "source", "export", "exec", "exit", "set", "if", "then", "else", "fi", "for", "do", "done"}


def archive_of(entry: str) -> str:
    """The file of `file:offset[range]`."""
    return split_offset(split_range(entry)[0])[0]


def _command_words(command: str) -> Iterator[str]:
    """Words that may be files, inside quotes too, as in the options of wav-reverberate."""
    yield from re.split(r"""[\s|'"=,<;]+""", command)
    yield from (single or double for single, double in _QUOTED.findall(command))


def files_of(entry: str) -> list[str]:
    """The file that an entry reads or, for a command, its words that look like paths."""
    if (name := plain_file(entry)) is not None:
        return [archive_of(name)]
    return [word for word in _command_words(entry) if ("/" in word or "." in word) and not word.startswith("/dev/")]


def _programs(command: str) -> Iterator[str]:
    yield from _PROGRAM.findall(_QUOTED.sub("''", command))
    for single, double in _QUOTED.findall(command):
        if (inner := single or double).rstrip().endswith("|"):
            yield from _programs(inner)


def _is_installed(program: str, root: Path = Path()) -> bool:
    return program in _SHELL_WORDS or bool(shutil.which((root / program).absolute() if "/" in program else program))


def check_programs(data: DataDir, root: Path, tolerated_share: float = MAX_LOST_SHARE) -> None:
    """Refuse a wav.scp whose programs are not installed, unless few enough entries need them."""
    installed = cache(lambda name: _is_installed(name, root))
    entries = data.tables.get("wav.scp", {})
    missing = {
        key: program
        for key, entry in entries.items()
        if plain_file(entry) is None
        for program in _programs(entry)
        if not installed(program) and not ("/" in program and entry.startswith("cd "))
    }
    if len(missing) > tolerated_share * len(entries):
        key, program = next(iter(missing.items()))
        raise UserError(
            f"{data.path / 'wav.scp'}: '{key}' calls the program '{program}', which is not on PATH. "
            "Install it, or convert the audio and list the files."
        )


def _missing_relative(data: DataDir, table: str, name: str, root: Path) -> UserError:
    here = data.path.resolve()
    found = next((folder for folder in (here, *here.parents) if (folder / name).exists()), None)
    remedy = (
        f"Its paths are relative to {found}: run from there, or pass --path-root {shlex.quote(str(found))}."
        if found
        else "Run from the directory that its paths are relative to, or name that directory with --path-root."
    )
    return UserError(f"{data.path / table}: '{name}' is not in {root}. {remedy}")


def with_absolute_paths(data: DataDir, root: Path) -> DataDir:
    """The same data, usable from any directory. Relative paths start at `root`."""
    root = root.absolute()
    exists = cache(lambda name: os.path.isfile(root / name))  # noqa: PTH113 (false, too, for words too long for a name)
    tables = dict(data.tables)
    for table in (name for name in SCRIPT_TABLES if name in data):
        changed, relative = {}, []
        for key, entry in data[table].items():
            name = plain_file(entry)
            if name is None:
                if not entry.startswith("cd ") and any(w[0] != "/" and exists(w) for w in files_of(entry)):
                    changed[key] = f"cd {shlex.quote(str(root))} && {entry}"
            elif not name.startswith("/"):
                changed[key] = str(root / Path(name).expanduser())
                if not name.startswith("~"):
                    relative.append(archive_of(name))
        if relative and not any(map(exists, relative)):
            raise _missing_relative(data, table, relative[0], root)
        if changed:
            tables[table] = data[table] | changed
    return DataDir(tables, data.path)


def data_digest(data: DataDir) -> str:
    """Changes when a table changes, or a file that one points to."""
    parts = []
    for name, table in sorted(data.tables.items()):
        parts.append(digest(name, table))
        if name in SCRIPT_TABLES:
            parts.append(stat_digest(sorted({file for entry in table.values() for file in _full_paths(entry)})))
    return digest(parts)


def _full_paths(entry: str) -> list[str]:
    if entry.startswith("cd ") and entry.endswith("|"):
        return [str(Path(shlex.split(entry)[1]) / name) for name in files_of(entry.partition(" && ")[2])]
    return files_of(entry)


def has_audio(data: DataDir) -> bool:
    """Whether most of a sample of wav.scp decodes. It often works only on the machine that made the features."""
    entries = list(data.tables.get("wav.scp", {}).values())
    try:
        check_programs(data, Path())
    except UserError:
        return False
    sample = entries[:: max(len(entries) // _SAMPLED_RECORDINGS, 1)]
    return 2 * sum(map(starts_as_audio, sample)) > len(sample)


def files_behind(data: DataDir) -> Iterator[Path]:
    """The tables of `data`, and the files that they point to."""
    yield from (data.path / name for name in data.tables)
    for table in (data[name] for name in SCRIPT_TABLES if name in data):
        yield from map(Path, {file for entry in table.values() for file in _full_paths(entry)})
