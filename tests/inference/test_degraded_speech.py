from collections import Counter

import pytest

from pyspk.data.opening import open_data
from pyspk.inference.degraded_speech import _choose_utterances
from tests.helpers import data_dir


@pytest.mark.parametrize(
    ("speakers", "seconds", "expected"), [(100, 60, {4: 25}), (100, 1, {4: 60}), (5, 10, {20: 5}), (3, 1, {30: 3})]
)
def test_calibration_takes_a_bounded_amount_of_each_speakers_audio(speakers, seconds, expected):
    """`expected` counts the speakers by their number of utterances."""
    utt2spk = {f"s{speaker}-{number}": f"s{speaker}" for speaker in range(speakers) for number in range(30)}
    segments = {key: f"{key} 0 {seconds}" for key in utt2spk}
    data = data_dir("data", wav_scp=dict.fromkeys(utt2spk, "/a.wav"), utt2spk=utt2spk, segments=segments)
    chosen = Counter(utt2spk[key] for key in _choose_utterances(open_data(data))[0])
    assert Counter(chosen.values()) == expected
