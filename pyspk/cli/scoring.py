"""Commands that train back ends, score and evaluate."""

import json
from pathlib import Path
from typing import Any

import click

from pyspk.cli.common import DIRECTORY, PATH, PROBABILITY, json_option, label_column_option, stacked
from pyspk.jobs.outputs import check_outputs

group = click.Group()
_SHARE = click.FloatRange(min=0)
_binary_option = click.option("--binary", type=bool, default=True, help="Whether transform.mat and plda are binary.")
_num_utts_option = click.option("--num-utts", help="num_utts.ark, if ENROLL holds speakers' means.")
_trial_arguments = stacked(click.argument("trials"), click.argument("enroll"), click.argument("test"))


def _source(name: str) -> str | Path:
    """Lists may come from `-` or a command, as in Kaldi."""
    return name if name == "-" or name.endswith("|") else Path(name)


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
@click.option("--within-covar-scale", "within_scale", type=_SHARE, default=0.3)
@click.option("--between-covar-scale", "between_scale", type=_SHARE, default=0.7)
@click.option("--mean-diff-scale", type=_SHARE, default=1.0)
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


@group.command()
@click.option("--model", type=DIRECTORY, help="Score as this model does, with its back end and normalisation.")
@click.option("--backend", type=click.Choice(["cosine", "lda", "plda", "relation", "multicrop"]))
@click.option("--backend-dir", type=DIRECTORY, help="Where mean.vec, transform.mat and plda are.")
@click.option("--norm", type=click.Choice(["none", "snorm", "asnorm"]))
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
    from pyspk.scoring.trials import read_trials
    from pyspk.scoring.vectors import Vectors
    from pyspk.steps import score as steps

    tables = [enroll, test, options["cohort"], options["num_utts"]]
    check_outputs([Path(scores)], steps.scoring_inputs(trials, tables, [options["model"], options["backend_dir"]]))
    choice = steps.choose_system(*(options[name] for name in ("model", "backend_dir", "backend", "norm", "top")))
    if options["cohort"] and not choice.norm:
        raise click.UsageError("--cohort needs --norm snorm or --norm asnorm.")
    cohort = Vectors.read(options["cohort"]).values if options["cohort"] else None
    system = build_system(choice, options["model"], options["backend_dir"], cohort)
    listed = read_trials(_source(trials), options["label_column"])
    sides = steps.read_sides(enroll, test, options["model"])
    values = system.score_trials(listed, *sides, steps.read_num_utts(options["num_utts"]))
    listed.write(scores if scores == "-" or scores.startswith("|") else Path(scores), values)


def _print_figures(figures: dict[str, Any]) -> None:
    bounds = "  (95% interval {:.2f} to {:.2f})".format(*figures["eer_interval"]) if "eer_interval" in figures else ""
    lines = [
        f"trials   {figures['trials']}, of which {figures['targets']} targets",
        f"EER      {figures['eer']:.3f}% at threshold {figures['eer_threshold']:.4g}{bounds}",
        f"         {figures['eer_kaldi']:.3f}% as compute-eer gives it",
    ]
    for title, key in (("minDCF", "min_dcf"), ("actDCF", "act_dcf")):
        costs = (
            f"{figures[key + suffix]:.4f} (p {prior})"
            for suffix, prior in (("_0.05", 0.05), ("", 0.01), ("_0.001", 0.001))
        )
        lines.append(f"{title}   {', '.join(costs)}")
    lines.append(f"Cllr     {figures['cllr']:.4f}  (this and actDCF take scores as log-likelihood ratios)")
    lines += [
        "FAR {far:g}%: threshold {threshold:.6g}, {miss:.2f}% missed".format(**p) for p in figures["operating_points"]
    ]
    click.echo("\n".join(lines))


@group.command("eval")
@json_option
@click.option("--model", type=DIRECTORY, help="Apply this model's calibration for Cllr and actual DCF.")
@click.option(
    "--far", type=PROBABILITY, multiple=True, default=(0.1, 0.01, 0.001), help="False-accept rates, as fractions."
)
@click.option(
    "--bootstrap", type=click.IntRange(min=0), help="Resamplings of speakers; 0 for none.  [default: up to 300]"
)
@click.option("--utt2spk", help="Speakers for the resampling.  [default: as the target trials imply]")
@label_column_option
@click.argument("trials")
@click.argument("scores")
def evaluate(
    as_json: bool,
    model: Path | None,
    far: tuple[float, ...],
    bootstrap: int | None,
    utt2spk: str | None,
    label_column: str | None,
    trials: str,
    scores: str,
) -> None:
    """Print EER, minDCF, Cllr and thresholds."""
    from pyspk.scoring.trials import read_trials
    from pyspk.steps import score as steps

    listed, speakers = read_trials(_source(trials), label_column), steps.read_utt2spk(utt2spk) if utt2spk else None
    figures = steps.evaluate_scores(listed, listed.labels(trials), _source(scores), model, speakers, far, bootstrap)
    click.echo(json.dumps(figures)) if as_json else _print_figures(figures)


@group.command()
@click.option("--quality", type=click.Choice(["duration", "magnitude"]), multiple=True, help="Also use this measure.")
@_num_utts_option
@label_column_option
@click.argument("model", type=DIRECTORY)
@_trial_arguments
def calibrate(
    quality: tuple[str, ...],
    num_utts: str | None,
    label_column: str | None,
    model: Path,
    trials: str,
    enroll: str,
    test: str,
) -> None:
    """Refit a model's calibration on your own labelled trials.

    ENROLL and TEST come from pyspk extract with that model.
    """
    from pyspk.inference import calibrating
    from pyspk.scoring.metrics import cllr
    from pyspk.scoring.trials import read_trials
    from pyspk.steps import score as steps

    listed, sides = read_trials(_source(trials), label_column), steps.read_sides(enroll, test, model)
    frames = steps.speech_frames(enroll, test) if "duration" in quality else {}
    qualities = calibrating.trial_qualities(listed, *sides, quality, frames)
    llrs = calibrating.calibrate(model, listed, *sides, qualities, steps.read_num_utts(num_utts))
    click.echo(
        f"Stored the calibration in {model}. On the trials that fitted it, Cllr is {cllr(llrs, listed.labels()):.3f}."
    )
