import numpy as np
import pytest

from pyspk.egs import hdf5
from pyspk.egs.store import Index
from pyspk.features.augment import Copy
from pyspk.features.frontend import PREPARED

NETWORK = "train.network={layers: [[16, 3, 1], [16, 1, 1]], dense: [8, 8], output: linear, normalise_input: true}"


@pytest.fixture
def toy_egs(tmp_path):
    """Six speakers at two speeds, with four utterances of 10 to 40 frames and an augmented copy of each."""
    rng, copies = np.random.default_rng(0), [Copy(speed, number) for speed in (1, 0.9) for number in (0, 1)]
    speakers, utterances, rows, speaker, recording = [], [], [], [], []
    for copy in copies:
        for number in range(24):
            if (name := copy.speaker(f"s{number // 4}")) not in speakers:
                speakers.append(name)
            voice = np.random.default_rng(speakers.index(name)).normal(size=5)
            rows.append(voice + rng.normal(size=(10 * (1 + number % 4), 5)))
            utterances.append(copy.utterance(f"s{number // 4}-{number}"))
            speaker.append(speakers.index(name))
            recording.append(number)
    lengths, numbers = np.array([len(row) for row in rows]), np.arange(len(rows))
    index = Index(speakers, utterances, np.array(speaker), numbers, np.array(recording), 0 * numbers, lengths)
    (tmp_path / "egs").mkdir()
    hdf5.write_hdf5(tmp_path / "egs", iter(rows), lambda: index, 5, "float32", PREPARED)
    return tmp_path / "egs"


@pytest.fixture
def train(cli, toy_egs):
    """Trains a small TDNN on `toy_egs` in a fraction of a second, or a head with `head` and `init`."""

    def run(model, *settings, head=None, init=None, saying=None):
        section = head or "train"
        brief = (
            f"{section}={{steps: 4, epochs: 100, validations: 2, precision: fp32, batch: {{chunk_frames: [20, 20]}}}}"
        )
        sets = [word for setting in (brief, *([] if init else [NETWORK]), *settings) for word in ("--set", setting)]
        if head:
            arguments = ["train-meta", "--head", head, *sets, toy_egs, init, model]
        else:
            arguments = ["train-xvector", *sets, *(["--init", init] if init else []), toy_egs, model]
        return cli.refuses(*arguments, saying=saying) if saying else cli(*arguments)

    return run
