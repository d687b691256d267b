"""Matching the names in a trial list to the ids of data directories."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath

from pyspk.data.datadir import DataDir
from pyspk.data.held_out import speakers_of
from pyspk.trials.lists import Trials, find_id, match_ids, read_trials


def _ids_in(data: DataDir, names: Sequence[str], may_be_speakers: bool = False) -> list[str]:
    known = {*data["utt2spk"], *(speakers_of(data) if may_be_speakers else ())}
    stems = {key: PurePath(entry).stem for key, entry in data.tables.get("wav.scp", {}).items() if key in known}
    uses = Counter(stems.values())
    ids_by_stem = {stem: key for key, stem in stems.items() if uses[stem] == 1}

    def own_id(name: str) -> str:
        stem = find_id(name, ids_by_stem)
        return find_id(name, known) or (ids_by_stem[stem] if stem else name)

    wanted = "speaker or utterance" if may_be_speakers else "utterance"
    return match_ids([own_id(name) for name in names], known, f"{wanted} in {data.path}")


def read_trials_of(path: Path, test: DataDir, enroll: DataDir | None = None, label_column: str | None = None) -> Trials:
    """A labelled list with the directories' own ids, whether the file has ids, paths or file names."""
    trials = read_trials(path, label_column)
    trials.labels(path)
    trials.enroll_ids = _ids_in(enroll or test, trials.enroll_ids, may_be_speakers=enroll is not None)
    trials.test_ids = _ids_in(test, trials.test_ids)
    return trials
