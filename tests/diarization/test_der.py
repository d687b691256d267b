import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate, JaccardErrorRate

from pyspk.diarization.der import compare
from pyspk.diarization.rttm import read_rttm, write_rttm
from pyspk.diarization.turns import Turn
from tests.conftest import _lacking
from tests.helpers import quick, write


def rttm(*turns, recording="talk"):
    return "".join(f"SPEAKER {recording} 1 {a} {b - a} <NA> <NA> {who} <NA> <NA>\n" for a, b, who in turns)


REFERENCE = rttm((0, 10, "ann"), (8, 20, "bob"))
# 2 s of overlap are missed, 4 s of bob are given to ann's cluster, and 1 s lies after the reference's end.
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
@given(turns("abcd"), turns("vwxyz"), st.sampled_from([[(0, 30)], [(2, 11.5), (14, 27)]]))
def test_der_without_a_collar_equals_pyannote(reference, hypothesis, regions):
    """With a collar, pyannote maps the speakers on what the collars leave."""
    uem = Timeline([Segment(*region) for region in regions])
    expected = DiarizationErrorRate()(annotation(reference), annotation(hypothesis), uem=uem, detailed=True)
    found = compare(reference, hypothesis, regions).errors
    assert found.der == pytest.approx(100 * expected["diarization error rate"], abs=0.01)
    parts = [expected[name] for name in ("total", "missed detection", "false alarm", "confusion")]
    assert [found.speech, found.missed, found.false_alarm, found.confusion] == pytest.approx(parts, abs=1e-4)


def random_lines(rng, kind, columns, recording, count, longest):
    """Lines that do not overlap each other."""
    starts = np.sort(rng.uniform(0, 60, count))
    durations = np.minimum(np.diff(starts, append=70) * 0.9, rng.uniform(0.1, longest, count))
    return "".join(f"{kind} {recording} 1 {a:.4f} {b:.4f} {columns}\n" for a, b in zip(starts, durations, strict=True))


@pytest.mark.parametrize("uem", [False, True])
@pytest.mark.parametrize(("collar", "skip_overlap"), [(0.01, False), (0.25, False), (1, True)])
def test_der_equals_md_eval(cli, uem, collar, skip_overlap):
    """With no collar at all, md-eval loses a margin that starts exactly where a scored stretch does."""
    if not shutil.which("sctk"):
        _lacking("md-eval", "install NIST's sctk")
    rng, reference, hypothesis, names = np.random.default_rng(0), "", "", [f"talk{n}" for n in range(20)]
    for name in names:
        for speaker in "abc":
            reference += random_lines(rng, "SPEAKER", f"<NA> <NA> {speaker} <NA>", name, 5, 8)
            hypothesis += random_lines(rng, "SPEAKER", f"<NA> <NA> {speaker} <NA>", name, 6, 8)
        reference += random_lines(rng, "NOSCORE", "<NA> <NA> <NA> <NA>", name, 2, 4)
        reference += random_lines(rng, "NON-LEX", "<NA> laugh a <NA>", name, 8, 1)
        reference += random_lines(rng, "LEXEME", "word lex a <NA>", name, 30, 1)
        # md-eval forgets to end a zone that follows the last turn.
        reference += rttm((75, 78, "a"), recording=name)
    write("r", reference), write("h", hypothesis + rttm((77, 85, "a"), recording="talk0"))
    write("u", "".join(f"{name} 1 3 31\n{name} 1 35 90\n" for name in names))
    command = ["sctk", "md-eval", "-r", "r", "-s", "h", "-c", str(collar), *["-1"] * skip_overlap, *["-u", "u"] * uem]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    options = ["--collar", collar, *["--skip-overlap"] * skip_overlap, *["--uem", "u"] * uem]
    found = json.loads(cli("der", "--json", *options, "r", "h"))
    times = [found[key] / 100 * found["speech_seconds"] for key in ("missed", "false_alarm", "confusion")]
    titles = ("SCORED SPEAKER", "MISSED SPEAKER", "FALARM SPEAKER", "SPEAKER ERROR")
    expected = [float(re.search(rf"{title} TIME = *([\d.]+)", shown)[1]) for title in titles]
    assert [found["speech_seconds"], *times] == pytest.approx(expected, abs=0.011)


