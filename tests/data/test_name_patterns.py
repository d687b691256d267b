from pathlib import Path

import pytest

from pyspk.data.name_pattern import NamePattern
from pyspk.util.errors import UserError


@pytest.mark.parametrize(
    ("pattern", "name", "labels"),
    [
        ("*_{speaker}_*", "7_jackson_32.wav", ["jackson"]),
        ("*-{speaker}", "03-01-06-01-02-01-12.wav", ["12"]),
        ("{speaker}_*.wav", "1001_DFA_ANG_XX.wav", ["1001"]),
        ("{speaker}?????", "03a01Fa.wav", ["03"]),
        ("spk{speaker}_*_{session}", "spkk9_a_b_monday.flac", ["k9", "monday"]),
        ("{speaker}-{utterance}", "a-b-c.wav", ["a"]),
        ("({speaker})+*", "(ann)+.wav", ["ann"]),
    ],
)
def test_labels_in_file_names(pattern, name, labels):
    assert list(NamePattern(pattern).labels(Path(name)).values()) == labels


@pytest.mark.parametrize(
    ("pattern", "name", "message"),
    [
        ("*_{speaker}_*", "a_b_c_d.wav", "could be 'c' or 'b'"),
        ("{speaker}*", "ann1.wav", "could be 'a' or 'ann1'"),
        ("*_{speaker}_*", "a_b.wav", "does not fit"),
    ],
)
def test_a_name_that_could_mean_two_speakers_or_none_is_refused(pattern, name, message):
    with pytest.raises(UserError, match=message):
        NamePattern(pattern).labels(Path(name))
