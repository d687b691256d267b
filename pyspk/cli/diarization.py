"""Commands that tell who spoke when, and score the answer."""

import json
from pathlib import Path
from typing import Any

import click

from pyspk.cli.common import (
    COUNT,
    DIRECTORY,
    FILE,
    MODEL,
    PATH,
    device_option,
    job_options,
    json_option,
    path_root_option,
    stacked,
)
from pyspk.util.errors import UserError

group = click.Group()
_EXISTING = click.Path(exists=True, path_type=Path)
_SECONDS = click.FloatRange(min=0)
_counts_option = click.option("--reco2num-spk", type=FILE, help="Lines of 'recording count'.")
_html_option = click.option("--html", type=PATH, help="Also write a timeline page.")
_rttm_channel_option = click.option(
    "--rttm-channel", type=click.IntRange(min=0), default=0, help="The channel field of each RTTM line."
)
_unused_job_options = stacked(
    click.option("--nj", type=COUNT, expose_value=False, help="Accepted for Kaldi's recipes; one process is enough."),
    click.option("--cmd", expose_value=False, help="Likewise."),
)


@group.command()
@click.option("--num-speakers", type=COUNT, help="If it is known.")
@click.option("--min-speakers", type=COUNT, help="The fewest speakers of a recording.")
@click.option("--max-speakers", type=COUNT, help="The most speakers of a recording.")
@_counts_option
@click.option("--segments", type=FILE, help="A Kaldi segments file, to use instead of the speech detector.")
@click.option("--enrolments", type=DIRECTORY, help="Speakers from pyspk enroll, who get their names.")
@click.option(
    "--method", type=click.Choice(["centroid", "ahc", "spectral", "vbx"]), default="centroid", help="How to cluster."
)
@click.option(
    "--scoring", type=click.Choice(["cosine", "plda", "relation"]), default="cosine", help="For ahc and spectral."
)
@click.option("--threshold", type=float, help="For centroid and ahc. A higher one finds more speakers.")
@click.option("--max-pause", type=_SECONDS, help="A longer pause, in seconds, ends a turn.  [default: 0.3]")
@click.option(
    "--segmentation",
    metavar="SOURCE|silero",
    help="The network's ONNX file, or hf://OWNER/NAME.  [default: pyannote's]",
)
@click.option("--transcript", type=_EXISTING, help="Whisper's JSON, SRT, WebVTT or CTM, or a folder of them.")
@click.option("--link", is_flag=True, help="Give a voice the same label in all the recordings.")
@click.option("--link-threshold", type=float, help="Link by this least cosine, not by the calibration.")
@_html_option
@click.option("--channel", type=click.IntRange(min=0), help="Of audio with several.  [default: all]")
@device_option
@path_root_option
@click.argument("model", type=MODEL)
@click.argument("source", metavar="INPUT", type=_EXISTING)
@click.argument("out", type=PATH)
def diarize(model: Path, source: Path, out: Path, **options: Any) -> None:
    """Tell who spoke when in a file, a folder of audio or a data directory.

    OUT's suffix chooses .json, .srt, .vtt or .txt, and any other name gets RTTM. A {} in its name stands for the
    recording. A data directory's own segments and reco2num_spk are used. A damaged recording does not stop the others.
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


@group.command("rttm-to-data")
@click.option("--suffix", default="", help="What follows the recording's id in a file's name, such as .Mix-Headset.")
@click.argument("audio", type=DIRECTORY)
@click.argument("reference", type=_EXISTING)
@click.argument("out", type=PATH)
def rttm_to_data(suffix: str, audio: Path, reference: Path, out: Path) -> None:
    """Make a data directory whose segments are a reference's speech.

    It also gets oracle_reco2num_spk, for --reco2num-spk.
    """
    from pyspk.steps.diarization_data import rttm_to_data

    rttm_to_data(audio, reference, out, suffix)


@group.command("vad-to-segments")
@click.option("--min-duration", type=_SECONDS, default=0.25, help="Segments up to this long are dropped.")
@click.option("--silence-proportion", type=click.FloatRange(0, 1, max_open=True), default=0.2, help="Of the segments.")
@_unused_job_options
@path_root_option
@click.argument("data", type=DIRECTORY)
@click.argument("out", type=PATH)
def vad_to_segments(data: Path, out: Path, **options: Any) -> None:
    """Cut a data directory into segments of speech, by its vad.scp."""
    from pyspk.steps.diarization_data import vad_to_segments

    vad_to_segments(data, out, **options)


@group.command("extract-windows")
@click.option("--window", type=_SECONDS, default=1.5, help="Seconds of each window.")
@click.option("--period", type=_SECONDS, default=0.75, help="Seconds from one window's start to the next.")
@click.option("--min-segment", type=_SECONDS, default=0.5, help="A shorter last window starts earlier.")
@click.option("--hard-min", type=bool, default=False, help="Drop segments under --min-segment.")
@click.option("--apply-cmn", type=bool, default=True, help="false is for features that are already normalised.")
@click.option("--pca-dim", type=COUNT, help="The rows of transform.mat.  [default: all]")
@job_options
@device_option
@path_root_option
@click.argument("model", type=MODEL)
@click.argument("data", type=DIRECTORY)
@click.argument("out", type=PATH)
def extract_windows(
    nj: int, cmd: str | None, path_root: Path, model: Path, data: Path, out: Path, **options: Any
) -> None:
    """Embed sliding windows of a data directory's segments."""
    from pyspk.data.opening import open_data
    from pyspk.diarization.windows import KaldiWindows
    from pyspk.jobs.launchers import JobOptions
    from pyspk.steps.diarization_windows import extract_windows

    windows = KaldiWindows(*map(options.pop, ("window", "period", "min_segment", "hard_min")))
    source = open_data(data, path_root, need_speakers=False)
    extract_windows(model, source, out, windows, JobOptions(nj, cmd), **options)


