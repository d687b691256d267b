"""The step that turns a user's data into training, validation and test directories, with trials."""

import dataclasses
import json
import logging
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from pathlib import Path

from pyspk.data.datadir import DataDir
from pyspk.data.entries import check_programs, has_audio
from pyspk.data.held_out import (
    VALID_UTTERANCES_PER_SPEAKER,
    choose_speakers,
    recordings_of,
    speakers_of,
    without_identical_files,
    without_speakers,
)
from pyspk.data.opening import open_data
from pyspk.data.validation import speaker_order_problem
from pyspk.data.writing import write_data_dir
from pyspk.evaluation.condition_files import read_condition_files
from pyspk.evaluation.summary import SUMMARY_FILE, PartSummary, notes_on_test_set
from pyspk.features import stored
from pyspk.features.frontend import Frontend
from pyspk.jobs.outputs import check_outputs
from pyspk.training.frontends import training_frontend, training_source
from pyspk.training.recipe_config import Config
from pyspk.trials.generation import make_trials
from pyspk.trials.matching import read_trials_of
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sources:
    """The user's directories. `trials` has a list for each test directory, several for one, or none."""

    train: Path
    tests: Sequence[Path] = ()
    valid: Path | None = None
    trials: Sequence[Path] = ()
    label_column: str | None = None
    path_root: Path = Path()


def names_of_test_sets(tests: Sized, trials: Sized) -> list[str]:
    return ["test", *(f"test{number}" for number in range(2, max(len(tests), len(trials)) + 1))]


def _open_sources(config: Config, sources: Sources) -> dict[str, DataDir]:
    tests = names_of_test_sets(sources.tests, sources.trials)
    paths = {"train": sources.train, "valid": sources.valid, **dict(zip(tests, sources.tests, strict=False))}
    parts = {part: open_data(path, sources.path_root, config.data.name_pattern) for part, path in paths.items() if path}
    if len(sources.trials) > len(sources.tests):  # Each list gets the utterances that it names.
        shared = parts["test"]
        for part, path in zip(tests, sources.trials, strict=True):
            parts[part] = shared.subset(read_trials_of(path, shared, label_column=sources.label_column).ids())
    return parts


def _own_trial_lists(sources: Sources) -> dict[str, Path]:
    tests = names_of_test_sets(sources.tests, sources.trials)
    if sources.trials and len(sources.tests) not in (1, len(sources.trials)):
        raise UserError(
            f"there are {len(sources.trials)} --trials for {len(sources.tests)} --test-data. Give one list for each "
            "test directory, in the same order, or several lists for one directory."
        )
    directories = {"valid": sources.valid, **dict(zip(tests, sources.tests, strict=False))}
    inside = {part: path / "trials" for part, path in directories.items() if path and (path / "trials").is_file()}
    return inside | dict(zip(tests, sources.trials, strict=False))


def _titles(sources: Sources) -> dict[str, str]:
    """Several test sets go by the names of their lists where they share a directory, and else of their directories."""
    tests = names_of_test_sets(sources.tests, sources.trials)
    titles = [path.stem for path in sources.trials] if len(set(sources.tests)) == 1 else []
    titles = titles or [path.resolve().name for path in sources.tests]
    return dict(zip(tests, titles, strict=True)) if len(set(titles)) == len(tests) > 1 else {}


def _usable_tables(config: Config, frontend: Frontend, data: DataDir, train: Path) -> DataDir:
    """Settle between features and audio, so that every later step finds only what it is to use."""
    if "feats.scp" not in data and config.features.prepared:
        raise UserError(f"--prepared-feats is true, but {data.path} has no feats.scp.")
    if "feats.scp" not in data and frontend.features is None:
        raise UserError(
            f"{train} has features of unknown settings, and {data.path} has only audio. Say how they were made: "
            "--set features.kind=mfcc --set features.conf=FILE --set features.conf_describes_feats=true."
        )
    data = training_source(config, frontend, data)
    if problem := speaker_order_problem(data):
        log.info(problem)
    if "feats.scp" not in data:
        check_programs(data, Path())
    elif config.features.prepared:
        return data.without("vad.scp", "wav.scp")
    elif frontend.features and stored.feature_settings(data) is None:
        return data.without("wav.scp")
    return data


