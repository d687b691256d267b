"""Commands that test models and evaluate, compare and present scores."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pyspk.cli.common import (
    COUNT,
    DIRECTORY,
    FILE,
    MODEL,
    PATH,
    PROBABILITY,
    device_option,
    job_options,
    json_option,
    label_column_option,
    list_source,
    path_root_option,
    read_config,
    stacked,
)

if TYPE_CHECKING:
    from pyspk.evaluation.figures import Evaluation
    from pyspk.evaluation.metrics import Cost

group = click.Group()
_POSITIVE = click.FloatRange(min=0, min_open=True)
_SECONDS = click.FloatRange(0.1, 3600)
_cost_factor_options = stacked(
    click.option("--c-miss", type=_POSITIVE, default=1.0, help="The cost of a miss."),
    click.option("--c-fa", type=_POSITIVE, default=1.0, help="The cost of a false accept."),
)
_cost_options = stacked(
    click.option("--p-target", type=PROBABILITY, multiple=True, help="A target prior for the DCF.  [default: 0.01]"),
    _cost_factor_options,
)
_condition_options = stacked(
    click.option(
        "--by",
        multiple=True,
        metavar="TABLE[:EDGES]",
        help="Also give results by this utt2* or spk2* table. Edges such as :2,5,10 put its numbers into ranges.",
    ),
    click.option(
        "--side", type=click.Choice(["both", "enroll", "test"]), default="both", help="Whose condition a trial has."
    ),
)
_utt2spk_option = click.option(
    "--utt2spk", help="Speakers for the resampling.  [default: utt2spk beside TRIALS, or as the target trials imply]"
)
_data_options = stacked(
    click.option("--name-pattern", help="For a folder whose file names hold the speaker, such as '*_{speaker}_*'."),
    path_root_option,
    click.option("--trust-feats", is_flag=True, help="Use a feats.scp of unknown settings although there is audio."),
    device_option,
)
_system_options = stacked(
    click.option("--backend", type=click.Choice(["cosine", "lda", "plda", "relation"]), help="[default: the model's]"),
    click.option(
        "--norm", type=click.Choice(["none", "snorm", "asnorm"]), help="[default: that of the model's back end]"
    ),
)
_experiment_arguments = stacked(
    click.option("--trials", type=FILE, help="The trials of those experiments that are score files."),
    label_column_option,
    click.argument("experiments", nargs=-1, required=True, metavar="[NAME=]EXPERIMENT..."),
)


def _costs(options: dict[str, Any]) -> "list[Cost]":
    """Those that the user has set, if any."""
    from pyspk.evaluation.metrics import Cost

    costs = [Cost(prior, options["c_miss"], options["c_fa"]) for prior in options["p_target"] or [Cost.p_target]]
    return costs if options["p_target"] or costs != [Cost()] else []


def _read_evaluation(trials: str, options: dict[str, Any], **measures: Any) -> "Evaluation":
    from pyspk.evaluation.figures import Evaluation, Measures
    from pyspk.steps.score import read_utt2spk

    utt2spk = read_utt2spk(options["utt2spk"]) if options["utt2spk"] else None
    return Evaluation.read(list_source(trials), options["label_column"], utt2spk, Measures(**measures))


def _show(figures: dict[str, Any], as_json: bool, format_text: Callable[[dict[str, Any]], str]) -> None:
    click.echo(json.dumps(figures) if as_json else format_text(figures))


@group.command("min-dcf", hidden=True)
@click.option("--p-target", type=PROBABILITY, default=0.01, help="The prior probability of a target trial.")
@_cost_factor_options
@click.argument("scores")
@click.argument("trials")
def min_dcf(scores: str, trials: str, **cost: float) -> None:
    """Print the minimum detection cost alone, as Kaldi's sid/compute_min_dcf.py does."""
    from pyspk.evaluation.metrics import Cost, ErrorCurve
    from pyspk.trials.lists import read_scores, read_trials

    listed = read_trials(list_source(trials))
    curve = ErrorCurve.of(read_scores(list_source(scores), listed), listed.labels(trials))
    click.echo(f"{curve.min_dcf(Cost(**cost)):.4f}")


