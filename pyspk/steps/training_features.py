"""The steps that give a data directory the features that a config asks for."""

import logging
from pathlib import Path

from pyspk.data.datadir import FEATURE_TABLES, DataDir
from pyspk.data.entries import data_digest, has_audio
from pyspk.data.opening import SPEAKER_TASK_TABLES, open_data, open_tables
from pyspk.data.skipped import Skipped
from pyspk.data.writing import write_data_dir
from pyspk.evaluation.summary import PartSummary
from pyspk.features import stored
from pyspk.features.frontend import Frontend
from pyspk.features.inputs import network_inputs
from pyspk.features.tasks import augment_parameters
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import Outputs, check_outputs
from pyspk.jobs.records import Step
from pyspk.steps.make_features import FeatureJobs, Tables, add_tables, archive_prefix, vad_jobs
from pyspk.training.frontends import training_frontend, training_source
from pyspk.training.recipe_config import Config
from pyspk.trials.lists import read_trials
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)
_STEP = "features"


def _as_given(path: Path) -> DataDir:
    """A data directory without the tables that `make_features` has added."""
    added = Outputs(path, _STEP).own_files()
    return open_tables(path, [name for name in SPEAKER_TASK_TABLES if name not in added])


def _complete_stored_features(data: DataDir, frontend: Frontend, archive_dir: Path, options: JobOptions) -> None:
    jobs = vad_jobs(data, frontend.vad, archive_dir, options) if frontend.vad and "vad.scp" not in data else None

    def merge() -> Tables:
        tables = {"vad.scp": jobs.merged_table(".scp")} if jobs else {}
        if "utt2num_frames" not in data:
            tables["utt2num_frames"] = {key: str(len(stored.read_features(data, key))) for key in data["feats.scp"]}
        return tables

    given = [data.path / name for name in FEATURE_TABLES if name in data]
    inputs = {"settings": frontend.as_json(), "data": data_digest(data)}
    add_tables(Step(data.path, _STEP, reads=given, aside="backup", inputs=inputs), jobs, merge)
    if jobs:
        jobs.remove_earlier_batches()


def _check_trials_have_speech(path: Path, frontend: Frontend) -> None:
    """A list of the user's is scored completely or not at all, and that should be known before training."""
    if not (path / "trials").is_file() or PartSummary.read(path).trials_are_generated:
        return
    trials, data = read_trials(path / "trials"), open_data(path)
    listed = data.subset({*trials.enroll_ids, *trials.test_ids} & data["utt2spk"].keys())
    skipped, dim = Skipped(), stored.feature_dim(data) if "feats.scp" in data else frontend.audio_options().dim
    for _ in network_inputs(listed, frontend, dim, skipped):
        pass
    if skipped.reasons:
        raise UserError(
            f"the trials of {path} name {len(skipped.reasons)} utterances that are silent or unreadable: "
            f"{first_few(sorted(skipped.reasons))}. Replace those recordings, or remove their trials."
        )


def make_features(config: Config, path: Path, train: Path, archive_dir: Path, options: JobOptions) -> None:
    """Add what the data directory `path` lacks for a model that is to be trained on `train`."""
    frontend = training_frontend(config, _as_given(train))
    data = training_source(config, frontend, _as_given(path))
    if "feats.scp" in data:
        _complete_stored_features(data, frontend, archive_dir, options)
    elif frontend.audio_options().is_waveform:
        log.info("The network takes samples, so %s needs no stored features", path)
    else:
        # Held-out features stay exact, so that their scores are those that the audio itself gets.
        compress = config.features.compress and path.resolve() == train.resolve()
        prefix = archive_prefix(archive_dir, f"raw_{frontend.audio_options().kind}", path)
        jobs = FeatureJobs(data, frontend, prefix, path / _STEP, options, compress=compress)
        step = Step(path, _STEP, outdates=FEATURE_TABLES, aside="backup", inputs=jobs.inputs)
        add_tables(step, jobs, jobs.tables)
        jobs.remove_earlier_batches()
    _check_trials_have_speech(path, frontend)


def augment_features(config: Config, source: Path, target: Path, archive_dir: Path, options: JobOptions) -> None:
    """Write a data directory with features of all the copies that the config asks for, the clean ones included."""
    from pyspk.features.augment import augmented_labels

    check_outputs([target], [source])
    data = open_data(source)
    if config.augments_features and not has_audio(data):
        log.warning("The config asks for augmented audio, but there are only features; going on without augmentation")
    elif config.augments_features:
        frontend = training_frontend(config, data)
        prefix = archive_prefix(archive_dir, f"raw_{frontend.audio_options().kind}", target)
        parameters = augment_parameters(config.augment, config.data.seed) | {"compress": config.features.compress}
        labels = augmented_labels(data, config.augment)
        jobs = FeatureJobs(data, frontend, prefix, target, options, **parameters)
        jobs.run()
        copies = DataDir(labels | jobs.tables(), target)
        write_data_dir(copies.subset(copies["feats.scp"]), target)
        jobs.remove_earlier_batches()
        return
    write_data_dir(data, target)
