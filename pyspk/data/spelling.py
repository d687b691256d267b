"""Ids that look the same in two Unicode spellings: macOS decomposes é in file names, and a keyboard does not."""

import unicodedata
from collections.abc import Iterable
from itertools import chain, filterfalse

from pyspk.kaldi.text_tables import Table
from pyspk.util.errors import UserError

# Tables whose values start with an id.
_ID_VALUES = ("utt2spk", "utt2uniq", "utt2session", "segments")


def spellings(name: str) -> list[str]:
    """The composed one first."""
    return [name] if name.isascii() else [unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]


def _respellings(ids: Iterable[str]) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for name in ids:
        found.setdefault(spellings(name)[0], set()).add(name)
    return {name: composed for composed, names in found.items() if len(names) > 1 for name in names}


def with_one_spelling(tables: dict[str, Table], source: object) -> dict[str, Table]:
    """An id that is spelt in two ways gets the composed one. Others keep their bytes, which Kaldi compares."""
    values = (filterfalse(str.isascii, tables[name].values()) for name in _ID_VALUES if name in tables)
    keys = filterfalse(str.isascii, chain.from_iterable(tables.values()))
    if not (respelt := _respellings(chain(keys, (value.partition(" ")[0] for value in chain.from_iterable(values))))):
        return tables

    def respell(text: str) -> str:
        name, space, rest = text.partition(" ")
        return respelt.get(name, name) + space + rest

    unified: dict[str, Table] = {name: {} for name in tables}
    for name, table in tables.items():
        for key, value in table.items():
            if respell(key) in unified[name]:
                raise UserError(f"{source}: {name} has '{key}' twice, in two Unicode spellings. Rename or remove one.")
            unified[name][respell(key)] = respell(value) if name in _ID_VALUES else value
    return unified
