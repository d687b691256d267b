"""The steps of run.sh that take their settings from a config, other than packing and training."""

from pathlib import Path

import click

from pyspk.cli.common import (
    COUNT,
    DIRECTORY,
    FILE,
    MODEL,
    MODEL_TO_CHANGE,
    PATH,
    config_options,
    label_column_option,
    launcher_option,
    path_root_option,
    read_config,
    stacked,
)
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.ranks import usable_cores

group = click.Group()
_MOST_DEFAULT_JOBS = 8
_feature_job_options = stacked(
    click.option(
        "--nj",
        type=COUNT,
        default=lambda: min(usable_cores(), _MOST_DEFAULT_JOBS),
        show_default="the cores, up to 8",
        help="Number of parallel jobs.",
    ),
    launcher_option,
)
_train_data_option = click.option("--train-data", type=DIRECTORY, required=True, help="The training data directory.")
_valid_data_option = click.option("--valid-data", type=DIRECTORY, required=True, help="Unseen speakers, with trials.")
_models_argument = click.argument("models", type=DIRECTORY, nargs=-1, required=True)


@group.command("prepare-data")
@config_options
@click.option("--test-data", type=DIRECTORY, multiple=True, help="[default: speakers set aside from TRAIN_DATA]")
@click.option("--valid-data", type=DIRECTORY, help="[default: speakers set aside from TRAIN_DATA]")
@click.option(
    "--trials",
    type=FILE,
    multiple=True,
    help="One for each --test-data, or several for one.  [default: its own, or seeded]",
)
@label_column_option
@path_root_option
@click.argument("train_data", type=DIRECTORY)
@click.argument("out", type=PATH)
def prepare_data(
    config: str | None,
    overrides: tuple[str, ...],
    test_data: tuple[Path, ...],
    valid_data: Path | None,
    trials: tuple[Path, ...],
    label_column: str | None,
    path_root: Path,
    train_data: Path,
    out: Path,
) -> None:
    """Check the data, and write OUT/train, OUT/valid and OUT/test, with trials."""
    from pyspk.steps.prepare_data import Sources, prepare_data

    sources = Sources(train_data, test_data, valid_data, trials, label_column, path_root)
    prepare_data(read_config(config, overrides), sources, out)


@group.command("make-features")
@config_options
@click.option("--train-data", type=DIRECTORY, help="DATA is held out, and gets features like these.  [default: DATA]")
@_feature_job_options
@click.argument("data", type=DIRECTORY)
@click.argument("ark_dir", type=PATH)
def make_features(
    config: str | None,
    overrides: tuple[str, ...],
    train_data: Path | None,
    nj: int,
    cmd: str,
    data: Path,
    ark_dir: Path,
) -> None:
    """Add the features and VAD decisions that the config asks for to DATA."""
    from pyspk.steps.training_features import make_features

    make_features(read_config(config, overrides), data, train_data or data, ark_dir, JobOptions(nj, cmd))


@group.command("augment-features")
@config_options
@_feature_job_options
@click.argument("data", type=DIRECTORY)
@click.argument("out", type=PATH)
@click.argument("ark_dir", type=PATH)
def augment_features(
    config: str | None, overrides: tuple[str, ...], nj: int, cmd: str, data: Path, out: Path, ark_dir: Path
) -> None:
    """Write a data directory with features of DATA and of its augmented copies."""
    from pyspk.steps.training_features import augment_features

    augment_features(read_config(config, overrides), data, out, ark_dir, JobOptions(nj, cmd))


@group.command("copy-network")
@click.argument("model", type=MODEL)
@click.argument("out", type=PATH)
def copy_network(model: Path, out: Path) -> None:
    """Copy MODEL without its back end and calibration."""
    from pyspk.steps.copy_model import copy_network

    copy_network(model, out)


@group.command("fit-scoring")
@config_options
@click.option("--egs", type=DIRECTORY, required=True, help="The egs that MODEL was trained on.")
@_train_data_option
@_valid_data_option
@click.argument("model", type=MODEL_TO_CHANGE)
def fit_scoring(
    config: str | None, overrides: tuple[str, ...], egs: Path, train_data: Path, valid_data: Path, model: Path
) -> None:
    """Give MODEL a back end, a cohort and a calibration.

    Its embeddings of a data directory NAME must be in MODEL/xvectors_NAME.
    """
    from pyspk.steps.fit_scoring import fit_scoring

    fit_scoring(read_config(config, overrides), egs, train_data, valid_data, model)


@group.command("select-model")
@config_options
@_valid_data_option
@_models_argument
@click.argument("final", type=PATH)
def select_model(
    config: str | None, overrides: tuple[str, ...], valid_data: Path, models: tuple[Path, ...], final: Path
) -> None:
    """Choose one of MODELS on the validation speakers, and copy it to FINAL."""
    from pyspk.steps.select_model import select_model

    select_model(models, read_config(config, overrides).preferred_model, valid_data, final)
