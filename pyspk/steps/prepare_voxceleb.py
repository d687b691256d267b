"""The step that splits VoxCeleb into training, validation and test data."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pyspk.data.corpora import voxceleb, voxceleb2_test_speakers
from pyspk.data.datadir import DataDir
from pyspk.data.held_out import VALID_UTTERANCES_PER_SPEAKER, recordings_of, speakers_of
from pyspk.data.tools import combine
from pyspk.data.writing import write_data_dir
from pyspk.jobs.outputs import Outputs
from pyspk.trials.matching import read_trials_of
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
_PARTS = ("vox1", "vox2-dev", "vox2-test")


def _training_parts(given: Sequence[str], has_vox2: bool) -> Sequence[str]:
    for part in given:
        if part not in _PARTS:
            raise UserError(f"--train-parts takes {', '.join(_PARTS)}, not '{part}'.")
        if part != "vox1" and not has_vox2:
            raise UserError(f"--train-parts {part} needs --vox2.")
    return given or ["vox2-dev" if has_vox2 else "vox1"]


def _speakers_by_part(first: DataDir, second: DataDir | None, train_parts: Sequence[str]) -> dict[str, set[str]]:
    speakers = {"vox1": speakers_of(first), "vox2-dev": speakers_of(second) if second else set(), "vox2-test": set()}
    if second and not {"vox2-dev", "vox2-test"} <= set(train_parts):
        speakers["vox2-test"] = voxceleb2_test_speakers(second.path) & speakers["vox2-dev"]
        speakers["vox2-dev"] -= speakers["vox2-test"]
    return speakers


def prepare_voxceleb(
    vox1: Path, vox2: Path | None, trial_lists: Sequence[Path], train_parts: Sequence[str], target: Path
) -> None:
    """Write `train`, `test` with the first list, and `valid` if VoxCeleb2's test part is not trained on.

    No speaker of any list is trained on.
    """
    train_parts = _training_parts(train_parts, vox2 is not None)
    first, second = voxceleb(vox1), voxceleb(vox2) if vox2 else None
    lists = [read_trials_of(path, first) for path in trial_lists]
    test = first.subset({key for trials in lists for key in trials.ids()})
    speakers = _speakers_by_part(first, second, train_parts)
    trained = set().union(*(speakers[part] for part in train_parts)) - speakers_of(test)
    if not trained:
        raise UserError(f"no speaker of {' or '.join(train_parts)} is left to train on. The E and H lists need --vox2.")
    log.info("Training on %d speakers of %s", len(trained), " and ".join(train_parts))

    data = combine([first, second]) if second else first
    write_data_dir(data.subset([key for key, name in data["utt2spk"].items() if name in trained]), target / "train")
    write_data_dir(test, target / "test", trial_lists, {"trials": lists[0].as_bytes()})
    if validating := speakers["vox2-test"] - trained - speakers_of(test):
        log.info("The %d speakers of VoxCeleb2's test part are the validation speakers", len(validating))
        write_data_dir(recordings_of(data, validating, 0, VALID_UTTERANCES_PER_SPEAKER), target / "valid")
    else:
        Outputs(target / "valid", "data").remove()
