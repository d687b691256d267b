"""The options of a recipe script: the variables that it sets, one a line, before it sources parse_options.sh."""

import re
from dataclasses import dataclass
from pathlib import Path

from pyspk.util.text import numbered_lines

_OPTION_LINE = re.compile(r"(?P<name>[a-z][a-z0-9_]*)=(?P<default>.*?)(?:\s+# (?P<comment>.*))?")
_VALUE_NAME = re.compile(r"([A-Z][A-Z=]*): (.*)")
_EMPTY_DEFAULTS = ("", "''", '""', "()", "false")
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
        return self.default not in _EMPTY_DEFAULTS

    @property
    def is_list(self) -> bool:
        return self.default.startswith("(")

    @property
    def is_path(self) -> bool:
        return self.value_name in ("DIR", "FILE")


def read_options(script: Path) -> dict[str, ScriptOption]:
    options = {}
    for _, line in numbered_lines(script):
        if "parse_options.sh" in line and not line.startswith("#"):
            break
        if match := _OPTION_LINE.fullmatch(line):
            comment = match["comment"] or ""
            named = _VALUE_NAME.fullmatch(comment)
            value_name, text = named.groups() if named else ("", comment)
            options[match["name"]] = ScriptOption(match["name"], match["default"], value_name, text)
    return options


def help_text(script: Path) -> str:
    """The comment at the top of the script, and a line for each option."""
    lines = [f"Usage: {script} [OPTIONS]", ""]
    for _, line in numbered_lines(script):
        if not line.startswith("#"):
            break
        if not line.startswith(("#!", "# shellcheck")):
            lines.append(line[2:])
    lines += ["", "Options:"]
    for option in read_options(script).values():
        default = f"  [default: {option.default}]" if option.has_default and "$" not in option.default else ""
        usage = f"{option.flag} {option.value_name}"
        lines.append(f"  {usage:{_HELP_COLUMN}} {option.help}{default}")
    return "\n".join(lines)
