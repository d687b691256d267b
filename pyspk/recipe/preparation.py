"""Stage 0: the user's data as exp/data/{train,valid,test}, with trials."""

import dataclasses
import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self

import numpy as np

from pyspk.data.datadir import FEATURE_TABLES, DataDir
from pyspk.data.demo import NOTICE_FILE, make_demo
from pyspk.data.entries import check_programs, has_audio
from pyspk.data.opening import open_data
from pyspk.data.validation import speaker_order_problem
from pyspk.features.stored import feature_settings
from pyspk.recipe.experiment import Experiment
from pyspk.scoring.make_trials import make_trials
from pyspk.scoring.trials import Trials, find_id, match_ids, read_trials
from pyspk.util.errors import UserError, first_few
from pyspk.util.files import atomic_dir, read_json, write_json

log = logging.getLogger(__name__)
_SUMMARY_FILE = "summary.json"
_VALID_UTTERANCES_PER_SPEAKER = 40


@dataclass(frozen=True)
class DataSummary:
    """`supplied` lists, by part, the feature tables that came with the data and are used."""

    sizes: dict[str, dict[str, int]]
    supplied: dict[str, list[str]]
    augmented: bool
    own_trials: bool
    shared_speakers: list[str]

    @classmethod
    def read(cls, experiment: Experiment) -> Self:
        return cls(**read_json(experiment.data_dir(_SUMMARY_FILE)))


def open_sources(experiment: Experiment) -> dict[str, DataDir]:
    """The user's directories by part, or the demo's."""
    options = experiment.options
    if experiment.is_demo:
        if not (experiment.exp / "demo" / NOTICE_FILE).is_file():
            log.info("Generating the demo's synthetic voices")
            make_demo(experiment.exp / "demo")
        return {part: open_data(experiment.exp / "demo" / part) for part in ("train", "test")}
    paths = {"train": options.train_data, "valid": options.valid_data, "test": options.test_data}
    root, pattern = Path(options.path_root or ""), experiment.config.data.name_pattern
    return {part: open_data(Path(path), root, pattern) for part, path in paths.items() if path}


def trial_files(experiment: Experiment) -> dict[str, Path]:
    """The user's trial lists by part."""
    options = experiment.options
    found = {p: Path(d) / "trials" for p, d in (("valid", options.valid_data), ("test", options.test_data)) if d}
    files = {part: path for part, path in found.items() if path.is_file()}
    return files | ({"test": Path(options.trials)} if options.trials else {})


