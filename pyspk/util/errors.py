"""The error that users see, and phrases for its messages."""

import difflib
from collections.abc import Collection, Iterable
from itertools import islice


class UserError(Exception):
    """Bad input or settings. The command line shows the message alone and exits with 1."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that suggests the valid name closest to `name`."""
    matches = difflib.get_close_matches(name[:200], list(valid), n=1, cutoff=0)
    return f"Did you mean '{matches[0]}'?" if matches else ""


def first_few(items: Collection[str], shown: int = 3) -> str:
    return ", ".join(islice(items, shown)) + (", ..." if len(items) > shown else "")


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f"{purpose} needs more packages. In the pyspk checkout, run: pip install '.[{extra}]'")
