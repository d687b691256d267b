import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyspk.data.datadir import DataDir
from pyspk.kaldi.tables import write_arrays
from pyspk.trials.generation import make_trials
from pyspk.trials.lists import read_scores, read_trials
from tests.helpers import quick, write

ROWS = [("id1-v-1", "id1-w-2", True), ("id1-v-1", "id2-v-1", False), ("id2-v-1", "id1-w-2", False)]


def lines(line, yes="target", no="nontarget", name=str):
    return "".join(line.format(a=name(a), b=name(b), label=yes if same else no) for a, b, same in ROWS)


FORMS = {
    "kaldi": lines("{a} {b} {label}\n"),
    "label first": lines("{label} {a} {b}\n", 1, 0),
    "tgt and imp": lines("{a}\t{b}\t{label}\r\n", "TGT", "Imp"),
    "header": "enroll test label\n" + lines("{a} {b} {label}\n"),
    "header ending in target": "enrol test target\n" + lines("{a} {b} {label}\n", 1, 0),
    "nist header": "modelid\tsegmentid\ttargettype\n" + lines("{a}\t{b}\t{label}\n"),
    "csv": "\ufeffFile 1,File 2,Label\r\n" + lines('"{a}", "{b}",{label}\r\n', "TRUE", "FALSE") + ",,\r\n",
    "semicolons": lines("{a};{b};{label}\n"),
    "empty columns": lines("{a},,{b},{label},\n"),
    "voxceleb": lines("{label} {a}.wav {b}.wav\n", 1, 0, lambda key: key.replace("-", "/")),
    "titles in another order": "Label test enroll\n" + lines("{label} {b} {a}\n"),
    "numbered titles": "utt1,utt2,target\n" + lines("{a},{b},{label}\n", 1, 0),
    "commented titles": "# file1 file2 label\n" + lines("{a} {b} {label}\n"),
    "pandas": ",test_id,gender,enroll_id,notes,is_target\n" + lines('7,{b},,{a},"loud, far",{label}\n', True, False),
    "speakers beside files": "spk1 spk2 utt1 utt2 same\n" + lines("x y {a} {b} {label}\n", 1, 0),
    "sre16": "modelid\tsegment\tside\ttargettype\tphone\n" + lines("{a}\t{b}\ta\t{label}\tmy own\n"),
    "cn-celeb": lines("{a} test/{b}.wav {label}\n", 1, 0),
    "full paths": lines("/my/corpus/{a}.FLAC .\\eval\\{b}.npy {label}\n"),
    "paths with spaces": lines("my own voice files/{a}.wav,my own voice files/{b}.wav,{label}\n"),
    "scores with labels": lines("{a} {b} 0.25 {label}\n"),
    "quoted, with tabs": '"enroll"\t"test"\t"label"\n' + lines('"{a}"\t"{b}"\t"{label}"\n'),
    "quoted, with spaces": lines('"{a}" "{b}" {label}\n', "TRUE", "FALSE"),
    "loose": "\n " + lines("{a}   {b} {label} \n\n").rstrip(),
}


@pytest.fixture
def vectors():
    write_arrays(
        "x.ark", [("id1-v-1", np.array([1.0, 0])), ("id1-w-2", np.array([3.0, 4])), ("id2-v-1", np.array([0, -2.0]))]
    )
    return "x.ark", "x.ark"


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(cli, vectors, form):
    cli("score", write("trials", FORMS[form]), *vectors, "scores")
    assert [float(line.split()[2]) for line in Path("scores").read_text().splitlines()] == pytest.approx([0.6, 0, -0.8])
    figures = json.loads(cli("eval", "--json", "trials", "scores"))
    assert (figures["eer"], figures["trials"], figures["targets"]) == (0, 3, 1)


SCORE_FORMS = {
    "voxsrc": "{score} {a} {b}",
    "wespeaker": "{a} {b} {score} {word}",
    "wespeaker, normalised": "{a} {b} {score} {word} 21.5 20.1 0.1 0.2",
    "speechbrain": "{a} {b} {digit} {score}",
    "appended to voxceleb's list": "{digit} {a} {b} {score}",
    "csv": "{score},{a},{b}",
}


@pytest.mark.parametrize("form", SCORE_FORMS)
@pytest.mark.parametrize(
    ("in_trials", "in_scores"), [("s-v-{}", "s-v-{}"), ("{}", "{}"), ("s/v/{}.wav", "s/v/{}"), ("s-v-{}", "s/v/{}.wav")]
)
def test_other_toolkits_scores(form, in_trials, in_scores):
    rows = [(0, 1, 1, 2.5), (1, 2, 0, -1.0), (2, 1, 0, 1.0)]
    trials = "".join(f"{in_trials.format(a)} {in_trials.format(b)} {same}\n" for a, b, same, _ in rows)
    scores = [
        SCORE_FORMS[form].format(
            a=in_scores.format(a), b=in_scores.format(b), score=score, digit=same, word=["nontarget", "target"][same]
        )
        for a, b, same, score in reversed(rows)
    ]
    found = read_scores(write("scores", "\n".join(scores)), read_trials(write("trials", trials), "last"))
    assert found.tolist() == [2.5, -1, 1]