@pytest.mark.parametrize(
    ("options", "published"), [(["--skip-overlap"], 7.06), ([], 17.27), (["--collar", "0"], 26.28)]
)
def test_a_real_meeting_scores_as_with_other_scorers(cli, meetings, options, published):
    files = [meetings / "ES2005a" / name for name in ("ES2005a.rttm", "ES2005a.vbx-output.rttm")]
    found = json.loads(cli("der", "--json", *options, *files))
    assert found["der"] == pytest.approx(published, abs=0.01)
    judge = JaccardErrorRate()  # As dscore's, JER has no collar and scores overlap.
    reference, hypothesis = (annotation(read_rttm(file)["ES2005a"]) for file in files)
    assert found["jer"] == pytest.approx(100 * judge(reference, hypothesis, uem=Timeline([Segment(0, 999)])), abs=0.01)


def score(cli, reference=REFERENCE, hypothesis=HYPOTHESIS, *options):
    return json.loads(cli("der", "--json", "--collar", 0, *options, write("r", reference), write("h", hypothesis)))


def test_each_kind_of_error(cli):
    found = score(cli)
    assert [found[key] for key in ("missed", "confusion", "false_alarm")] == pytest.approx([200 / 22, 400 / 22, 0])
    with_uem = score(cli, REFERENCE, HYPOTHESIS, "--uem", write("uem", "talk 1 0 30\n"))
    assert with_uem["false_alarm"] == pytest.approx(100 / 22)
    assert found["jer"] == pytest.approx(100 * (4 / 14 + 7 / 13) / 2)
    assert score(cli, REFERENCE, HYPOTHESIS, "--uem", write("uem", "talk 1 0 8\n"))["der"] == 0
    assert score(cli, REFERENCE, "")["der"] == 100


def test_jer_has_its_own_mapping(cli):
    """DER gives x to ann, with whom it shares more time. For JER, x covers more of bob."""
    found = score(cli, rttm((0, 100, "ann"), (100, 104, "bob")), rttm((95, 104, "x")))
    assert found["confusion"] == pytest.approx(100 * 4 / 104) and found["jer"] == pytest.approx(100 * (1 + 5 / 9) / 2)


def test_the_total_weighs_recordings_by_their_speech(cli):
    found = score(cli, REFERENCE + rttm((0, 3, "cy"), recording="lacking"))
    assert found["der"] == pytest.approx(100 * 9 / 25) and found["recordings"]["lacking"]["missed"] == 100
    assert "lacking" in cli.log
    assert [line.split()[0] for line in cli("der", "r", "h").splitlines()[1:4]] == ["lacking", "talk", "all"]
    assert [line.split()[-2] for line in cli("der", "--collar", 0, "r", "h", "r").splitlines()[1:3]] == [
        "36.00",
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
        (rttm((0, 1e308, "ann")), "seconds from 0 to 10,000,000"),
        (REFERENCE + "NOSCORE talk 1 5\n", "r:3"),
        pytest.param(rttm(*((n, n + 1, n) for n in range(20_000))), "20,000 speakers, and the limit", id="many"),
        pytest.param(rttm(*((n, n + 500, n) for n in range(500))), "500 speakers at once", id="many at once"),
    ],
)
def test_bad_references_are_refused(cli, reference, saying):
    cli.refuses("der", write("r", reference), write("h", HYPOTHESIS), saying=saying)


def test_a_collar_beyond_any_time_is_refused(cli):
    cli.refuses("der", "--collar", 1e308, write("r", REFERENCE), "r", saying="the collar is")


def test_written_neighbours_do_not_overlap():
    write_rttm(Path("out"), {"talk": [Turn(0.0004, 1.0016, "a"), Turn(1.0016, 2, "b")]})
    first, second = read_rttm(Path("out"))["talk"]
    assert first.end == pytest.approx(second.start, abs=1e-9)


def test_the_timeline_keeps_names_as_text_and_spares_its_inputs(cli):
    score(cli, REFERENCE.replace("ann", '"><script>alert(1)</script>'), HYPOTHESIS, "--html", "page.html")
    page = Path("page.html").read_text()
    assert "<script>alert" not in page and "&lt;script&gt;alert" in page and "DER 27.27%" in page
    cli.refuses("der", "--html", "r", "r", "h", saying="also an input")
