import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate, JaccardErrorRate

from pyspk.diarization.der import compare
from pyspk.diarization.rttm import read_rttm, write_rttm
from pyspk.diarization.turns import Turn
from tests.helpers import quick, write


def rttm(*turns, recording="talk"):
    return "".join(f"SPEAKER {recording} 1 {a} {b - a} <NA> <NA> {who} <NA> <NA>\n" for a, b, who in turns)


REFERENCE = rttm((0, 10, "ann"), (8, 20, "bob"))
# 2 s of overlap are missed, 4 s of bob are given to ann's cluster, and 1 s is a false alarm.
HYPOTHESIS = rttm((0, 14, "x"), (14, 21, "y"))


@st.composite
def turns(draw, names):
    """Speakers overlap each other, but not themselves."""
    drawn = []
    for name in names[: draw(st.integers(1, len(names)))]:
        edges = sorted(draw(st.sets(st.integers(0, 3000), min_size=2, max_size=8)))
        drawn += [Turn(start / 100, end / 100, name) for start, end in zip(edges[::2], edges[1::2], strict=False)]
    return drawn


def annotation(turns):
    result = Annotation()
    for track, (start, end, speaker) in enumerate(turns):
        result[Segment(start, end), track] = speaker
    return result


@quick
@given(
    turns("abcd"),
    turns("vwxyz"),
    st.sampled_from([0, 0.1, 0.25]),
    st.booleans(),
    st.sampled_from([[(0, 30)], [(2, 11.5), (14, 27)]]),
)
def test_der_equals_pyannote(reference, hypothesis, collar, skip_overlap, regions):
    judge = DiarizationErrorRate(collar=2 * collar, skip_overlap=skip_overlap)
    uem = Timeline([Segment(*region) for region in regions])
    expected = judge(annotation(reference), annotation(hypothesis), uem=uem, detailed=True)
    found = compare(reference, hypothesis, regions, collar, skip_overlap).errors
    assert found.der == pytest.approx(100 * expected["diarization error rate"], abs=0.01)
    parts = [expected[name] for name in ("total", "missed detection", "false alarm", "confusion")]
    assert [found.speech, found.missed, found.false_alarm, found.confusion] == pytest.approx(parts, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "published"), [(["--skip-overlap"], 7.06), ([], 17.27), (["--collar", "0"], 26.28)]
)
def test_a_real_meeting_scores_as_with_other_scorers(cli, meetings, options, published):
    files = [meetings / "ES2005a" / name for name in ("ES2005a.rttm", "ES2005a.vbx-output.rttm")]
    found = json.loads(cli("der", "--json", *options, *files))
    assert found["der"] == pytest.approx(published, abs=0.01)
    judge = JaccardErrorRate(collar=0 if "0" in options else 0.5, skip_overlap="--skip-overlap" in options)
    reference, hypothesis = (annotation(read_rttm(file)["ES2005a"]) for file in files)
    assert found["jer"] == pytest.approx(100 * judge(reference, hypothesis, uem=Timeline([Segment(0, 999)])), abs=0.01)


def score(cli, reference=REFERENCE, hypothesis=HYPOTHESIS, *options):
    return json.loads(cli("der", "--json", "--collar", 0, *options, write("r", reference), write("h", hypothesis)))


def test_each_kind_of_error(cli):
    found = score(cli)
    assert [found[key] for key in ("missed", "confusion", "false_alarm")] == pytest.approx(
        [200 / 22, 400 / 22, 100 / 22]
    )
    assert found["jer"] == pytest.approx(100 * (4 / 14 + 7 / 13) / 2)
    assert score(cli, REFERENCE, HYPOTHESIS, "--uem", write("uem", "talk 1 0 8\n"))["der"] == 0
    assert score(cli, REFERENCE, "")["der"] == 100


def test_the_total_weighs_recordings_by_their_speech(cli):
    found = score(cli, REFERENCE + rttm((0, 3, "cy"), recording="lacking"))
    assert found["der"] == pytest.approx(100 * 10 / 25) and found["recordings"]["lacking"]["missed"] == 100
    assert "lacking" in cli.log
    assert [line.split()[0] for line in cli("der", "r", "h").splitlines()[1:4]] == ["lacking", "talk", "all"]
    assert [line.split()[-2] for line in cli("der", "--collar", 0, "r", "h", "r").splitlines()[1:3]] == [
        "40.00",
        "0.00",
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + REFERENCE.replace("\n", "\r\n").replace(" ", "\t"),
        ";; a comment\nSPKR-INFO talk 1 <NA> <NA> <NA> unknown ann <NA>\n\n" + REFERENCE.replace(" <NA>\n", "\n"),
        rttm((8, 20, "bob"), (4, 10, "ann"), (0, 6, "ann")).replace("talk 1", "talk 0").rstrip(),
    ],
)
def test_rttm_as_people_save_it(cli, saved):
    assert score(cli, saved) == score(cli)


@pytest.mark.parametrize(
    ("reference", "saying"),
    [
        (REFERENCE.replace("ann", "ann lee").replace(" <NA>\n", "\n"), "r:1"),
        (rttm((0.5, 2, "ann")).replace(".", ","), "decimal point"),
        (rttm((5, 2, "ann")), "'-3' is not a time"),
        (rttm((0, 2, "ann"), recording="talk.wav"), "share no recording"),
        ("", "no SPEAKER lines"),
    ],
)
def test_bad_references_are_refused(cli, reference, saying):
    cli.refuses("der", write("r", reference), write("h", HYPOTHESIS), saying=saying)


def test_written_neighbours_do_not_overlap():
    write_rttm(Path("out"), {"talk": [Turn(0.0004, 1.0016, "a"), Turn(1.0016, 2, "b")]})
    first, second = read_rttm(Path("out"))["talk"]
    assert first.end == pytest.approx(second.start, abs=1e-9)


def test_the_timeline_keeps_names_as_text_and_spares_its_inputs(cli):
    score(cli, REFERENCE.replace("ann", '"><script>alert(1)</script>'), HYPOTHESIS, "--html", "page.html")
    page = Path("page.html").read_text()
    assert "<script>alert" not in page and "&lt;script&gt;alert" in page and "DER 31.82%" in page
    cli.refuses("der", "--html", "r", "r", "h", saying="also an input")
