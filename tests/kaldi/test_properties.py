"""Round trips on generated values, and damaged files, for everything that pyspk parses."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from pyspk.kaldi.nnet3 import Component, Nnet3, read_nnet3, write_nnet3
from pyspk.kaldi.nnet3_egs import decode_example, encode_example, scan_examples
from pyspk.kaldi.plda import Plda, read_plda, write_plda
from pyspk.kaldi.specifiers import parse_rspecifier, parse_wspecifier
from pyspk.kaldi.tables import write_arrays
from pyspk.util.errors import UserError
from tests.helpers import quick, table, write

keys = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8)


def floats(dims):
    return arrays(np.float32, array_shapes(min_dims=dims, max_dims=dims), elements=st.floats(-1e6, 1e6, width=32))


@quick
@given(st.dictionaries(keys, floats(1) | floats(2), min_size=1, max_size=4), st.sampled_from(["", ",t"]))
def test_tables_round_trip(records, text):
    write_arrays(f"ark,scp{text}:t.ark,t.scp", records.items())
    for found in (table("ark:t.ark"), table("scp:t.scp")):
        assert list(found) == list(records)
        assert all(np.array_equal(found[key].astype(np.float32), records[key]) for key in records)


@quick
@given(st.permutations(["scp", "s", "cs", "p"]), st.text("ab/ :,|-", min_size=1).map(str.strip).filter(bool))
def test_rspecifier_options_go_in_any_order(options, name):
    parsed = parse_rspecifier(f"{','.join(options)}:{name}")
    assert (parsed.name, parsed.is_script, parsed.permissive) == (name, True, True)


@quick
@given(st.text("arkscpt,:|- x", max_size=14))
def test_any_specifier_parses_or_is_refused(text):
    with suppress(UserError):
        assert str(parse_rspecifier(text).name)
    with suppress(UserError):
        assert str(parse_wspecifier(text).archive)


@quick
@given(floats(2), st.integers(0, 9999))
def test_examples_round_trip(chunk, label):
    content = b"k " + encode_example(chunk, label, 10000, compress=False)
    [header] = scan_examples(write("e.ark", content))
    assert (header.label, header.frames, header.dim) == (label, *chunk.shape)
    assert np.array_equal(decode_example(content[header.offset :][: header.size]), chunk)


@quick
@given(st.integers(1, 5), st.integers(0, 99), st.booleans())
def test_plda_round_trips(dim, seed, text):
    rng = np.random.default_rng(seed)
    plda = Plda(rng.normal(size=dim), rng.normal(size=(dim, dim)), rng.random(dim))
    write_plda(Path("plda"), plda, text)
    assert all(np.array_equal(value, getattr(read_plda(Path("plda")), name)) for name, value in vars(plda).items())


@quick
@given(floats(2), floats(1), st.integers(-5, 1 << 20), st.booleans())
def test_nnet3_round_trips(matrix, vector, dim, flag):
    fields = {"Dim": dim, "TestMode": flag, "LinearParams": matrix, "BiasParams": vector, "Epsilon": 0.5}
    write_nnet3(Path("n.raw"), Nnet3(["input-node name=input dim=3"], {"c": Component("AffineComponent", fields)}))
    found = read_nnet3(Path("n.raw"))
    assert found.config == ["input-node name=input dim=3"]
    assert all(np.array_equal(found.components["c"].fields[name], value) for name, value in fields.items())


def valid_files():
    """By parser: the bytes of a small valid file."""
    matrix, plda = np.arange(24, dtype=np.float32).reshape(12, 2), Plda(np.ones(2), np.eye(2), np.ones(2))
    write_arrays("a", [("k", matrix), ("v", matrix[0])], compress=True)
    write_arrays("ark,t:t", [("k", matrix[:2]), ("v", matrix[0])])
    write_plda(Path("p"), plda)
    write_nnet3(Path("n"), Nnet3(["x"], {"c": Component("AffineComponent", {"Dim": 2, "B": False, "W": matrix[:2]})}))
    write("e", b"k " + encode_example(matrix, 1, 3))

    def examples(path):
        return [decode_example(path.read_bytes()[h.offset :][: h.size]) for h in scan_examples(path)]

    parsers = {"a": table, "t": table, "p": read_plda, "n": read_nnet3, "e": examples}
    return {name: (parser, Path(name).read_bytes()) for name, parser in parsers.items()}


@pytest.mark.parametrize("kind", "atpne")
def test_damaged_files_are_read_or_refused_but_never_crash(kind):
    (parser, content), rng, refused = valid_files()[kind], np.random.default_rng(0), 0
    for _ in range(600):
        damaged = bytearray(content[: rng.integers(1, len(content) + 1)] if rng.random() < 0.3 else content)
        for position in rng.integers(len(damaged), size=rng.integers(3)):
            damaged[position] = rng.choice([0, 4, 32, 127, 255, rng.integers(256)])
        try:
            parser(write("damaged", bytes(damaged)))
        except UserError:
            refused += 1
    assert 100 < refused < 600