@group.command("test-model")
@click.option("--enroll", type=DIRECTORY, help="Enrolment data. Each speaker is enrolled with all their utterances.")
@click.option("--trials", type=FILE, help="[default: DATA/trials, or a seeded list]")
@label_column_option
@_cost_options
@_condition_options
@click.option("--ways", type=click.IntRange(min=2), default=10, help="Speakers in a few-shot episode, at most.")
@click.option("--shots", type=COUNT, default=1, help="Utterances that enrol each of them.")
@click.option("--few-shot-seconds", type=_SECONDS, help="Speech to use of each.  [default: all]")
@_system_options
@click.option("--cohort", help="For --norm: data, whose speakers' means serve, or embeddings.  [default: the model's]")
@click.option("--top", type=click.IntRange(min=2), help="How many cohort scores asnorm uses.")
@click.option("--no-vad", is_flag=True, help="Keep all frames, as papers on VoxCeleb do.")
@_data_options
@job_options
@click.option("--final", type=DIRECTORY, help="A copy of the chosen one of MODELS.  [default: the first]")
@click.option("--config", help="Also test the systems that this config's backend.systems lists.")
@click.option("--valid-data", type=DIRECTORY, help="Data to calibrate those on, whose embeddings are in each model.")
@click.option("--train-data", type=DIRECTORY, help="Training data, whose size the report shows.")
@click.option("--skipped-in", type=PATH, multiple=True, help="A folder whose *.skipped lists the report shows.")
@click.option("--xvectors-in-models", is_flag=True, help="Keep embeddings in each model's directory, not in OUT.")
@click.argument("models", type=MODEL, nargs=-1, required=True)
@click.argument("data", type=DIRECTORY)
@click.argument("out", type=PATH)
def test_model(models: tuple[Path, ...], data: Path, out: Path, **options: Any) -> None:
    """Write scores, results.json and report.html for a model on DATA.

    DATA is a data directory or a folder of audio. Several models are tested on the same trials. The options from
    --final on are for stage 7 of run.sh.
    """
    from pyspk.data.opening import open_data
    from pyspk.evaluation.few_shot import FewShotTask
    from pyspk.evaluation.figures import Measures
    from pyspk.evaluation.results import Protocol
    from pyspk.evaluation.test_set import TestSet
    from pyspk.jobs.launchers import JobOptions
    from pyspk.report.results import REPORT_FILE, RESULTS_FILE
    from pyspk.report.table import format_results
    from pyspk.steps.extract import ExtractOptions
    from pyspk.steps.test_model import RecipeContext, ScoringOptions, TestOptions, test_models
    from pyspk.util.files import read_json

    reading = {name: options[name] for name in ("label_column", "by", "name_pattern", "path_root")}
    test_set = TestSet.open(data, options["enroll"], options["trials"], **reading)
    cohort = options["cohort"]
    if cohort and os.path.isdir(cohort):  # noqa: PTH112 (false, too, for a command that is too long for a name)
        cohort = open_data(Path(cohort), options["path_root"], options["name_pattern"], need_speakers=False)
    few_shot = FewShotTask(options["ways"], options["shots"], options["few_shot_seconds"])
    settings = TestOptions(
        protocol=Protocol(few_shot, Measures(_costs(options)), options["side"]),
        scoring=ScoringOptions(options["backend"], options["norm"], options["top"], cohort),
        extraction=ExtractOptions(
            vad=not options["no_vad"], trust_feats=options["trust_feats"], device=options["device"]
        ),
        jobs=JobOptions(options["nj"], options["cmd"]),
    )
    context = RecipeContext(
        final=options["final"],
        config=read_config(options["config"], ()) if options["config"] else None,
        train_data=options["train_data"],
        valid_data=options["valid_data"],
        skipped_lists=[path for folder in options["skipped_in"] for path in sorted(folder.glob("*.skipped"))],
        xvectors_in_models=options["xvectors_in_models"],
    )
    test_models(models, test_set, out, settings, context)
    if not context.final:  # The recipe shows all its test sets together, at its end.
        click.echo(format_results(read_json(out / RESULTS_FILE)))
        click.echo(f"The report is {out / REPORT_FILE}.")


@group.command("few-shot")
@json_option
@click.option("--ways", type=click.IntRange(min=2), required=True, help="Speakers in an episode.")
@click.option("--shots", type=COUNT, required=True, help="Utterances that enrol each of them.")
@click.option("--seconds", type=_SECONDS, help="Use only the first so much speech of each utterance.")
@click.option("--episodes", type=click.IntRange(10, 100_000), default=1000, help="Each has a query for each speaker.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Of the episodes.")
@_system_options
@_data_options
@click.argument("model", type=MODEL)
@click.argument("data", type=DIRECTORY)
def few_shot(as_json: bool, model: Path, data: Path, **options: Any) -> None:
    """Measure N-way K-shot identification of the speakers in DATA."""
    from pyspk.data.opening import open_data
    from pyspk.evaluation.few_shot import FewShotTask
    from pyspk.report.table import format_few_shot
    from pyspk.steps.extract import ExtractOptions
    from pyspk.steps.few_shot import few_shot
    from pyspk.steps.score import choose_system

    task = FewShotTask(**{name: options[name] for name in ("ways", "shots", "seconds", "episodes", "seed")})
    choice = choose_system(model, None, options["backend"], options["norm"], None)
    extraction = ExtractOptions(trust_feats=options["trust_feats"], device=options["device"])
    source = open_data(data, options["path_root"], options["name_pattern"])
    _show(few_shot(model, source, task, choice, extraction), as_json, format_few_shot)


