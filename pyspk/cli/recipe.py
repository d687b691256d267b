"""Commands that lay a recipe out, and that its scripts call for their options."""

import os
import sys
from pathlib import Path

import click

from pyspk.cli.common import COUNT, DIRECTORY, FILE, PATH
from pyspk.util.errors import UserError, nearest

group = click.Group()


@group.command()
@click.argument("directory", type=PATH)
def init(directory: Path) -> None:
    """Lay out the recipe (run.sh, conf, steps and the rest) in DIRECTORY."""
    from pyspk.recipe.layout import init_recipe

    init_recipe(directory)
    click.echo(f"The recipe is in {directory}. Run ./run.sh there.")


@group.command()
@click.argument("work", type=DIRECTORY, default=".")
def results(work: Path) -> None:
    """Show the results table of the experiment in WORK."""
    from pyspk.report.results import read_results
    from pyspk.report.table import format_results, table_of_test_sets

    exp = work / "exp"
    further = sorted(
        (path.parent for path in exp.glob("test[0-9]*/results.json")), key=lambda path: (len(path.name), path)
    )
    all_results = [read_results(directory) for directory in (exp, *further)]
    for summary in all_results:
        click.echo((f"\nOn {summary['test_set']}:" if further else "") + format_results(summary))
    if further:
        click.echo(f"\nThe final system:\n{table_of_test_sets(all_results).text()}\n")
    click.echo(f"The model is in {exp / 'final'}, and the report is {exp / 'report.html'}.")


@group.command("script-help", hidden=True)
@click.option("--unknown", help="Refuse this option instead.")
@click.argument("scripts", type=FILE, nargs=-1, required=True)
def script_help(unknown: str | None, scripts: tuple[Path, ...]) -> None:
    """For parse_options.sh: list the options of SCRIPTS."""
    from pyspk.recipe.script import help_text, read_options

    if unknown:
        flags = [option.flag for option in read_options(scripts).values()]
        raise UserError(f"unknown option '{unknown}'. {nearest(unknown, flags)}")
    click.echo(help_text(scripts))


@group.command("remember-options", hidden=True)
@click.option("--lock-descriptor", type=int, required=True)
@click.option("--value", "current", multiple=True, metavar="NAME=VALUE")
@click.option("--given", multiple=True, metavar="NAME=VALUE")
@click.argument("scripts", type=FILE, nargs=-1, required=True)
@click.argument("exp", type=PATH)
def remember_options(
    lock_descriptor: int, current: tuple[str, ...], given: tuple[str, ...], scripts: tuple[Path, ...], exp: Path
) -> None:
    """For remember_options.sh: print each variable's name, count of values, and values, each ended by a NUL."""
    from pyspk.recipe.starting import lock_work_directory, start_run

    lock_work_directory(lock_descriptor, exp)
    for name, values in start_run(scripts, exp, current, given).items():
        for word in (name, str(len(values)), *values):
            sys.stdout.buffer.write(os.fsencode(word) + b"\0")


@group.command("run-job", hidden=True)
@click.argument("batch", type=PATH)
@click.argument("number", type=COUNT)
def run_job(batch: Path, number: int) -> None:
    """One job of a parallel step."""
    from pyspk.data.parallel import run_planned_job

    run_planned_job(batch, number)
