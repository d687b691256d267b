"""Commands behind run.sh."""

from pathlib import Path
from typing import Any

import click

from pyspk.cli.common import COUNT, DIRECTORY, FILE, PATH, job_options, label_column_option, ngpu_option, set_option

group = click.Group()
STAGE = click.IntRange(0, 7)
UP_TO_DATE = 10


@group.command()
@click.argument("directory", type=PATH)
def init(directory: Path) -> None:
    """Lay out the recipe (run.sh, conf, steps and the rest) in DIRECTORY."""
    from pyspk.recipe.layout import init_recipe

    init_recipe(directory)
    click.echo(f"The recipe is in {directory}. Run ./run.sh there.")


class _RunScript(click.Command):
    def format_usage(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage("./run.sh", "[OPTIONS]")


@group.command("run-recipe", cls=_RunScript, hidden=True)
@click.argument("script", type=FILE)
@click.option("--stage", type=STAGE, default=0, help="Start here, after building anything earlier that is missing.")
@click.option("--stop-stage", type=STAGE, default=7, help="Stop after this stage.")
@click.option("--force", is_flag=True, help="Redo the stages from --stage on, even if they are finished.")
@click.option("--config", help="A YAML config.  [default: conf/demo.yaml for the demo, else conf/cpu.yaml]")
@set_option
@click.option("--work-dir", type=PATH, default=".", help="Where exp/ and mfcc/ go.")
@click.option("--train-data", type=DIRECTORY, help="A Kaldi data directory, or a folder with a sub-folder a speaker.")
@click.option("--test-data", type=DIRECTORY, help="Likewise.")
@click.option("--valid-data", type=DIRECTORY, help="Likewise; by default some training speakers are set aside.")
@click.option("--trials", type=FILE, help="Test trials; by default the test directory's, or a seeded list.")
@label_column_option
@click.option("--prepared-feats", type=bool, default=None, help="feats.scp is normalised and free of silence.")
@click.option("--egs-dir", type=DIRECTORY, help="Train on these egs (nnet3 ark or HDF5) instead of packing any.")
@click.option("--path-root", type=DIRECTORY, help="Where the relative paths in .scp files start.")
@click.option("--nj", type=COUNT, help="Parallel jobs for features and extraction.  [default: the cores, up to 8]")
@click.option("--cmd", default="", help="A Kaldi launcher for those jobs, such as 'queue.pl --mem 4G'.")
@ngpu_option
def run_recipe(script: Path, work_dir: Path, config: str | None, overrides: tuple[str, ...], **options: Any) -> None:
    """Stages: 0 data, 1 features, 2 egs, 3 x-vector, 4 meta-learning, 5 extraction, 6 back end, 7 scoring.

    The data and config options are remembered in the work directory. Finished stages are skipped.
    """
    from pyspk.config.files import find_conf
    from pyspk.config.loading import parse_override
    from pyspk.recipe.experiment import Options
    from pyspk.recipe.jobs import usable_cores
    from pyspk.recipe.launch import start_recipe

    settings = {name: options.pop(name) for name in ("stage", "stop_stage", "force", "nj", "cmd", "ngpu")}
    if settings["stage"] > settings["stop_stage"]:
        raise click.UsageError("--stop-stage comes before --stage.")
    # Unless jobs were asked for, one process extracts, with all the cores or the GPU.
    settings |= {"extract_nj": settings["nj"] or 1, "nj": settings["nj"] or min(usable_cores(), 8)}
    options["config"] = config and find_conf(config, Path())
    given = {name: str(value.resolve()) if isinstance(value, Path) else value for name, value in options.items()}
    start_recipe(script, work_dir, Options(overrides=list(map(parse_override, overrides)), **given), settings)  # type: ignore[arg-type]


@group.command("begin-stage", hidden=True)
@click.argument("work", type=DIRECTORY)
@click.argument("number", type=STAGE)
@click.argument("first", type=STAGE)
@click.argument("force", type=bool)
def begin_stage(work: Path, number: int, first: int, force: bool) -> int:
    """Exit with 0 if the stage has to run, and with 10 if not."""
    from pyspk.recipe import stages
    from pyspk.recipe.experiment import Experiment

    return 0 if stages.begin_stage(Experiment.open(work), number, first, force) else UP_TO_DATE


@group.command("finish-stage", hidden=True)
@click.argument("work", type=DIRECTORY)
@click.argument("number", type=STAGE)
def finish_stage(work: Path, number: int) -> None:
    """Record that the stage is finished."""
    from pyspk.recipe import stages
    from pyspk.recipe.experiment import Experiment

    stages.finish_stage(Experiment.open(work), number)


@group.command("prepare-data", hidden=True)
@click.argument("work", type=DIRECTORY)
def prepare_data(work: Path) -> None:
    """Stage 0 of the experiment in WORK: check the data, set validation speakers aside, and make trials."""
    from pyspk.recipe import preparation
    from pyspk.recipe.experiment import Experiment

    preparation.prepare_data(Experiment.open(work))


@group.command("make-features", hidden=True)
@job_options
@click.argument("work", type=DIRECTORY)
def make_features(nj: int, cmd: str | None, work: Path) -> None:
    """Stage 1 of the experiment in WORK: augmentation, features and VAD, as its config asks."""
    from pyspk.recipe import feature_stage
    from pyspk.recipe.experiment import Experiment
    from pyspk.recipe.jobs import JobOptions

    feature_stage.make_features(Experiment.open(work), JobOptions(nj, cmd))


@group.command("train-backends", hidden=True)
@click.argument("work", type=DIRECTORY)
def train_backends(work: Path) -> None:
    """Stage 6 of the experiment in WORK: each model's back end and calibration."""
    from pyspk.recipe import backend_stage
    from pyspk.recipe.experiment import Experiment

    backend_stage.train_backends(Experiment.open(work))


@group.command("score-models", hidden=True)
@click.argument("work", type=DIRECTORY)
def score_models(work: Path) -> None:
    """Stage 7 of the experiment in WORK: scores, results.json, report.html and exp/final."""
    from pyspk.recipe.experiment import Experiment
    from pyspk.recipe.scoring_stage import score_and_report

    score_and_report(Experiment.open(work))


@group.command()
@click.argument("work", type=DIRECTORY, default=".")
def results(work: Path) -> None:
    """Show the results table of the experiment in WORK."""
    from pyspk.report.table import format_results
    from pyspk.util.files import read_json

    click.echo(format_results(read_json(work / "exp" / "results.json")))
    click.echo(f"The model is in {work / 'exp' / 'final'}, and the report is {work / 'exp' / 'report.html'}.")


@group.command("run-job", hidden=True)
@click.argument("batch", type=PATH)
@click.argument("number", type=COUNT)
def run_job(batch: Path, number: int) -> None:
    """One job of a parallel step."""
    from pyspk.recipe.jobs import run_stored_job

    run_stored_job(batch, number)
