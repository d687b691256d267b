"""Round trips on generated values, and damaged files, for everything that pyspk parses."""

import dataclasses
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from pyspk.config.yaml_text import parse_yaml
from pyspk.data.datadir import DataDir, read_spk2utt
from pyspk.features.options import MfccOptions
from pyspk.kaldi.conf import conf_lines, read_conf
from pyspk.kaldi.nnet3 import Component, Nnet3, read_nnet3, write_nnet3
from pyspk.kaldi.nnet3_egs import decode_example, encode_example, scan_examples
from pyspk.kaldi.plda import Plda, read_plda, write_plda
from pyspk.kaldi.specifiers import parse_rspecifier, parse_wspecifier
from pyspk.kaldi.tables import write_arrays
from pyspk.kaldi.text_tables import read_table, write_table
from pyspk.trials.lists import Trials, read_scores, read_trials
from pyspk.util.arrays import number_names
from pyspk.util.errors import UserError
from pyspk.util.text import read_text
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


@quick
@given(arrays(np.float32, st.tuples(st.integers(1, 40), st.integers(1, 4)), elements=st.floats(-1e4, 1e4, width=32)))
def test_compression_keeps_each_value_within_a_step(matrix):
    write_arrays("c.ark", [("k", matrix)], compress=True)
    step = np.ptp(matrix, axis=0) / 63 + (1 + np.abs(matrix).max()) / 5000
    assert (np.abs(table("c.ark")["k"] - matrix) <= step).all()


@quick
@given(
    st.dictionaries(keys, st.lists(keys, min_size=1, max_size=3).map(" ".join)),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n\t"]),
    st.sampled_from(["", "\ufeff"]),
)
def test_text_tables_round_trip_however_they_are_saved(values, line_end, mark):
    write_table(Path("t"), values)
    written = Path("t").read_bytes()
    assert [line.split()[0] for line in written.splitlines()] == sorted(key.encode() for key in values)
    assert read_table(write("t", mark + written.decode().replace("\n", line_end))) == values


@quick
@given(st.dictionaries(keys, keys, min_size=1))
def test_data_directories_round_trip(utt2spk):
    data = DataDir({"utt2spk": utt2spk, "text": dict.fromkeys(utt2spk, "")}, Path("d"))
    data.write(data.path)
    assert DataDir.read(data.path) == data and read_spk2utt(data.path / "spk2utt") == utt2spk


@quick
@given(st.floats(0, 1e9), st.booleans(), st.integers(1, 23))
def test_confs_round_trip(dither, snip_edges, num_ceps):
    options = MfccOptions(dither=dither, snip_edges=snip_edges, num_ceps=num_ceps)
    assert read_conf(write("c", "\n".join(conf_lines(options))), MfccOptions()) == dataclasses.asdict(options)


@quick
@given(st.dictionaries(st.tuples(keys, keys), st.tuples(st.booleans(), st.floats(-1e9, 1e9, width=32)), min_size=1))
def test_trials_and_scores_round_trip(rows):
    (enroll_ids, enroll), (test_ids, test) = (number_names(list(side)) for side in zip(*rows, strict=True))
    is_target, scores = map(np.array, zip(*rows.values(), strict=True))
    trials = Trials(enroll_ids, test_ids, enroll, test, is_target)
    trials.write(Path("trials"))
    trials.write(Path("scores"), scores)
    found = read_trials(Path("trials"))
    assert found.pairs() == list(rows) and found.is_target.tolist() == is_target.tolist()
    assert read_scores(Path("scores"), found) == pytest.approx(scores, rel=1e-7)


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

    trials = read_trials(write("l", "a b target\nb a nontarget\n"))
    write("s", 'test,"enroll",score\nb,a,0.5\na,b,-1\n')
    write("w", "a b 0.5 target\nb a -1 nontarget\n")
    write("c", "--dither=0 # none\n--num-ceps=20\n--channel=0\n")
    write("y", "a: &x {b: [1, 2020-01-01, !!float 3]}\nc: {<<: *x, d: 'e'}\n")
    parsers = {"a": table, "t": table, "p": read_plda, "n": read_nnet3, "e": examples, "l": read_trials}
    parsers |= dict.fromkeys("sw", lambda path: read_scores(path, trials))
    parsers["c"] = lambda path: read_conf(path, MfccOptions())
    parsers["y"] = lambda path: parse_yaml(read_text(path), path)
    return {name: (parser, Path(name).read_bytes()) for name, parser in parsers.items()}


@pytest.mark.parametrize("kind", "atpnelswcy")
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
