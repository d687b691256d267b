"""Stage 1: features and VAD for every part, and the augmented copy of the training part."""

from pathlib import Path

from pyspk.data.datadir import FEATURE_TABLES, DataDir
from pyspk.data.entries import archive_of
from pyspk.features import stored
from pyspk.features.augment import augmented_labels
from pyspk.kaldi.text_tables import write_table
from pyspk.recipe.experiment import PARTS, Experiment
from pyspk.recipe.feature_steps import compute_features, compute_vad
from pyspk.recipe.jobs import JobOptions
from pyspk.recipe.preparation import DataSummary
from pyspk.util.errors import UserError
from pyspk.util.files import remove

AUGMENTED_PART = "train_aug"


def as_prepared(experiment: Experiment, part: str) -> DataDir:
    """A part as stage 0 left it, without what this stage has added."""
    supplied = DataSummary.read(experiment).supplied[part]
    return DataDir.read(experiment.data_dir(part)).without(*(name for name in FEATURE_TABLES if name not in supplied))


def _remove_superseded(prefix: Path, tables: dict[str, dict[str, str]]) -> None:
    """Delete what earlier settings left under this prefix."""
    batch = Path(archive_of(next(iter(tables["feats.scp" if "feats.scp" in tables else "vad.scp"].values()))))
    current = batch.name[: len(prefix.name) + 9]
    for pattern in (f"{prefix.name}.{'[0-9a-f]' * 8}*", f".{prefix.name}.{'[0-9a-f]' * 8}*"):
        for path in prefix.parent.glob(pattern):
            if not path.name.removeprefix(".").startswith(current):
                remove(path)


def make_features(experiment: Experiment, jobs: JobOptions) -> None:
    config, folder = experiment.config, experiment.work / "mfcc"
    parts = {part: as_prepared(experiment, part) for part in PARTS}
    from_feats = "feats.scp" in parts["train"]
    frontend = config.frontend(stored.feature_settings(parts["train"]) if from_feats else None, from_feats)
    dims = {data.path: stored.feature_dim(data) for data in parts.values() if "feats.scp" in data}
    if frontend.features:
        dims[Path("the feature settings")] = frontend.features.dim
    if len(set(dims.values())) > 1:
        raise UserError("the feature dimensions differ: " + ", ".join(f"{n} in {path}" for path, n in dims.items()))

    for part, data in parts.items():
        tables = {}
        if "feats.scp" not in data:
            prefix = folder / f"raw_{frontend.audio_options().kind}_{part}"
            # Held-out features stay exact, so that their scores are those that the audio itself gets.
            tables = compute_features(data, frontend, prefix, jobs, config.features.compress and part == "train")
        elif frontend.vad and "vad.scp" not in data:
            tables = compute_vad(data, frontend.vad, prefix := folder / f"vad_{part}", jobs)
        if tables:
            _remove_superseded(prefix, tables)
        if "utt2num_frames" not in data and "utt2num_frames" not in tables:
            tables["utt2num_frames"] = {key: str(len(stored.read_features(data, key))) for key in data["feats.scp"]}
        for name in FEATURE_TABLES:
            if name in tables:
                write_table(data.path / name, tables[name])
            elif name not in data:
                (data.path / name).unlink(missing_ok=True)

    remove(target := experiment.data_dir(AUGMENTED_PART))
    if DataSummary.read(experiment).augmented:
        train, prefix = parts["train"], folder / f"raw_{frontend.audio_options().kind}_{AUGMENTED_PART}"
        labels = augmented_labels(train, config.augment)
        tables = compute_features(
            train, frontend, prefix, jobs, config.features.compress, config.augment, config.data.seed
        )
        _remove_superseded(prefix, tables)
        DataDir(labels | tables, target).subset(tables["feats.scp"]).write(target)