@group.command("eval")
@json_option
@click.option("--model", type=MODEL, help="Apply this model's calibration, and add Cllr and actual DCF.")
@click.option("--llr", is_flag=True, help="The scores are natural-log likelihood ratios: add Cllr and actual DCF.")
@_cost_options
@_condition_options
@click.option(
    "--far", type=PROBABILITY, multiple=True, default=(0.1, 0.01, 0.001), help="False-accept rates, as fractions."
)
@click.option(
    "--bootstrap", type=click.IntRange(min=0), help="Resamplings of speakers; 0 for none.  [default: up to 300]"
)
@_utt2spk_option
@label_column_option
@click.argument("trials")
@click.argument("scores")
def evaluate(as_json: bool, model: Path | None, llr: bool, trials: str, scores: str, **options: Any) -> None:
    """Print EER, minDCF and thresholds, overall and by condition."""
    from pyspk.report.table import format_figures
    from pyspk.steps.evaluate import evaluate_scores

    if model and llr:
        raise click.UsageError("--model is for raw scores and --llr for calibrated ones. Give one of them.")
    evaluation = _read_evaluation(
        trials, options, costs=_costs(options), false_accept_rates=options["far"], replicates=options["bootstrap"]
    )
    figures = evaluate_scores(evaluation, list_source(scores), model, llr, options["by"], options["side"])
    _show(figures, as_json, format_figures)


@group.command()
@json_option
@click.option("--p-target", type=PROBABILITY, default=0.01, help="The target prior for minDCF.")
@_cost_factor_options
@click.option("--bootstrap", type=click.IntRange(min=50), help="Resamplings of speakers.  [default: up to 300]")
@_utt2spk_option
@label_column_option
@click.argument("trials")
@click.argument("scores_a")
@click.argument("scores_b")
def compare(as_json: bool, trials: str, scores_a: str, scores_b: str, **options: Any) -> None:
    """Print A's EER and minDCF minus B's, with paired intervals."""
    from pyspk.evaluation.metrics import Cost
    from pyspk.report.table import format_comparison
    from pyspk.trials.lists import read_scores

    cost = Cost(options["p_target"], options["c_miss"], options["c_fa"])
    evaluation = _read_evaluation(trials, options, replicates=options["bootstrap"])
    first, second = (read_scores(list_source(name), evaluation.trials) for name in (scores_a, scores_b))
    _show(evaluation.compare(first, second, cost), as_json, format_comparison)


@group.command()
@click.option("--train-trials", type=FILE, required=True, help="Labelled trials to fit the fusion on.")
@click.option("--train-scores", type=FILE, multiple=True, required=True, help="Of those trials; once for each system.")
@click.option(
    "--quality",
    multiple=True,
    metavar="MEASURE|TABLE",
    help="Also weigh duration, magnitude or cohort-mean, from pyspk score --quality, or a table such as utt2snr.",
)
@label_column_option
@click.argument("trials", type=FILE)
@click.argument("scores", type=FILE, nargs=-1, required=True)
@click.argument("out")
def fuse(
    train_trials: Path,
    train_scores: tuple[Path, ...],
    quality: tuple[str, ...],
    label_column: str | None,
    trials: Path,
    scores: tuple[Path, ...],
    out: str,
) -> None:
    """Fuse systems' SCORES of TRIALS into log-likelihood ratios.

    TRIALS needs no labels, and must share no trial with --train-trials. One system alone is calibrated. OUT may be '-'.
    """
    from pyspk.steps.fuse import fuse_scores

    fuse_scores(train_trials, train_scores, trials, scores, out if out == "-" else Path(out), quality, label_column)


@group.command()
@click.option(
    "--format",
    "layout",
    type=click.Choice(["text", "markdown", "latex", "csv"]),
    default="text",
    help="How to print it.",
)
@click.option("--intervals/--no-intervals", default=True, help="Show each EER's 95% interval.")
@_cost_options
@_experiment_arguments
def table(layout: str, intervals: bool, experiments: tuple[str, ...], **options: Any) -> None:
    """Print one table of several experiments.

    An EXPERIMENT is a directory that test-model or run.sh wrote results to, or a score file. Each NAME gets a row, and
    each test set its columns. Several runs under one NAME give their mean and standard deviation.
    """
    from pyspk.evaluation.metrics import Cost
    from pyspk.report.experiments import Experiment, experiments_table

    read = [Experiment.read(argument, options["trials"], options["label_column"]) for argument in experiments]
    figures = experiments_table(read, _costs(options) or [Cost()], intervals, deviations_apart=layout == "csv")
    layouts = {"text": figures.text, "markdown": figures.markdown, "latex": figures.latex, "csv": figures.csv}
    click.echo(layouts[layout]())


@group.command()
@click.option(
    "--out",
    type=PATH,
    multiple=True,
    required=True,
    help="A .pdf, .svg or .png for the plot, or a .tsv for its points.",
)
@_experiment_arguments
def det(out: tuple[Path, ...], trials: Path | None, label_column: str | None, experiments: tuple[str, ...]) -> None:
    """Draw the DET curves of several experiments in one plot.

    An EXPERIMENT is a directory that test-model or run.sh wrote results to, or a score file. --out may be repeated.
    """
    from pyspk.report.experiments import Experiment, write_det_plot

    write_det_plot([Experiment.read(argument, trials, label_column) for argument in experiments], out)
