"""Kaldi `.conf` files: one `--name=value` a line."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from pyspk.util.errors import UserError, nearest
from pyspk.util.text import numbered_lines

_BOOLEANS = {"true": True, "t": True, "1": True, "": True, "false": False, "f": False, "0": False}


def read_conf(path: Path, defaults: Any) -> dict[str, Any]:
    """The options that `path` sets, named and typed like the fields of the dataclass instance `defaults`."""
    known = dataclasses.asdict(defaults)
    options: dict[str, Any] = {}
    for number, line in numbered_lines(path):
        if not (line := line.partition("#")[0].strip()):
            continue
        flag, _, value = (part.strip() for part in line.partition("="))
        if not flag.startswith("--") or len(flag.split()) > 1:
            raise UserError(f"{path}:{number}: expected --name=value, found '{line}'.")
        name = flag[2:].lower().replace("-", "_")
        if name not in known:
            raise UserError(f"{path}:{number}: unknown option '{flag}'. {nearest(flag, map(_flag, known))}")
        kind = type(known[name])
        try:
            options[name] = _BOOLEANS[value.lower()] if kind is bool else kind(value)
            if kind is float and not math.isfinite(options[name]):
                raise ValueError
        except (KeyError, ValueError):
            wanted = {bool: "true or false", int: "an integer"}.get(kind, "a number")
            raise UserError(f"{path}:{number}: {flag} takes {wanted}, not '{value}'.") from None
    return options


def conf_lines(options: Any) -> list[str]:
    """The fields of a dataclass instance, as Kaldi reads them."""
    return [f"{_flag(name)}={str(value).lower()}" for name, value in dataclasses.asdict(options).items()]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