def _choose_validation_speakers(train: DataDir, test: DataDir, count: int | None, seed: int) -> set[str]:
    """Speakers with several sessions come first, since their trials are like real ones. Test speakers come last."""
    spk2utt, test_speakers = train.spk2utt(), set(test["utt2spk"].values())
    # A speed-perturbed copy is another speaker with the same originals; it follows its source out of training.
    owner = {train.original(key): speaker for key, speaker in train["utt2spk"].items() if train.original(key) == key}
    candidates = [
        speaker
        for speaker, own in spk2utt.items()
        if len({train.original(key) for key in own}) > 1 and owner.get(train.original(own[0]), speaker) == speaker
    ]
    count = count or min(max(len(candidates) // 10, 10), 100, max(len(candidates) // 3, 2))
    if len(candidates) < count or len(spk2utt) < count + 2:
        raise UserError(
            f"{train.path} has {len(spk2utt)} speakers, {len(candidates)} of them with several utterances. The recipe "
            f"needs {count} of those for validation and 2 more to train on. Add speakers, or pass --valid-data."
        )
    shuffled = [candidates[i] for i in np.random.default_rng(seed).permutation(len(candidates))]
    shuffled.sort(key=lambda speaker: (speaker in test_speakers, len(set(map(train.session, spk2utt[speaker]))) < 2))
    return set(shuffled[:count])


def _validation_subset(train: DataDir, speakers: set[str], seed: int) -> DataDir:
    """Originals where there are any, and no more of one speaker than validation needs."""
    rng, chosen = np.random.default_rng(seed), []
    for own in (own for speaker, own in train.spk2utt().items() if speaker in speakers):
        own = [key for key in own if train.original(key) == key] or own
        chosen += [own[i] for i in rng.permutation(len(own))[:_VALID_UTTERANCES_PER_SPEAKER]]
    return train.subset(chosen)


def _without(train: DataDir, valid: DataDir) -> DataDir:
    """Without the validation speakers, and without any speaker who is a copy of one."""
    originals = set(map(valid.original, valid["utt2spk"]))
    excluded = set(valid["utt2spk"].values())
    excluded |= {speaker for key, speaker in train["utt2spk"].items() if train.original(key) in originals}
    kept = train.subset([key for key, speaker in train["utt2spk"].items() if speaker not in excluded])
    if len(set(kept["utt2spk"].values())) < 2:
        raise UserError(f"{train.path} has fewer than two speakers who are not validation speakers.")
    return kept


def _uses_supplied_features(experiment: Experiment, sources: dict[str, DataDir]) -> bool:
    config, train = experiment.config, sources["train"]
    if config.features.prepared:
        for data in sources.values():
            if "feats.scp" not in data:
                raise UserError(f"--prepared-feats is true, but {data.path} has no feats.scp.")
        return True
    if "feats.scp" not in train:
        return False
    audio_only = [data for data in sources.values() if "feats.scp" not in data]
    cannot_match = audio_only and not config.features.conf_describes_feats and feature_settings(train) is None
    wants_audio = config.needs_audio and not experiment.options.egs_dir
    if (wants_audio and all(map(has_audio, sources.values()))) or (cannot_match and has_audio(train)):
        why = "the config needs audio" if wants_audio else f"{audio_only[0].path} has none to match"
        log.info("Not using the feats.scp of %s, since %s", train.path, why)
        return False
    if cannot_match:
        raise UserError(
            f"{train.path} has features of unknown settings, and {audio_only[0].path} has only audio. Say how they "
            "were made: --set features.kind=mfcc --set features.conf=FILE --set features.conf_describes_feats=true."
        )
    if wants_audio and config.egs.source != "features":
        raise UserError(f"egs.source is {config.egs.source}, but the audio of the data directories cannot be read.")
    if wants_audio:
        log.warning("The config asks for augmented audio, but there are only features; going on without augmentation")
    return True


def _read_own_trials(path: Path, data: DataDir, label_column: str | None) -> Trials:
    """With the directory's own ids, whether the list has those, paths or file names."""
    trials, known = read_trials(path, label_column), data["utt2spk"]
    trials.labels(path)
    stems = {key: PurePath(entry).stem for key, entry in data.tables.get("wav.scp", {}).items() if key in known}
    uses = Counter(stems.values())
    aliases = {stem: key for key, stem in stems.items() if uses[stem] == 1}

    def own_ids(names: list[str]) -> list[str]:
        spelt = [find_id(name, known) or aliases.get(find_id(name, aliases) or "", name) for name in names]
        return match_ids(spelt, known, f"utterance in {data.path}")

    trials.enroll_ids, trials.test_ids = own_ids(list(trials.enroll_ids)), own_ids(list(trials.test_ids))
    return trials


def prepare_data(experiment: Experiment) -> None:
    settings, parts = experiment.config.data, open_sources(experiment)
    use_supplied = _uses_supplied_features(experiment, parts)
    for part, data in parts.items():
        if "feats.scp" in data and (use_supplied or not has_audio(data)):
            log.info("Using the features in %s", data.path / "feats.scp")
            parts[part] = data.without("vad.scp", "wav.scp") if experiment.config.features.prepared else data
        else:
            check_programs(data, Path())
            parts[part] = data.without(*FEATURE_TABLES)
        if problem := speaker_order_problem(data):
            log.info(problem)
    train, test = parts["train"], parts["test"]
    shared = sorted(set(train["utt2spk"].values()) & set(test["utt2spk"].values()))
    if "valid" not in parts:
        speakers = _choose_validation_speakers(train, test, settings.valid_speakers, settings.seed)
        parts["valid"] = _validation_subset(train, speakers, settings.seed)
    elif both := sorted(set(parts["valid"]["utt2spk"].values()) & set(test["utt2spk"].values())):
        raise UserError(
            f"--valid-data has {len(both)} test speakers ({first_few(both)}), who would then choose and calibrate "
            "the model. Remove them, or leave the option out."
        )
    parts["train"] = _without(train, parts["valid"])
    if shared:
        log.warning("%d test speakers are in the training data too: %s", len(shared), first_few(shared))

    files, sizes = trial_files(experiment), {}
    with atomic_dir(experiment.exp / "data", _SUMMARY_FILE) as directory:
        for part in ("train", "valid", "test"):
            data = parts[part]
            data.write(directory / part)
            sizes[part] = {"speakers": len(set(data["utt2spk"].values())), "utterances": len(data["utt2spk"])}
            if part != "train":
                own = files.get(part)
                trials = (
                    _read_own_trials(own, data, experiment.options.label_column)
                    if own
                    else make_trials(data, settings.seed, settings.max_trials)
                )
                trials.write(directory / part / "trials")
                sizes[part]["trials"] = len(trials)
            log.info("%s: %s", part, ", ".join(f"{count} {name}" for name, count in sizes[part].items()))
        supplied = {part: [name for name in FEATURE_TABLES if name in data] for part, data in parts.items()}
        config = experiment.config
        augmented = config.augment.makes_copies and config.egs.source == "features" and not supplied["train"]
        summary = DataSummary(sizes, supplied, augmented and not experiment.options.egs_dir, "test" in files, shared)
        write_json(directory / _SUMMARY_FILE, dataclasses.asdict(summary))
