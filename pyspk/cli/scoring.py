"""Commands that train back ends, score and calibrate."""

from pathlib import Path
from typing import Any

import click

from pyspk.cli.common import (
    DIRECTORY,
    FILE,
    PATH,
    device_option,
    label_column_option,
    list_source,
    path_root_option,
    stacked,
)
from pyspk.jobs.outputs import check_outputs

group = click.Group()
_SHARE = click.FloatRange(min=0)
_binary_option = click.option("--binary", type=bool, default=True, help="Whether transform.mat and plda are binary.")
_num_utts_option = click.option("--num-utts", help="num_utts.ark, if ENROLL holds speakers' means.")
_trial_arguments = stacked(click.argument("trials"), click.argument("enroll"), click.argument("test"))


@group.command("train-backend")
@click.option("--lda-dim", type=click.IntRange(min=0), default=200, help="0 keeps every dimension.")
@click.option("--shrinkage", type=_SHARE, default=0.0, help="Share of the mean variance added before whitening.")
@_binary_option
@click.argument("xvectors")
@click.argument("utt2spk")
@click.argument("out", type=PATH)
def train_backend(lda_dim: int, shrinkage: float, binary: bool, xvectors: str, utt2spk: str, out: Path) -> None:
    """Write mean.vec, transform.mat (LDA) and plda to OUT."""
    from pyspk.steps import score as steps

    backend = steps.train_backend(xvectors, steps.read_utt2spk(utt2spk), lda_dim or None, shrinkage)
    backend.write(out, text=not binary)


@group.command("adapt-backend")
@click.option(
    "--within-covar-scale",
    "within_scale",
    type=_SHARE,
    default=0.3,
    help="Share of the new variance that is within speakers.",
)
@click.option("--between-covar-scale", "between_scale", type=_SHARE, default=0.7, help="Share that is between them.")
@click.option("--mean-diff-scale", type=_SHARE, default=1.0, help="Weight of the shift of the mean in that variance.")
@_binary_option
@click.argument("backend_dir", type=DIRECTORY)
@click.argument("xvectors")
@click.argument("out", type=PATH)
def adapt_backend(binary: bool, backend_dir: Path, xvectors: str, out: Path, **scales: float) -> None:
    """Adapt a back end to unlabelled embeddings of another domain."""
    from pyspk.scoring.backend import Backend
    from pyspk.steps import score as steps

    check_outputs([out], [backend_dir])
    steps.adapt_backend(Backend.read(backend_dir), xvectors, **scales).write(out, text=not binary)


@group.command("compute-mean")
@click.argument("xvectors")
@click.argument("out", type=PATH)
def compute_mean(xvectors: str, out: Path) -> None:
    """Write the mean of XVECTORS to the file OUT, for score --mean."""
    from pyspk.steps import score as steps

    steps.write_mean(xvectors, out)


@group.command()
@click.option("--model", type=DIRECTORY, help="Score as this model does, with its back end and normalisation.")
@click.option(
    "--backend",
    type=click.Choice(["cosine", "lda", "plda", "relation", "multicrop"]),
    help="[default: the model's, or cosine]",
)
@click.option("--backend-dir", type=DIRECTORY, help="Where mean.vec, transform.mat and plda are.")
@click.option("--mean", type=FILE, help="Subtract this mean, such as an in-domain one, in place of mean.vec.")
@click.option(
    "--norm", type=click.Choice(["none", "snorm", "asnorm"]), help="Score normalisation.  [default: the model's]"
)
@click.option("--cohort", help="Embeddings for --norm.  [default: the model's]")
@click.option("--top", type=click.IntRange(min=2), help="How many cohort scores asnorm uses.")
@_num_utts_option
@label_column_option
@_trial_arguments
@click.argument("scores")
def score(trials: str, enroll: str, test: str, scores: str, **options: Any) -> None:
    """Write 'enrol test score' for each trial; plain cosine without options.

    ENROLL and TEST are rspecifiers or paths. SCORES may be '-'.
    """
    from pyspk.inference.systems import build_system
    from pyspk.scoring.vectors import Vectors
    from pyspk.steps import score as steps
    from pyspk.trials.lists import read_trials

    tables = [enroll, test, options["cohort"], options["num_utts"], options["mean"]]
    check_outputs([Path(scores)], steps.scoring_inputs(trials, tables, options["model"], options["backend_dir"]))
    choice = steps.choose_system(*(options[name] for name in ("model", "backend_dir", "backend", "norm", "top")))
    if options["cohort"] and not choice.norm:
        raise click.UsageError("--cohort needs --norm snorm or --norm asnorm.")
    cohort = Vectors.read(options["cohort"]).values if options["cohort"] else None
    system = build_system(choice, options["model"], options["backend_dir"], cohort, steps.read_mean(options["mean"]))
    listed = read_trials(list_source(trials), options["label_column"])
    sides = steps.read_sides(enroll, test, options["model"])
    values = system.score_trials(listed, *sides, steps.read_num_utts(options["num_utts"]))
    listed.write(scores if scores == "-" or scores.startswith("|") else Path(scores), values)


@group.command()
@click.option(
    "--quality", type=click.Choice(["duration", "magnitude"]), multiple=True, help="For TRIALS: use this too."
)
@click.option("--name-pattern", help="For DATA: take speakers from file names, as in '{speaker}-{utterance}'.")
@_num_utts_option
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

    DATA is a folder with a sub-folder a speaker, or a data directory. Its recordings are also heard over a telephone,
    in noise and in rooms. Or give labelled TRIALS, with ENROLL and TEST from pyspk extract with that model.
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