@pytest.mark.parametrize(
    "scores", ["LLR\ttest\tside\tenrolment\n0.5\tb\t\ta\n2\ta\t\tb\n", "Test;Score;Model\na;2;b\nb;0,5;a\n"]
)
def test_titled_scores(scores):
    assert read_scores(write("scores", scores), read_trials(write("trials", "a b\nb a\n"))).tolist() == [0.5, 2]


def test_files_of_two_folders_never_share_an_embedding(cli, vectors):
    write("trials", "id1-v-1 near/id2-v-1.wav\nid1-v-1 far/id2-v-1.wav\n")
    cli.refuses("score", "trials", *vectors, "scores", saying=["near/id2-v-1.wav", "far/id2-v-1.wav"])


def test_unlabelled_trials_are_scored_but_not_evaluated(cli, vectors):
    assert len(cli("score", write("trials", lines("{a} {b}\n")), *vectors, "-").splitlines()) == 3
    cli("score", "trials", *vectors, "scores")
    cli.refuses("eval", "trials", "scores", saying="no labels")


def test_ambiguous_label_column(cli):
    write("trials", "1 5 0\n0 6 1\n")
    write("scores", "1 5 0.1\n0 6 0.9\n")
    cli.refuses("eval", "trials", "scores", saying="--label-column")
    assert json.loads(cli("eval", "--json", "--label-column", "last", "trials", "scores"))["eer"] == 0


@pytest.mark.parametrize(
    ("trials", "scores", "words"),
    [
        ("a b targt\na c nontarget\n", "", ["trials:1", "'targt'"]),
        ("a b target\n\na c\n", "", ["trials:3", "expected"]),
        ("a b target\na c target\n", "", ["only target"]),
        ("", "", ["empty"]),
        ("a b target x\na c nontarget y\n", "", ["trials:1", "expected"]),
        ("enroll,test,label\na,b,1\na,,0\n", "", ["trials:3", "3 columns"]),
        ("enroll_id enroll_file test label\na a b 1\n", "", ["'enroll_id' and 'enroll_file'"]),
        ("id file x label\n1 a b 1\n", "", ["Title them"]),
        ("a b target\na c nontarget\n", "a b 1 0\na c 0 1\n", ["cannot be told"]),
        ("a b target\na c nontarget\n", "enroll test label\na b 1\na c 0\n", ["Title it 'score'"]),
        ("a b target\na c nontarget\n", "a b 1\n", ["no score for 1 of 2", "'a c'"]),
        ("a b target\na c nontarget\n", "a b 1\na c NaN\n", ["scores:2", "NaN"]),
        ("a b target\na c nontarget\n", "a b 0,5\na c 0,1\n", ["scores:1", "decimal point"]),
        ("a b target\na c nontarget\n", "a b 1\na c 0\na b 2\n", ["scores:3", "another score"]),
    ],
)
def test_refusals(cli, trials, scores, words):
    cli.refuses("eval", write("trials", trials), write("scores", scores), saying=words)


def test_ids_without_embeddings_are_refused(cli, vectors):
    write("trials", "id1-v-1 x\nid1-v-1 y\nid1-v-1 id2-v-1\n")
    cli.refuses("score", "trials", *vectors, "scores", saying=["2 of the 3", "x, y"])
    assert not Path("scores").exists()


def test_ids_that_look_like_column_titles_are_still_a_trial():
    assert len(read_trials(write("t", "utt1 utt2 target\nutt1 utt3 nontarget\n"))) == 2
    assert len(read_trials(write("t", "utt1 utt2\nutt1 utt3\n"))) == 2


ids = st.text("abc,", min_size=1, max_size=3).filter(lambda text: text[0] != "," != text[-1])


@quick
@given(st.dictionaries(st.tuples(ids, ids), st.integers(0, 3), min_size=1), st.randoms())
def test_scores_find_their_trials_in_any_order(scores, random):
    rows = [f"{a} {b} {score}\n" for (a, b), score in scores.items()]
    trials = read_trials(write("trials", "".join(f"{a} {b} target\n" for a, b in scores)))
    random.shuffle(rows)
    assert read_scores(write("scores", "".join(rows)), trials).tolist() == list(scores.values())


def test_made_trials_cross_sessions_and_never_pair_copies():
    originals = {f"s{s}-{session}-{n}": f"s{s}" for s in range(5) for session in "ab" for n in range(3)}
    utt2spk = originals | {f"{key}-reverb": speaker for key, speaker in originals.items()}
    data = DataDir({"utt2spk": utt2spk, "utt2uniq": {key: key.removesuffix("-reverb") for key in utt2spk}}, Path())

    def made(seed):
        make_trials(data, seed, max_trials=500).write(Path("trials"))
        return [tuple(line.split()) for line in Path("trials").read_text().splitlines()]

    rows = made(0)
    assert len({frozenset(row[:2]) for row in rows}) == 500 and rows == made(0) != made(1)
    assert all((label == "target") == (a[:2] == b[:2]) and a[:4] != b[:4] for a, b, label in rows)
    assert sum(label == "target" for *_, label in rows) == 50


def test_a_first_trial_whose_ids_look_like_titles_is_kept():
    assert read_trials(write("trials", "anna key target\nanna left nontarget\n")).pairs()[0] == ("anna", "key")
