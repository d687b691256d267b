"""The step that splits VoxCeleb by a trial list."""

from pathlib import Path

from pyspk.data.corpora import voxceleb
from pyspk.data.tools import combine
from pyspk.data.writing import write_data_dir
from pyspk.trials.lists import match_ids, read_trials


def prepare_voxceleb(vox1: Path, vox2: Path | None, trial_list: Path, target: Path) -> None:
    """Write `train` and `test`. Every speaker of the list stays out of training: for E and H, all of VoxCeleb1."""
    data = combine([voxceleb(root) for root in (vox1, vox2) if root])
    trials, utt2spk = read_trials(trial_list), data["utt2spk"]
    trials.enroll_ids = match_ids(trials.enroll_ids, utt2spk, f"file in {vox1}")
    trials.test_ids = match_ids(trials.test_ids, utt2spk, f"file in {vox1}")
    tested = {*trials.enroll_ids, *trials.test_ids}
    test_speakers = {utt2spk[key] for key in tested}
    train = data.subset([key for key, speaker in utt2spk.items() if speaker not in test_speakers])
    write_data_dir(train, target / "train")
    write_data_dir(data.subset(tested), target / "test", [trial_list], {"trials": trials.as_bytes()})
