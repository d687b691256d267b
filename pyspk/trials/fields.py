"""The fields of long lists, handled as arrays: a Python string for each would take most of the time of scoring."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from pyspk.util.arrays import Array

# A column of some lines: strings, or an array of ASCII bytes whose width is a whole number of words.
Fields = list[str] | Array
_WORD = np.dtype(np.uint64).itemsize
_WIDEST = 32 * _WORD
_GROUP = 10_000
_POWERS = 10 ** np.arange(12)
_SLOT_BITS = 21
_HASH_FACTORS = np.array([pow(0x9E3779B97F4A7C15, 1 + n, 1 << 64) for n in range(_WIDEST // _WORD)], np.uint64)


def as_strings(fields: Fields) -> list[str]:
    return fields if isinstance(fields, list) else [field.decode() for field in fields.tolist()]


def _words(fields: Array) -> Array:
    return fields.view(np.uint64).reshape(len(fields), -1)


def _cut(content: bytes, starts: Array, lengths: Array) -> Array:
    """`content` must go on for `_WIDEST` bytes after its last field."""
    width = -(-int(lengths.max()) // _WORD) * _WORD
    from_each_byte: Array = np.ndarray(len(content) - width, f"S{width}", content, strides=(1,))
    fields = from_each_byte[starts]
    masks = (np.tri(width + 1, width, -1, np.uint8) * np.uint8(0xFF)).view(np.uint64)
    _words(fields)[:] &= masks.take(lengths, axis=0)
    return fields


def split_regular(text: str, delimiter: str | None, width: int, wanted: Sequence[int]) -> list[Fields] | None:
    """The `wanted` columns, if each line is `width` short ASCII fields with one delimiter, space or tab between."""
    if not text or not text.isascii() or '"' in text:
        return None
    content = text.encode() + bytes(_WIDEST)
    characters = np.frombuffer(content, np.uint8, len(text))
    is_gap = characters <= ord(" ")
    if delimiter:
        is_gap |= characters == ord(delimiter)
    ends = np.flatnonzero(is_gap)
    if len(ends) % width:
        return None
    gaps = characters[ends].reshape(-1, width)
    between, first_choice, second_choice = gaps[:, :-1], ord(delimiter or " "), ord(delimiter or "\t")
    if (gaps[:, -1] != ord("\n")).any() or ((between != first_choice) & (between != second_choice)).any():
        return None
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts
    if lengths.min() == 0 or lengths.max() > _WIDEST:
        return None
    return [_cut(content, starts[column::width], lengths[column::width]) for column in wanted]


@cache
def _digit_tables() -> tuple[Array, Array]:
    """The text of the integer parts 0 to 9999 and then -0 to -9999, with their points; and that of 0000 to 9999."""
    numbers = np.arange(_GROUP).astype("S4")
    return np.strings.add(np.array([[b""], [b"-"]]), np.strings.add(numbers, b".")).ravel(), np.strings.zfill(
        numbers, 4
    )


def format_numbers(numbers: Array) -> Array:
    """As bytes, what `%.8g` gives."""
    integers, groups = _digit_tables()
    sizes = np.abs(numbers, dtype=np.float64)
    is_usual = (sizes >= 1e-4) & (sizes < _GROUP - 1)
    sizes[~is_usual] = 1
    exponents = np.floor(np.log10(sizes)).astype(np.int64)
    digits = np.rint(sizes * _POWERS[7 - exponents]).astype(np.int64)
    integer, fraction = np.divmod(digits * _POWERS[5 + exponents], _GROUP**3)
    decimals = groups.take(np.column_stack([fraction // _GROUP**2, fraction // _GROUP % _GROUP, fraction % _GROUP]))
    decimals = np.strings.rstrip(decimals.view("S12").ravel(), b"0")
    texts = np.strings.add(integers.take(integer + _GROUP * (numbers < 0)), decimals)
    others = np.flatnonzero(fraction == 0)  # Whole numbers, and the very small and large.
    texts[others] = [b"%.8g" % number for number in numbers[others].tolist()]
    return texts


class Codes:
    """Numbers the distinct strings of a column as they arrive.

    Before the dictionary `names` stands a cache that a whole array can consult at once. A name's hash chooses a slot,
    which keeps the first name that came to it. Whatever is not that name goes to the dictionary.
    """

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self._blocks: list[Array] = []
        self._entry_of_slot = np.zeros(1 << _SLOT_BITS, np.int32)
        self._cached_names, self._cached_codes = np.array([b""]), np.zeros(1, np.int32)  # Entry 0 is for empty slots.

    def _from_dictionary(self, column: list[str]) -> Array:
        names = self.names
        return np.array([names.setdefault(name, len(names)) for name in column], np.int32)

    def _through_cache(self, column: Array) -> Array:
        words = _words(column)
        slots = (words @ _HASH_FACTORS[: words.shape[1]] >> np.uint64(64 - _SLOT_BITS)).astype(np.int32)
        entries = self._entry_of_slot.take(slots)
        codes = self._cached_codes.take(entries)
        missed = np.flatnonzero(self._cached_names.take(entries) != column)
        codes[missed] = self._from_dictionary(as_strings(column[missed]))
        if len(unplaced := missed[entries[missed] == 0]):
            new = unplaced[np.unique(slots[unplaced], return_index=True)[1]]
            self._entry_of_slot[slots[new]] = len(self._cached_codes) + np.arange(len(new))
            self._cached_names = np.concatenate([self._cached_names, column[new]])
            self._cached_codes = np.concatenate([self._cached_codes, codes[new]])
        return codes

    def add(self, column: Fields) -> None:
        self._blocks.append(self._from_dictionary(column) if isinstance(column, list) else self._through_cache(column))

    def codes(self) -> Array:
        return np.concatenate(self._blocks)