def _check_features_agree(config: Config, parts: dict[str, DataDir]) -> None:
    dims = {data.path: stored.feature_dim(data) for data in parts.values() if "feats.scp" in data}
    if len(set(dims.values())) > 1:
        raise UserError("the feature dimensions differ: " + ", ".join(f"{n} in {path}" for path, n in dims.items()))
    if config.egs.source != "features" and config.needs_audio and not has_audio(parts["train"]):
        raise UserError(f"egs.source is {config.egs.source}, but the audio of {parts['train'].path} cannot be read.")


def _set_speakers_aside(config: Config, parts: dict[str, DataDir]) -> dict[str, DataDir]:
    """Add the parts that the user has not given, and take their speakers out of training."""
    settings, parts = config.data, dict(parts)
    if "test" not in parts:
        train = without_speakers(parts["train"], parts["valid"]) if "valid" in parts else parts["train"]
        speakers = choose_speakers(train, settings.test_speakers, settings.seed, "--test-data")
        parts["test"] = recordings_of(train, speakers, settings.seed)
        parts["train"] = without_speakers(train, parts["test"])
        log.info("There is no --test-data, so %d training speakers are set aside for the test", len(speakers))
    tested = set().union(*(speakers_of(data) for part, data in parts.items() if part.startswith("test")))
    if "valid" not in parts:
        speakers = choose_speakers(parts["train"], settings.valid_speakers, settings.seed, "--valid-data", tested)
        parts["valid"] = recordings_of(parts["train"], speakers, settings.seed, VALID_UTTERANCES_PER_SPEAKER)
    elif both := sorted(speakers_of(parts["valid"]) & tested):
        raise UserError(
            f"--valid-data has {len(both)} test speakers ({first_few(both)}), who would then choose and calibrate "
            "the model. Remove them, or leave the option out."
        )
    parts["train"] = without_speakers(parts["train"], parts["valid"])
    return parts


def _with_condition_tables(data: DataDir) -> DataDir:
    """Add the user's own utt2* and spk2* tables, so that the results can be split by them."""
    tables = {}
    for name, table in read_condition_files(data.path).items():
        keys = speakers_of(data) if name.startswith("spk2") else data["utt2spk"]
        if kept := {key: value for key, value in table.items() if key in keys}:
            tables[name] = kept
    return DataDir(tables | data.tables, data.path)


def prepare_data(config: Config, sources: Sources, target: Path) -> None:
    """Write `train`, `valid`, `test`, and `test2` and so on for further test sets, under `target`."""
    own_lists, parts = _own_trial_lists(sources), _open_sources(config, sources)
    given = [data.path for data in parts.values()] + list(own_lists.values())
    frontend = training_frontend(config, parts["train"])
    parts = {part: _usable_tables(config, frontend, data, sources.train) for part, data in parts.items()}
    _check_features_agree(config, parts)
    parts = _set_speakers_aside(config, parts)
    if "valid" not in own_lists:  # Copies would make easy targets. Stage 7 finds those among the test data.
        parts["valid"] = without_identical_files(parts["valid"])

    parts |= {part: _with_condition_tables(data) for part, data in parts.items() if part.startswith("test")}
    training_speakers = speakers_of(parts["train"]) | speakers_of(parts["valid"])

    other_files: dict[str, dict[str, bytes]] = {"train": {}}
    for part, data in parts.items():
        check_outputs([target / part, target / part / "trials"], given)
        size = f"{part}: {len(speakers_of(data))} speakers, {len(data['utt2spk'])} utterances"
        if part != "train":
            if part in own_lists:
                trials = read_trials_of(own_lists[part], data, label_column=sources.label_column)
            else:
                trials = make_trials(data, config.data.seed, config.data.max_trials)
            notes = (
                [] if part == "valid" else notes_on_test_set(data, training_speakers, was_set_aside=not sources.tests)
            )
            summary = json.dumps(
                dataclasses.asdict(PartSummary(part not in own_lists, notes, _titles(sources).get(part)))
            )
            other_files[part] = {"trials": trials.as_bytes(), SUMMARY_FILE: summary.encode()}
            size += f", {len(trials)} trials"
        log.info(size)
    for part, data in parts.items():
        write_data_dir(data, target / part, given, other_files[part])
