import gzip
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

from pyspk.kaldi.specifiers import WriteSpecifier, parse_rspecifier, parse_wspecifier
from pyspk.kaldi.tables import read_array, write_arrays
from pyspk.kaldi.text_tables import read_counts, read_table
from pyspk.util.errors import UserError
from tests.helpers import ROOT, assert_same_tables, table, write


@pytest.fixture
def matrices():
    rng = np.random.default_rng(0)
    records = {key: rng.normal(3, 5, (rows, 7)).astype(np.float32) for key, rows in (("a", 40), ("b", 3), ("é", 9))}
    write_arrays("ark,scp:in.ark,in.scp", records.items())
    return records


def test_archives_are_byte_identical_to_kaldis(kaldi, matrices):
    kaldi("copy-feats scp:in.scp ark:kaldi.ark")
    assert Path("kaldi.ark").read_bytes() == Path("in.ark").read_bytes()


@pytest.mark.parametrize("method", [1, 2, 3, 5])
def test_reads_every_compressed_form_as_kaldi_does(kaldi, matrices, method):
    kaldi(
        f"copy-feats --compress=true --compression-method={method} ark:in.ark ark:c.ark; copy-feats ark:c.ark ark:u.ark"
    )
    assert_same_tables(table("ark:c.ark"), table("ark:u.ark"), 1e-5)


def test_compression_equals_kaldis(kaldi, cli, matrices):
    cli("copy-table", "--compress", "true", "ark:in.ark", "ark:ours.ark")
    kaldi("copy-feats ark:ours.ark ark:u.ark; copy-feats --compress=true ark:in.ark ark:theirs.ark")
    assert Path("ours.ark").stat().st_size < Path("in.ark").stat().st_size / 2
    assert_same_tables(table("ark:u.ark"), table("ark:theirs.ark"), 1e-3)


def test_constant_columns_survive_compression():
    matrix = np.column_stack([np.full(20, 1e6), np.zeros(20), np.arange(20)]).astype(np.float32)
    write_arrays("c.ark", [("a", matrix), ("b", np.ones((20, 2), np.float32))], compress=True)
    assert np.allclose(table("c.ark")["a"], matrix, atol=50) and np.allclose(table("c.ark")["b"], 1, atol=1e-3)


def test_sits_in_a_kaldi_pipeline(kaldi, matrices):
    copy = f"{ROOT}/utils/pyspk copy-table"
    kaldi(f"copy-feats ark:in.ark ark,t:- | {copy} ark,s,cs:- ark,t:- | copy-feats ark:- ark:out.ark")
    assert_same_tables(table("out.ark"), matrices, 1e-6)


@pytest.mark.parametrize("selection", ["[2:5]", "[:,1:2]", "[0:0,6:6]", "[30:41]"])
def test_ranges_equal_kaldis(kaldi, matrices, selection):
    write("r.scp", f"a {read_table(Path('in.scp'))['a']}{selection}\n")
    kaldi("copy-feats scp:r.scp ark:out.ark")
    assert_same_tables(table("scp:r.scp"), table("out.ark"), 0)


@pytest.mark.parametrize("selection", ["[0:43]", "[5:2]", "[:,0:7]"])
def test_ranges_out_of_bounds_are_refused(matrices, selection):
    with pytest.raises(UserError, match="outside"):
        read_array(read_table(Path("in.scp"))["a"] + selection)


def test_doubles_gzip_and_pipes(cli, matrices):
    write_arrays("double.ark", ((key, value.astype(np.float64)) for key, value in matrices.items()))
    write("in.ark.gz", gzip.compress(Path("in.ark").read_bytes()))
    cli("copy-table", "ark:in.ark", "ark:| gzip -c > piped.gz")
    for rspecifier in ("double.ark", "ark:in.ark.gz", "ark,bg:gunzip -c piped.gz |", "scp:cat in.scp |"):
        assert_same_tables(table(rspecifier), matrices, 0)


def test_text_that_other_readers_get_wrong():
    assert table(write("v.ark", "a  [ 1 2.5 ]\nb [ -3 1e-2 ]"))["b"].tolist() == [-3, 0.01]
    assert read_counts(write("num_utts.ark", "s1 3\ns29 7")) == {"s1": 3, "s29": 7}


def test_permissive_script_passes_over_bad_entries(cli, matrices):
    write("p.scp", "0 missing.ark:3\n" + Path("in.scp").read_text())
    assert list(table("scp,p:p.scp")) == list(matrices)
    cli.refuses("copy-table", "scp:p.scp", "out.ark", saying="missing.ark")


def test_failing_pipes_are_reported_in_their_own_words(cli, matrices):
    cli.refuses("copy-table", "ark:cat in.ark; echo boom >&2; exit 3 |", "out.ark", saying=["status 3", "boom"])
    cli.refuses("copy-table", "in.ark", "ark:| cat >/dev/null; exit 4", saying="status 4")
    assert not Path("out.ark").exists()


class Exploit:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (b"PKL" + pickle.dumps(Exploit()), "never loaded"),
        (b"\0BFV " + struct.pack("<bi", 4, 512) + bytes(412 * 4), "truncated"),
        (b"\0BFM " + struct.pack("<bibi", 4, 1 << 30, 4, 64), "limit is 1 GiB"),
        (b"\0BCM " + struct.pack("<ffii", 0, 1, -5, 3), "damaged"),
        (b" [ 1 2\n", "closing"),
        (b" [\n 1 2\n 3 ]\n", "different lengths"),
    ],
    ids=["pickle", "truncated", "huge", "negative", "open", "ragged"],
)
def test_bad_records_are_refused_and_earlier_output_stays(cli, record, words):
    write("bad.ark", b"key " + record)
    write("out.ark", "earlier")
    cli.refuses("copy-table", "bad.ark", "out.ark", saying=["bad.ark", "key", words])
    assert Path("out.ark").read_text() == "earlier" and not Path("unpickled").exists()


def test_keys_with_spaces_are_refused():
    with pytest.raises(UserError, match="spaces"):
        write_arrays("out.ark", [("a b", np.ones(2))])


def test_plain_paths_never_reach_a_shell(cli):
    cli.refuses("copy-table", "touch ran |", "out.ark", saying="No such file")
    assert not Path("ran").exists()


def test_specifiers():
    assert parse_wspecifier("ark,t,scp:a.ark,b.scp") == WriteSpecifier("a.ark", "b.scp", text=True)
    assert parse_rspecifier("s,cs,scp:x").is_script and not parse_rspecifier("x.ark").is_script
    for bad in ("scp:x.scp", "scp,ark:a,b", "ark,scp:a", "ark,q:x", "ark:"):
        with pytest.raises(UserError):
            parse_wspecifier(bad)
