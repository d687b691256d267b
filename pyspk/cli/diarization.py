"""Commands that tell who spoke when, and score the answer."""

import json
from pathlib import Path
from typing import Any

import click

from pyspk.cli.common import COUNT, DIRECTORY, FILE, PATH, device_option, json_option, path_root_option
from pyspk.util.errors import UserError

group = click.Group()
_EXISTING = click.Path(exists=True, path_type=Path)
_SECONDS = click.FloatRange(min=0)
_counts_option = click.option("--reco2num-spk", type=FILE, help="Lines of 'recording count'.")
_html_option = click.option("--html", type=PATH, help="Also write a timeline page.")


@group.command()
@click.option("--num-speakers", type=COUNT, help="If it is known.")
@click.option("--min-speakers", type=COUNT)
@click.option("--max-speakers", type=COUNT)
@_counts_option
@click.option("--segments", type=FILE, help="A Kaldi segments file, to use instead of the speech detector.")
@click.option("--enrolments", type=DIRECTORY, help="Speakers from pyspk enroll, who get their names.")
@click.option("--method", type=click.Choice(["centroid", "ahc", "spectral", "vbx"]), default="centroid")
@click.option(
    "--scoring", type=click.Choice(["cosine", "plda", "relation"]), default="cosine", help="For ahc and spectral."
)
@click.option("--threshold", type=float, help="For centroid and ahc. A higher one finds more speakers.")
@click.option("--max-pause", type=_SECONDS, default=1.5, help="A longer pause, in seconds, ends a turn.")
@_html_option
@click.option("--channel", type=click.IntRange(min=0), help="Of audio with several.  [default: all, mixed]")
@device_option
@path_root_option
@click.argument("model", type=DIRECTORY)
@click.argument("source", metavar="INPUT", type=_EXISTING)
@click.argument("out", metavar="OUT.rttm", type=PATH)
def diarize(model: Path, source: Path, out: Path, **options: Any) -> None:
    """Tell who spoke when in a file, a folder of audio or a data directory.

    A data directory's own segments and reco2num_spk are used. A damaged recording does not stop the others.
    """
    from pyspk.steps.diarize import DiarizeOptions, diarize

    diarize(model, source, out, DiarizeOptions(**options))


@group.command()
@json_option
@click.option("--collar", type=_SECONDS, default=0.25, help="Seconds not scored on each side of a reference boundary.")
@click.option("--skip-overlap", is_flag=True, help="Do not score where the reference has several speakers.")
@click.option("--uem", type=_EXISTING, help="The regions to score: a UEM file, or a folder of them.")
@_html_option
@click.argument("reference", type=_EXISTING)
@click.argument("hypotheses", metavar="HYPOTHESIS...", type=_EXISTING, nargs=-1, required=True)
def der(as_json: bool, html: Path | None, reference: Path, hypotheses: tuple[Path, ...], **options: Any) -> None:
    """Score diarization: missed speech, false alarm, confusion, DER and JER.

    Each argument is an RTTM file or a folder of them. One hypothesis gives a row a recording; several, a row each.
    """
    from pyspk.diarization.der import format_table, total_errors
    from pyspk.steps.diarization_scoring import DerOptions, score_rttm

    if html and len(hypotheses) > 1:
        raise UserError("--html shows one hypothesis.")
    settings, totals = DerOptions(**options), []
    for hypothesis in hypotheses:
        comparisons = score_rttm(reference, hypothesis, settings, html)
        rows = [(recording, comparison.errors) for recording, comparison in comparisons.items()]
        total = total_errors(comparisons.values())
        totals.append((str(hypothesis), total))
        if as_json:
            by_recording = {recording: errors.as_json() for recording, errors in rows}
            click.echo(json.dumps({"hypothesis": str(hypothesis), **total.as_json(), "recordings": by_recording}))
        elif len(hypotheses) == 1:
            click.echo(format_table("recording", [*rows, ("all", total)]))
    if not as_json:
        if len(hypotheses) > 1:
            click.echo(format_table("hypothesis", totals))
        click.echo(settings.describe())
