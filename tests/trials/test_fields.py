from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyspk.trials import fields
from pyspk.trials.fields import Codes, as_strings, format_numbers, split_regular
from pyspk.trials.lists import read_scores, read_trials
from pyspk.util import text
from pyspk.util.errors import UserError


def test_numbers_are_written_as_printf_writes_them():
    rng = np.random.default_rng(0)
    spread = rng.standard_normal(20_000) * 10.0 ** rng.integers(-9, 10, 20_000)
    edges = [0, -0.0, 1, -3, 1e-4, 0.1, 0.999999996, 9998.99999, 9999.99999, 0.501953125, -1e-300, np.nan, np.inf]
    for numbers in (spread, spread.astype(np.float32), np.array(edges)):
        assert format_numbers(numbers).tolist() == [b"%.8g" % number for number in numbers.tolist()]


@given(st.lists(st.from_regex(r"[ab\x01]{0,9}[ \t,][abé]{0,18}[ ]?", fullmatch=True), min_size=1, max_size=4))
def test_the_fast_split_agrees_with_the_plain_one_or_declines(lines):
    if columns := split_regular("\n".join(lines) + "\n", None, 2, [0, 1]):
        assert [list(row) for row in zip(*map(as_strings, columns), strict=True)] == [line.split() for line in lines]


@pytest.mark.parametrize("slot_bits", [2, 21])
def test_codes_are_right_whatever_shares_a_slot(slot_bits, monkeypatch):
    monkeypatch.setattr(fields, "_SLOT_BITS", slot_bits)
    rng, codes, everything = np.random.default_rng(0), Codes(), []
    for block, longest in enumerate((3, 30, 9, 3, 9)):
        names = ["x" * rng.integers(longest) + str(rng.integers(9)) for _ in range(300)]
        codes.add(names if block == 2 else split_regular("\n".join(names) + "\n", None, 1, [0])[0])
        everything += names
    assert list(codes.names) == list(dict.fromkeys(everything))
    assert np.array(list(codes.names))[codes.codes()].tolist() == everything


@pytest.mark.parametrize("gap", [" ", ","])
def test_regular_and_irregular_blocks_mix(gap, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 100)
    pairs = [(f"{'é' if n == 50 else 'e'}{n % 7}", f"t{n}") for n in range(200)]
    lines = [gap.join(row) for row in [("enroll", "test", "label"), *((*pair, "target") for pair in pairs)]]
    lines[100] += " \n"
    Path("trials").write_text("\n" * 150 + "\n".join(lines))
    trials, scores = read_trials(Path("trials")), np.arange(200) / 8
    trials.write(Path("scores"), scores)
    assert trials.pairs() == pairs and np.array_equal(read_scores(Path("scores"), trials), scores)
    Path("trials").write_text("\n".join([*lines, "a"]))
    with pytest.raises(UserError, match="trials:203:"):
        read_trials(Path("trials"))
