"""The options of a recipe script: the variables that it sets, one a line, before it sources parse_options.sh.

A recipe under egs/ sources the main one. Its own options stand before its `prepare_corpus`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pyspk.util.text import numbered_lines

_OPTION_LINE = re.compile(r"(?P<name>[a-z][a-z0-9_]*)=(?P<default>.*?)(?:\s+# (?P<comment>.*))?")
_END_OF_OPTIONS = re.compile(r"[^#]*parse_options\.sh|prepare_corpus")
_VALUE_NAME = re.compile(r"([A-Z][A-Z=]*): (.*)")
EMPTY_DEFAULTS = ("", "''", '""', "()", "false")
_HELP_COLUMN = 24


@dataclass(frozen=True)
class ScriptOption:
    """`default` is the shell text. A comment such as "# DIR: where..." gives `value_name` and `help`."""

    name: str
    default: str
    value_name: str
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def has_default(self) -> bool:
        return self.default not in EMPTY_DEFAULTS

    @property
    def is_list(self) -> bool:
        return self.default.startswith("(")

    @property
    def is_path(self) -> bool:
        return self.value_name in ("DIR", "FILE")


def read_options(scripts: Sequence[Path]) -> dict[str, ScriptOption]:
    """`scripts` ends with the one that the user runs, whose defaults win."""
    return {name: option for script in scripts for name, option in _options_of(script).items()}


def _options_of(script: Path) -> dict[str, ScriptOption]:
    options = {}
    for _, line in numbered_lines(script):
        if _END_OF_OPTIONS.match(line):
            break
        if match := _OPTION_LINE.fullmatch(line):
            comment = match["comment"] or ""
            named = _VALUE_NAME.fullmatch(comment)
            value_name, text = named.groups() if named else ("", comment)
            options[match["name"]] = ScriptOption(match["name"], match["default"], value_name, text)
    return options


def help_text(scripts: Sequence[Path]) -> str:
    """The comment at the top of the script, and a line for each option."""
    lines = [f"Usage: {scripts[-1]} [OPTIONS]", ""]
    for _, line in numbered_lines(scripts[-1]):
        if not line.startswith("#"):
            break
        if not line.startswith(("#!", "# shellcheck")):
            lines.append(line[2:])
    lines += ["", "Options:"]
    for option in read_options(scripts).values():
        default = f"  [default: {option.default}]" if option.has_default and "$" not in option.default else ""
        usage = f"{option.flag} {option.value_name}"
        lines.append(f"  {usage:{_HELP_COLUMN}} {option.help}{default}")
    return "\n".join(lines)
