"""Parsing rspecifiers and wspecifiers."""

import re
from dataclasses import dataclass
from pathlib import Path

from pyspk.util.errors import UserError

_READ_OPTIONS = {"b", "t", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}
_WRITE_OPTIONS = {"b", "t", "f", "nf", "p"}
_SPECIFIER = re.compile(r"([a-z, ]+):(.*)", re.DOTALL)


@dataclass(frozen=True)
class ReadSpecifier:
    name: str | Path
    is_script: bool
    permissive: bool = False


@dataclass(frozen=True)
class WriteSpecifier:
    """`final_archive` is the name that the script file gives an archive that is going to be moved."""

    archive: str | Path
    script: str | Path | None = None
    text: bool = False
    final_archive: Path | None = None


def _split(specifier: str | Path, known: set[str]) -> tuple[list[str], str] | None:
    """(options, file names), or None for a plain path."""
    match = _SPECIFIER.fullmatch(specifier) if isinstance(specifier, str) else None
    options = [option.strip() for option in match[1].split(",")] if match else []
    if match is None or not {"ark", "scp"} & set(options):
        return None
    if unknown := set(options) - known - {"ark", "scp"}:
        raise UserError(f"'{specifier}': unknown option '{min(unknown)}'. Options are {', '.join(sorted(known))}.")
    if not match[2].strip():
        raise UserError(f"'{specifier}' names no file. Use '-' for standard input or output.")
    return options, match[2].strip()


def _plain(specifier: str | Path) -> str | Path:
    return "-" if specifier == "-" else Path(specifier)


def parse_rspecifier(specifier: str | Path) -> ReadSpecifier:
    """A plain path is a script file if it ends in `.scp`, and otherwise an archive."""
    parts = _split(specifier, _READ_OPTIONS)
    if parts is None:
        return ReadSpecifier(_plain(specifier), str(specifier).endswith(".scp"))
    options, name = parts
    if "ark" in options and "scp" in options:
        raise UserError(f"'{specifier}': a table is read from either 'ark' or 'scp', not both.")
    return ReadSpecifier(name, "scp" in options, "p" in options)


def parse_wspecifier(specifier: str | Path) -> WriteSpecifier:
    """A plain path is a binary archive."""
    parts = _split(specifier, _WRITE_OPTIONS)
    if parts is None:
        return WriteSpecifier(_plain(specifier))
    options, names = parts
    if "scp" not in options:
        return WriteSpecifier(names, text="t" in options)
    archive, _, script = names.partition(",")
    if "ark" not in options[: options.index("scp")] or not script or archive == "-" or archive.startswith("|"):
        raise UserError(f"'{specifier}': to write a script file, use 'ark,scp:FILE.ark,FILE.scp'.")
    if archive.endswith(".gz"):
        raise UserError(
            f"'{specifier}': a script file cannot point into a gzip file. Drop the .gz, or the script file."
        )
    return WriteSpecifier(archive, script, "t" in options)


def is_wspecifier(text: str) -> bool:
    return _split(text, _WRITE_OPTIONS) is not None
