"""Splitting VoxCeleb by a trial list."""

from pathlib import Path

from pyspk.data.corpora import voxceleb
from pyspk.data.tools import combine, write_new
from pyspk.scoring.trials import match_ids, read_trials


def prepare_voxceleb(vox1: Path, vox2: Path | None, trial_list: Path, target: Path) -> None:
    """Write `train` and `test`. Every speaker of the list stays out of training: for E and H, all of VoxCeleb1."""
    data = combine([voxceleb(root) for root in (vox1, vox2) if root])
    trials, utt2spk = read_trials(trial_list), data["utt2spk"]
    tested = {key for ids in (trials.enroll_ids, trials.test_ids) for key in match_ids(ids, utt2spk, f"file in {vox1}")}
    speakers = {utt2spk[key] for key in tested}
    write_new(data.subset([key for key, speaker in utt2spk.items() if speaker not in speakers]), target / "train", [])
    write_new(data.subset(tested), target / "test", [])
    trials.enroll_ids, trials.test_ids = (
        match_ids(ids, tested, "file") for ids in (trials.enroll_ids, trials.test_ids)
    )
    trials.write(target / "test" / "trials")
