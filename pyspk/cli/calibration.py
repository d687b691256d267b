"""The command that calibrates a model."""

from pathlib import Path

import click

from pyspk.cli.common import (
    DIRECTORY,
    device_option,
    label_column_option,
    list_source,
    num_utts_option,
    path_root_option,
)

group = click.Group()


@group.command()
@click.option(
    "--quality", type=click.Choice(["duration", "magnitude"]), multiple=True, help="For TRIALS: use this too."
)
@click.option("--name-pattern", help="For DATA: take speakers from file names, as in '{speaker}-{utterance}'.")
@num_utts_option
@label_column_option
@path_root_option
@device_option
@click.argument("model", type=DIRECTORY)
@click.argument("sources", nargs=-1, metavar="DATA | TRIALS ENROLL TEST")
def calibrate(
    quality: tuple[str, ...],
    name_pattern: str | None,
    num_utts: str | None,
    label_column: str | None,
    path_root: Path,
    device: str,
    model: Path,
    sources: tuple[str, ...],
) -> None:
    """Fit a model's calibration, so that it gives decisions.

    DATA is a folder with a sub-folder a speaker, or a data directory. Its recordings are also put through a
    telephone line, noise and rooms. Or give labelled TRIALS, with ENROLL and TEST from pyspk extract.
    """
    from pyspk.data.opening import open_data
    from pyspk.steps import score as steps
    from pyspk.steps.calibrate import calibrate_on_speakers, calibrate_on_trials
    from pyspk.trials.lists import read_trials

    if len(sources) == 1 and not (quality or num_utts or label_column):
        calibrate_on_speakers(model, open_data(Path(sources[0]), path_root, name_pattern), device)
        click.echo(f"Stored the calibration in {model}.")
    elif len(sources) == 3 and not name_pattern:
        trials, enroll, test = sources
        listed, vectors = read_trials(list_source(trials), label_column), steps.read_sides(enroll, test, model)
        frames = steps.speech_frames(enroll, test) if "duration" in quality else None
        cllr = calibrate_on_trials(model, listed, vectors, quality, frames, steps.read_num_utts(num_utts))
        click.echo(f"Stored the calibration in {model}. On the trials that fitted it, Cllr is {cllr:.3f}.")
    else:
        raise click.UsageError("Give MODEL DATA, or MODEL TRIALS ENROLL TEST, each with its own options.")
