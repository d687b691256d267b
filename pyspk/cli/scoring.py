"""Commands that train back ends and score."""

from pathlib import Path
from typing import Any

import click

from pyspk.cli.common import (
    DIRECTORY,
    FILE,
    MODEL,
    PATH,
    label_column_option,
    list_source,
    num_utts_option,
    stacked,
)
from pyspk.jobs.outputs import check_outputs

group = click.Group()
_SHARE = click.FloatRange(min=0)
_binary_option = click.option("--binary", type=bool, default=True, help="Whether transform.mat and plda are binary.")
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
@click.option("--model", type=MODEL, help="Score as this model does, with its back end and normalisation.")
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
@click.option("--llr", is_flag=True, help="Write log-likelihood ratios, by the model's calibration and its measures.")
@click.option(
    "--quality",
    type=click.Choice(["duration", "magnitude", "cohort-mean"]),
    multiple=True,
    help="Add a header, and this measure of each side as two columns, for pyspk fuse.",
)
@num_utts_option
@label_column_option
@_trial_arguments
@click.argument("scores")
def score(trials: str, enroll: str, test: str, scores: str, **options: Any) -> None:
    """Write 'enrol test score' for each trial; plain cosine without options.

    ENROLL and TEST are rspecifiers or paths. SCORES may be '-'.
    """
    from pyspk.inference.systems import build_system
    from pyspk.scoring.calibration import trial_sides
    from pyspk.scoring.quality import quality_columns
    from pyspk.steps import score as steps
    from pyspk.trials.lists import read_trials

    tables = [enroll, test, options["cohort"], options["num_utts"], options["mean"]]
    check_outputs([Path(scores)], steps.scoring_inputs(trials, tables, options["model"], options["backend_dir"]))
    choice = steps.choose_system(*(options[name] for name in ("model", "backend_dir", "backend", "norm", "top")))
    if options["cohort"] and not choice.norm:
        raise click.UsageError("--cohort needs --norm snorm or --norm asnorm.")
    changes = [name for name in ("backend", "backend_dir", "mean", "norm", "cohort", "top") if options[name]]
    if options["llr"] and (changes or not options["model"]):
        raise click.UsageError(
            "--llr needs --model and its own way of scoring. Calibrate other scores with pyspk fuse."
        )
    calibration = steps.calibration_of(options["model"]) if options["llr"] else None
    cohort = steps.read_embeddings(options["cohort"], options["model"]).values if options["cohort"] else None
    system = build_system(choice, options["model"], options["backend_dir"], cohort, steps.read_mean(options["mean"]))
    listed = read_trials(list_source(trials), options["label_column"])
    sides = steps.read_sides(enroll, test, options["model"])
    num_utts = steps.read_num_utts(options["num_utts"])
    values = system.score_trials(listed, *sides, num_utts)
    needs_frames = "duration" in [*options["quality"], *(calibration.measures if calibration else ())]
    frames = steps.speech_frames(enroll, test) if needs_frames else {}
    if calibration:
        values = calibration.apply(values, trial_sides(listed, *sides, frames))
    columns = quality_columns(options["quality"], system, listed, sides, frames, num_utts) if options["quality"] else {}
    listed.write(scores if scores == "-" or scores.startswith("|") else Path(scores), values, columns)