@group.command("score-windows")
@click.option(
    "--target-energy", type=click.FloatRange(0, 1), default=0.1, help="The variance that each recording's PCA keeps."
)
@_unused_job_options
@click.argument("backend", type=DIRECTORY)
@click.argument("xvectors", type=DIRECTORY)
@click.argument("out", type=PATH)
def score_windows(target_energy: float, backend: Path, xvectors: Path, out: Path) -> None:
    """Score all pairs of each recording's windows with PLDA."""
    from pyspk.steps.diarization_clusters import score_windows

    score_windows(backend, xvectors, out, target_energy)


@group.command()
@click.option("--method", type=click.Choice(["ahc", "spectral"]), default="ahc", help="How to cluster.")
@click.option("--threshold", type=float, default=0.5, help="AHC merges clusters that score at least this.")
@_counts_option
@_rttm_channel_option
@_unused_job_options
@click.argument("scores", type=DIRECTORY)
@click.argument("out", type=PATH)
def cluster(
    method: str, threshold: float, reco2num_spk: Path | None, rttm_channel: int, scores: Path, out: Path
) -> None:
    """Cluster scored windows into the files labels and rttm."""
    from pyspk.steps.diarization_clusters import cluster_scores

    cluster_scores(scores, out, method, threshold, reco2num_spk, rttm_channel)


@group.command()
@click.option("--fa", type=click.FloatRange(0, min_open=True), default=0.3, help="The weight of a window's evidence.")
@click.option("--fb", type=click.FloatRange(0, min_open=True), default=17.0, help="A larger one leaves fewer speakers.")
@click.option("--loop-probability", type=click.FloatRange(0, 1), default=0.99, help="Of keeping the speaker.")
@click.argument("backend", type=DIRECTORY)
@click.argument("xvectors", type=DIRECTORY)
@click.argument("out", metavar="OUT.rttm", type=PATH)
def vbx(backend: Path, xvectors: Path, out: Path, **settings: float) -> None:
    """Cluster embedded windows with VBx.

    The defaults are its authors' for windows of 1.44 s every 0.24 s.
    """
    from pyspk.diarization.vbx import VbxSettings
    from pyspk.steps.diarization_clusters import cluster_by_vbx

    cluster_by_vbx(backend, xvectors, out, VbxSettings(**settings))


@group.command("make-rttm")
@_rttm_channel_option
@click.argument("segments", type=FILE)
@click.argument("labels", type=FILE)
@click.argument("out", metavar="OUT.rttm", type=PATH)
def make_rttm(rttm_channel: int, segments: Path, labels: Path, out: Path) -> None:
    """Turn labelled windows into an RTTM file."""
    from pyspk.steps.diarization_clusters import make_rttm

    make_rttm(segments, labels, out, rttm_channel)
