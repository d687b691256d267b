"""Reading transcripts, giving their words speakers, and writing them."""

import json

import pysubs2
import pytest

from pyspk.diarization.transcripts.reading import read_transcripts
from pyspk.diarization.transcripts.segments import Segment, Word, with_speakers
from pyspk.diarization.transcripts.writing import FORMATS
from pyspk.diarization.turns import Turn
from pyspk.util.errors import UserError
from tests.helpers import write

WORDS = [("Ready?", 0.5, 1.0), ("Yes,", 2.5, 3.0), ("go.", 3.0, 3.5)]
TURNS = [Turn(0, 2, "ann"), Turn(2.4, 4, "Bob Lee")]
SRT = "1\n00:00:00,500 --> 00:00:01,000\nReady?\n\n2\n00:00:02,500 --> 00:00:03,500\nYes,\ngo.\n"


def read(content, name="transcript"):
    return read_transcripts(write(name, content if isinstance(content, str) else json.dumps(content)), ["talk"])["talk"]


def words(key="word", space=" "):
    return [{key: space + text, "start": start, "end": end} for text, start, end in WORDS]


def said(segments):
    return [(segment.start, segment.end, segment.text, segment.speaker) for segment in with_speakers(segments, TURNS)]


SENTENCE = {"start": 0.5, "end": 3.5, "text": " Ready? Yes, go."}


@pytest.mark.parametrize(
    "content",
    [
        {"text": "", "language": "en", "segments": [SENTENCE | {"words": words()}]},
        [SENTENCE | {"words": words("text", "")}],
        {"segments": [SENTENCE], "words": words(space="")},
        {"segments": None, "words": words()},
        ";; a comment\n" + "".join(f"call A {start} {end - start} {text} 0.9\n" for text, start, end in WORDS[::-1]),
    ],
    ids=["whisper", "a list", "the service", "loose words", "ctm"],
)
def test_a_segment_is_split_where_the_speaker_changes(content):
    assert said(read(content)) == [(0.5, 1, "Ready?", "ann"), (2.5, 3.5, "Yes, go.", "Bob Lee")]


@pytest.mark.parametrize(
    "content",
    [
        SRT,
        "\ufeff" + SRT.replace("\n", "\r\n").replace("Ready?", "{\\an8}<i>Ready?</i>") + "\r\n\r\n",
        SRT.replace("\n\n", "\n").replace(",500", ".5"),
        SRT.replace("\n", "\n\n"),
        "WEBVTT - a title\n\nNOTE who\nknows\n\n00:00.500 --> 00:01.000 align:start\n<v Ann>Ready&#63;</v>\n\n"
        "NOTE more\n\nsecond cue\n00:02.500 --> 00:03.500\n<c.loud>Yes,</c>\n<00:03.000>go.\n",
        {"chunks": [{"timestamp": [0.5, 1], "text": "Ready?"}, {"timestamp": [2.5, 3.5], "text": "Yes,\ngo."}]},
        {
            "transcription": [
                {"offsets": {"from": 500, "to": 1000}, "text": " Ready?"},
                {"offsets": {"from": 2500, "to": 3500}, "text": " Yes,\ngo."},
            ]
        },
    ],
    ids=["srt", "windows", "no blank lines", "double spaced", "vtt", "transformers", "whisper.cpp"],
)
def test_each_cue_gets_a_speaker(content):
    assert said(read(content)) == [(0.5, 1, "Ready?", "ann"), (2.5, 3.5, "Yes,\ngo.", "Bob Lee")]


def test_a_word_without_times_stays_with_the_one_before():
    untimed = [*words()[:2], {"word": "42"}]
    assert said(read([SENTENCE | {"text": "Ready? Yes, 42", "words": untimed}]))[1] == (2.5, 3.5, "Yes, 42", "Bob Lee")


@pytest.mark.parametrize(
    ("text", "parts", "expected"),
    [("好吗好的", ["好", "吗", "好", "的"], ["好吗", "好的"]), ('Go on. "Not yet!"', ["Go", "on", "Not", "yet"], None)],
)
def test_splitting_keeps_the_spacing_and_the_punctuation(text, parts, expected):
    timed = tuple(Word(start, start + 0.5, part) for start, part in zip([0, 1, 2.5, 3], parts, strict=True))
    assert [row[2] for row in said([Segment(0, 4, text, timed)])] == (expected or ["Go on.", '"Not yet!"'])


def test_words_in_overlap_and_in_silence():
    turns = [Turn(4, 4.6, "listener"), Turn(0, 10, "ann"), Turn(30, 40, "bob")]
    cues = [Segment(start, end, "word") for start, end in ((4.1, 4.5), (14, 15), (26, 26), (50, 51))]
    assert [segment.speaker for segment in with_speakers(cues, turns)] == ["ann", "ann", "bob", "bob"]
    assert [segment.speaker for segment in with_speakers(cues, [])] == [None] * 4


@pytest.mark.parametrize("suffix", [".json", ".srt", ".vtt"])
@pytest.mark.parametrize(
    "text", ["a < b && <script>c</script> {d} \\N", "one\n\n9\n00:00:08,000 --> 00:00:09,000\ntwo", "7"]
)
def test_text_stays_text(suffix, text):
    segments = [Segment(3599.9996, 3601, text, speaker="<zoë>"), Segment(3602, 3603, "end", speaker="b")]
    written = "\n".join(FORMATS[suffix]({None: segments}))
    first, _ = read(written)
    assert (first.start, first.end) == (3600, 3601) and first.text.removeprefix("<zoë>: ").split() == text.split()
    if suffix == ".vtt":
        assert "<v &lt;zoë&gt;>" in written and "<script" not in written and written.count("-->") == 2


@pytest.mark.parametrize("suffix", ["srt", "vtt"])
def test_a_subtitle_library_reads_the_cues(suffix):
    written = "\n".join(FORMATS[f".{suffix}"]({None: with_speakers(read(SRT), TURNS)}))
    cues = pysubs2.SSAFile.from_string(written, suffix)
    assert [(cue.start, cue.end) for cue in cues] == [(500, 1000), (2500, 3500)] and "Yes,\ngo." in cues[1].plaintext


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        ('{"segments": [', "not valid JSON"),
        pytest.param('{"a":' * 100_000, "not valid JSON", id="nested"),
        ({"text": "Ready?"}, "no 'segments' with times"),
        ({"segments": [{"text": "Ready?"}]}, r"segments\[0\] has no start"),
        ({"segments": [SENTENCE | {"start": float("nan")}]}, "not a time"),
        ({"segments": [SENTENCE | {"words": "Ready"}]}, "a list of objects"),
        (SRT.replace("02,500 -->", "02,500 ->"), "transcript:6"),
        (SRT.replace("03,500", "01,500"), "ends before it starts"),
        ("Ready? Yes, go.\n", "not Whisper's JSON, SRT or WebVTT"),
        ("talk 1 0,5 0,5 Ready\n", "decimal point"),
        ("a 1 0 1 Ready\nb 1 0 1 Yes\n", "no transcript of talk"),
    ],
)
def test_bad_transcripts_are_refused(content, saying):
    with pytest.raises(UserError, match=saying):
        read(content)


def test_a_folder_prefers_the_transcript_with_words(caplog):
    write("in/a talk.wav.json", json.dumps([SENTENCE | {"words": words()}]))
    folder = write("in/a talk.srt", SRT).parent
    found = read_transcripts(folder, ["a_talk", "other"])
    assert list(found) == ["a_talk"] and len(found["a_talk"][0].words) == 3 and "other" in caplog.text
