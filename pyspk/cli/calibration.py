"""The command that calibrates a model."""

from pathlib import Path

import click

from pyspk.cli.common import (
    MODEL_TO_CHANGE,
    device_option,
    label_column_option,
    list_source,
    num_utts_option,
    path_root_option,
)

group = click.Group()


@group.command()
@click.option("--unlabelled", is_flag=True, help="DATA has no speaker labels. Each recording has one speaker.")
@click.option("--force", is_flag=True, help="Replace the calibration, even if these few speakers show no better one.")
@click.option(
    "--quality", type=click.Choice(["duration", "magnitude"]), multiple=True, help="For TRIALS: use this too."
)
@click.option("--name-pattern", help="For DATA: take speakers from file names, as in '{speaker}-{utterance}'.")
@num_utts_option
@label_column_option
@path_root_option
@device_option
@click.argument("model", type=MODEL_TO_CHANGE)
@click.argument("sources", nargs=-1, metavar="DATA | TRIALS ENROLL TEST")
def calibrate(
    unlabelled: bool,
    force: bool,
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

    DATA is a data directory, or a folder with a sub-folder a speaker. Its recordings are also put through a telephone
    line, noise and rooms. With --unlabelled it is any folder of recordings like those that the model will judge.
    Or give labelled TRIALS, with ENROLL and TEST from pyspk extract with that model.
    """
    from pyspk.data.opening import open_data
    from pyspk.steps import score as steps
    from pyspk.steps.calibrate import calibrate_on_speakers, calibrate_on_trials, calibrate_unlabelled
    from pyspk.trials.lists import read_trials

    is_data = len(sources) == 1 and not (quality or num_utts or label_column)
    if is_data and unlabelled and not name_pattern:
        report = calibrate_unlabelled(model, open_data(Path(sources[0]), path_root, need_speakers=False), device)
    elif is_data and not unlabelled:
        report = calibrate_on_speakers(model, open_data(Path(sources[0]), path_root, name_pattern), device, force)
    elif len(sources) == 3 and not (name_pattern or unlabelled):
        trials, enroll, test = sources
        listed, vectors = read_trials(list_source(trials), label_column), steps.read_sides(enroll, test, model)
        frames = steps.speech_frames(enroll, test) if "duration" in quality else None
        report = calibrate_on_trials(model, listed, vectors, quality, frames, steps.read_num_utts(num_utts), force)
    else:
        raise click.UsageError("Give MODEL DATA, or MODEL TRIALS ENROLL TEST, each with its own options.")
    click.echo(report)
