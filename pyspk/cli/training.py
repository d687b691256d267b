"""Commands that pack egs and train."""

from pathlib import Path

import click

from pyspk.cli.common import (
    COUNT,
    DIRECTORY,
    MODEL,
    PATH,
    config_options,
    job_options,
    ngpu_option,
    path_root_option,
    read_config,
    set_option,
)

group = click.Group()
_FORMAT = click.Choice(["hdf5", "ark"])
_valid_data_option = click.option("--valid-data", type=DIRECTORY, help="Unseen speakers, who choose the checkpoint.")


@group.command("get-egs")
@config_options
@click.option("--format", "egs_format", type=_FORMAT, help="[default: the config's]")
@click.option("--prepared-feats", type=bool, default=False, help="feats.scp is normalised and free of silence.")
@job_options
@path_root_option
@click.argument("data", type=DIRECTORY)
@click.argument("egs", type=PATH)
def get_egs(
    config: str | None,
    overrides: tuple[str, ...],
    egs_format: str | None,
    prepared_feats: bool,
    nj: int,
    cmd: str | None,
    path_root: Path,
    data: Path,
    egs: Path,
) -> None:
    """Apply CMN, drop silence, and pack DATA for training."""
    from pyspk.data.opening import open_data
    from pyspk.jobs.launchers import JobOptions
    from pyspk.steps.get_egs import get_egs

    overrides += (f"egs.format={egs_format}",) if egs_format else ()
    overrides += ("features.prepared=true",) if prepared_feats else ()
    settings = read_config(config, overrides)
    source = open_data(data, path_root, settings.data.name_pattern)
    get_egs(settings, source, egs, JobOptions(nj, cmd), prefer_stored=config is None)


@group.command("convert-egs")
@click.option("--format", "egs_format", type=_FORMAT, help="[default: the one that SOURCE is not]")
@click.option("--min-chunks", type=COUNT, default=1, help="Keep only speakers with this many stored chunks.")
@config_options
@click.argument("source", type=DIRECTORY)
@click.argument("target", type=PATH)
def convert_egs(
    egs_format: str | None, min_chunks: int, config: str | None, overrides: tuple[str, ...], source: Path, target: Path
) -> None:
    """Convert egs between nnet3 ark and HDF5."""
    from pyspk.egs import ark
    from pyspk.steps.get_egs import convert_egs

    egs_format = egs_format or ("hdf5" if ark.archives(source) else "ark")
    convert_egs(source, target, read_config(config, (*overrides, f"egs.format={egs_format}")).egs, min_chunks)


@group.command("train-xvector")
@config_options
@_valid_data_option
@click.option("--init", type=MODEL, help="Fine-tune this model instead of starting afresh.")
@ngpu_option
@click.argument("egs", type=DIRECTORY)
@click.argument("model", type=PATH)
def train_xvector(
    config: str | None,
    overrides: tuple[str, ...],
    valid_data: Path | None,
    init: Path | None,
    ngpu: int | None,
    egs: Path,
    model: Path,
) -> None:
    """Train a speaker network. The same command resumes it."""
    from pyspk.steps.train import TrainingData, train_xvector

    settings = read_config(config, (*overrides, f"train.init={init}") if init else overrides)
    train_xvector(settings, TrainingData(egs, valid_data), model, ngpu)


@group.command("train-meta")
@click.option(
    "--head",
    type=click.Choice(["protonet", "relation"]),
    required=True,
    help="Its settings are the config's section of that name.",
)
@config_options
@_valid_data_option
@ngpu_option
@click.argument("egs", type=DIRECTORY)
@click.argument("init_model", type=MODEL)
@click.argument("model", type=PATH)
def train_meta(
    head: str,
    config: str | None,
    overrides: tuple[str, ...],
    valid_data: Path | None,
    ngpu: int | None,
    egs: Path,
    init_model: Path,
    model: Path,
) -> None:
    """Meta-learn a new head on the frame layers of INIT_MODEL."""
    from pyspk.steps.train import TrainingData, train_meta

    settings = read_config(config, overrides)
    train_meta(settings, head, TrainingData(egs, valid_data), init_model, model, ngpu)


@group.command("distil")
@click.option("--config", default="distil.yaml", help="A YAML config of the student.  [default: conf/distil.yaml]")
@set_option
@click.option("--unlabelled", is_flag=True, help="Ignore the speakers that DATA's folders or utt2spk name.")
@_valid_data_option
@click.option("--precision", type=click.Choice(["fp32", "bf16", "fp16", "int8"]), default="fp32", help="The teacher's.")
@job_options
@path_root_option
@click.argument("teacher", type=MODEL)
@click.argument("data", type=DIRECTORY)
@click.argument("work", type=PATH)
def distil(
    config: str,
    overrides: tuple[str, ...],
    unlabelled: bool,
    valid_data: Path | None,
    precision: str,
    nj: int,
    cmd: str | None,
    path_root: Path,
    teacher: Path,
    data: Path,
    work: Path,
) -> None:
    """Train WORK/model to embed the audio of DATA as TEACHER does. It needs no labels."""
    from pyspk.data.opening import open_data
    from pyspk.jobs.launchers import JobOptions
    from pyspk.steps.distil import TEACHER_EMBEDDINGS, distil

    objective = "train.objective.name=distillation", f"train.objective.embeddings={work / TEACHER_EMBEDDINGS}"
    settings = read_config(config, (*overrides, *objective))
    audio = open_data(data, path_root, settings.data.name_pattern, need_speakers=False)
    distil(settings, teacher, audio, work, valid_data, unlabelled, precision, JobOptions(nj, cmd))


@group.command("average-models")
@click.argument("models", type=MODEL, nargs=-1, required=True)
@click.argument("target", type=PATH)
def average_models(models: tuple[Path, ...], target: Path) -> None:
    """Average the weights of checkpoints, or of a model and one that was fine-tuned from it."""
    from pyspk.steps.average_models import average_models

    average_models(models, target)
