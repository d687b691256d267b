"""What a model is tested on: data, perhaps separate enrolment data, trials and condition tables."""

import logging
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyspk.data.audio import AudioError
from pyspk.data.datadir import DataDir
from pyspk.data.entries import has_audio
from pyspk.data.opening import open_data
from pyspk.data.utterances import duration
from pyspk.evaluation.breakdown import ConditionTable, condition_tables_in, path_and_edges
from pyspk.evaluation.summary import PartSummary
from pyspk.features.options import shift_seconds
from pyspk.features.stored import read_features
from pyspk.trials.generation import make_enrolment_trials, make_trials
from pyspk.trials.lists import Trials, find_id, read_trials
from pyspk.trials.matching import read_trials_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TestSet:
    """With `enroll`, a trial's first id is one of its speakers or utterances; otherwise it is an utterance of `data`.

    `trials_file` is the user's list. Only without one may trials be left out.
    """

    data: DataDir
    enroll: DataDir | None
    trials: Trials
    trials_file: Path | None
    tables: Sequence[ConditionTable]

    @classmethod
    def open(
        cls,
        data_dir: Path,
        enroll_dir: Path | None = None,
        trials_file: Path | None = None,
        *,
        label_column: str | None = None,
        by: Sequence[str] = (),
        name_pattern: str | None = None,
        path_root: Path = Path(),
    ) -> Self:
        """Without `trials_file`, the list in `data_dir` serves if it fits, and otherwise one is made."""
        stored = data_dir / "trials"
        need_speakers = trials_file is None and not stored.is_file()

        def opened(path: Path) -> DataDir:
            data = open_data(path, path_root, name_pattern, need_speakers)
            data.tables.setdefault("utt2spk", {key: key for key in data.utterances()})
            return data

        data, enroll = opened(data_dir), opened(enroll_dir) if enroll_dir else None
        if trials_file is None and stored.is_file() and _fits(stored, label_column, enroll):
            trials_file = stored
        if trials_file is None:
            trials = generate_trials(data, enroll)
        else:
            trials = read_trials_of(trials_file, data, enroll, label_column)
        if trials_file == stored and PartSummary.read(data_dir).trials_are_generated:
            trials_file = None

        named = [ConditionTable.read(*path_and_edges(argument)) for argument in by]
        found = condition_tables_in(data_dir, enroll_dir)
        tables = [*named, *(table for table in found if table.name not in {other.name for other in named})]
        test_set = cls(data, enroll, trials, trials_file, tables)
        for table in named:  # Refuses a table of other ids before the extraction.
            table.split(trials, test_set.utt2spk)
        return test_set

    @property
    def utt2spk(self) -> dict[str, str]:
        """Of both sides."""
        return (self.enroll["utt2spk"] if self.enroll else {}) | self.data["utt2spk"]

    def durations(self) -> ConditionTable:
        """Of the test utterances before any VAD, so that each range holds the same trials for every model."""
        data, seconds = self.data, {}
        if has_audio(data):
            for key in data.utterances():
                with suppress(AudioError):  # It has no embedding, and so no trials.
                    seconds[key] = duration(data, key)
        else:
            seconds = {key: len(read_features(data, key)) * shift_seconds(None) for key in data["feats.scp"]}
        return ConditionTable.of_durations("duration", seconds)

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.data.path, self.enroll and self.enroll.path, self.trials_file) if path]


def generate_trials(test: DataDir, enroll: DataDir | None) -> Trials:
    trials = make_enrolment_trials(enroll, test) if enroll else make_trials(test)
    log.info("Made %d trials, of which %d are targets", len(trials), trials.labels().sum())
    return trials


def _fits(trials_file: Path, label_column: str | None, enroll: DataDir | None) -> bool:
    """A directory's own list may be of pairs within it, and then says nothing about separate enrolments."""
    if enroll is None:
        return True
    known: Container[str] = {*enroll["utt2spk"], *enroll["utt2spk"].values()}
    if all(find_id(name, known) for name in read_trials(trials_file, label_column).enroll_ids):
        return True
    log.info("%s is not used: it has enrolments that are not in %s", trials_file, enroll.path)
    return False
