"""Kaldi `.conf` files: one `--name=value` a line."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from pyspk.util.errors import UserError, nearest
from pyspk.util.text import numbered_lines

_BOOLEANS = {"true": True, "t": True, "1": True, "": True, "false": False, "f": False, "0": False}
# Options of Kaldi's programs that change nothing here, at any value or at the values listed.
_WITHOUT_EFFECT = {"verbose", "print_args", "debug_mel", "max_feature_vectors", "vtln_low", "vtln_high"}
_HARMLESS_VALUES: dict[str, tuple[Any, ...]] = {
    "channel": (0, -1),
    "min_duration": (0.0,),
    "omit_unvoiced_utts": (False,),
    "output_format": ("kaldi",),
    "subtract_mean": (False,),
    "vtln_warp": (1.0,),
}
_INSTEAD = {
    "channel": " Pass --channel to the command, or set data.channel.",
    "subtract_mean": " The model subtracts the mean: set features.cmn_window.",
}


def _parse(flag: str, text: str, kind: type) -> Any:
    try:
        value = _BOOLEANS[text.lower()] if kind is bool else kind(text)
        if kind is float and not math.isfinite(value):
            raise ValueError
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "an integer"}.get(kind, "a number")
        raise UserError(f"{flag} takes {wanted}, not '{text[:80]}'.") from None
    return value


def _option(line: str, known: dict[str, Any]) -> dict[str, Any]:
    """What one line sets."""
    flag, _, text = (part.strip() for part in line.partition("="))
    if not flag.startswith("--") or len(flag.split(None, 1)) > 1:
        raise UserError(f"expected --name=value, found '{line[:80]}'.")
    name = flag[2:].lower().replace("-", "_")
    if name in known:
        return {name: _parse(flag, text, type(known[name]))}
    if harmless := _HARMLESS_VALUES.get(name):
        if _parse(flag, text, type(harmless[0])) not in harmless:
            raise UserError(f"pyspk takes {flag} only as {str(harmless[0]).lower()}.{_INSTEAD.get(name, '')}")
    elif name not in _WITHOUT_EFFECT:
        raise UserError(f"unknown option '{flag[:80]}'. {nearest(flag, map(_flag, known))}")
    return {}


def read_conf(path: Path, defaults: Any) -> dict[str, Any]:
    """The options that `path` sets, named and typed like the fields of the dataclass instance `defaults`."""
    known = dataclasses.asdict(defaults)
    options: dict[str, Any] = {}
    for number, line in numbered_lines(path):
        if line := line.partition("#")[0].strip():
            try:
                options |= _option(line, known)
            except UserError as error:
                raise UserError(f"{path}:{number}: {error}") from None
    return options


def conf_lines(options: Any) -> list[str]:
    """The fields of a dataclass instance, as Kaldi reads them."""
    return [f"{_flag(name)}={str(value).lower()}" for name, value in dataclasses.asdict(options).items()]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
