"""Commands that use a trained model."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import pyspk
from pyspk.cli.common import (
    COUNT,
    DIRECTORY,
    FILE,
    PATH,
    PROBABILITY,
    device_option,
    job_options,
    json_option,
    kaldi_option,
    ngpu_option,
    path_root_option,
)
from pyspk.util.errors import UserError

if TYPE_CHECKING:
    from pyspk.inference.decision import Identification

group = click.Group()
_model_argument = click.argument("model")
_channel_option = click.option(
    "--channel", type=click.IntRange(min=0), help="The channel to take from audio with several.  [default: the model's]"
)


@group.command()
@job_options
@ngpu_option
@path_root_option
@click.option("--cmn/--no-cmn", default=True, help="--no-cmn is for features that are already normalised.")
@click.option("--vad/--no-vad", default=True, help="--no-vad keeps every frame.")
@click.option("--trust-feats", is_flag=True, help="Use a feats.scp of unknown settings although there is audio.")
@_channel_option
@click.option("--layer", type=int, help="The dense layer to take, from 0; -1 is pooling.  [default: the model's]")
@click.option(
    "--chunk-size", type=int, help="Average the embeddings of chunks of this many frames.  [default: the model's]"
)
@click.option("--crops", type=COUNT, help="Embed this many evenly spaced crops, and average them.")
@click.option("--crop-frames", type=COUNT, default=200, help="The length of a crop.")
@click.option("--keep-crops", is_flag=True, help="Write the crops' embeddings as a matrix.")
@click.option("--npz", is_flag=True, help="Also write xvector.npz, with the arrays ids and embeddings.")
@click.option(
    "--precision",
    type=click.Choice(["fp32", "bf16", "fp16", "int8"]),
    default="fp32",
    help="int8 is for a CPU, bf16 and fp16 for a GPU.",
)
@device_option
@click.option("--use-gpu", type=bool, help="Kaldi's way to say --device cuda or --device cpu.")
@kaldi_option("--cache-capacity")
@kaldi_option("--stage")
@click.argument("model", type=DIRECTORY)
@click.argument("data", type=DIRECTORY)
@click.argument("out")
def extract(
    nj: int, cmd: str | None, ngpu: int | None, path_root: Path, model: Path, data: Path, out: str, **options: Any
) -> None:
    """Embed a data directory or a folder of audio.

    MODEL may be the directory of a Kaldi network. OUT is a directory, for xvector.ark/scp, spk_xvector.ark/scp and
    num_utts.ark, or a wspecifier.
    """
    from pyspk.data.opening import open_data
    from pyspk.jobs.launchers import JobOptions
    from pyspk.kaldi.specifiers import is_wspecifier
    from pyspk.steps.extract import ExtractOptions, extract, extract_to_table

    if (use_gpu := options.pop("use_gpu")) is not None:
        if options["device"] != "auto":
            raise click.UsageError("Give --use-gpu or --device, not both.")
        options["device"] = "cuda" if use_gpu else "cpu"
    if options["chunk_size"] is not None and options["chunk_size"] <= 0:  # Kaldi's way to ask for the model's.
        options["chunk_size"] = None
    source, settings = open_data(data, path_root, need_speakers=False), ExtractOptions(**options)
    if is_wspecifier(out):
        extract_to_table(model, source, out, settings, ngpu or 1)
    else:
        extract(model, source, Path(out), settings, JobOptions(nj, cmd), ngpu or 1)


@group.command()
@json_option
@click.option("--p-target", type=PROBABILITY, default=0.5, help="The prior probability of one speaker.")
@_channel_option
@device_option
@_model_argument
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
def verify(as_json: bool, p_target: float, channel: int | None, device: str, model: str, a: Path, b: Path) -> None:
    """Decide whether two recordings have the same speaker."""
    device = "cpu" if device == "auto" else device  # Starting a GPU takes longer than a pair does on a CPU.
    result = pyspk.load(model, device, channel=channel).verify(a, b, p_target=p_target)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(result)))
    elif result.same_speaker is None:
        click.echo(f"no decision: {result.reason}. The score is {result.score:.4f}.")
    else:
        decision = "same speaker" if result.same_speaker else "different speakers"
        click.echo(
            f"{decision}: score {result.score:.4f}, "
            f"log-likelihood ratio {result.llr:.2f}, threshold {result.threshold:.2f}"
        )


@group.command()
@_channel_option
@device_option
@_model_argument
@click.argument("enrolments", type=PATH)
@click.argument("name")
@click.argument("audio", type=FILE, nargs=-1, required=True)
def enroll(channel: int | None, device: str, model: str, enrolments: Path, name: str, audio: tuple[Path, ...]) -> None:
    """Add recordings of the speaker NAME to the directory ENROLMENTS."""
    count = pyspk.load(model, device, channel=channel).enroll(enrolments, name, audio)
    click.echo(f"Recordings enrolled for {name}: {count}")


@group.command()
@json_option
@click.argument("enrolments", type=DIRECTORY)
def enrolled(as_json: bool, enrolments: Path) -> None:
    """List who is enrolled, and with how many recordings."""
    from pyspk.inference.enrolments import Enrolments

    counts = {name: len(voices) for name, voices in Enrolments(enrolments).speakers().items()}
    for line in [json.dumps(counts)] if as_json else (f"{name} {counts[name]}" for name in sorted(counts)):
        click.echo(line)


@group.command()
@click.argument("enrolments", type=DIRECTORY)
@click.argument("name")
def forget(enrolments: Path, name: str) -> None:
    """Remove the speaker NAME, and all that is stored of their voice."""
    from pyspk.inference.enrolments import Enrolments

    click.echo(f"Recordings forgotten for {name}: {Enrolments(enrolments).forget(name)}")


def _answer(result: "Identification") -> str:
    if result.reason:
        return f"no decision: {result.reason}"
    nearest, llr = result.candidates[0]
    return f"{result.speaker or 'unknown'} (nearest {nearest}, log-likelihood ratio {llr:.2f})"


@group.command()
@json_option
@click.option("--p-target", type=PROBABILITY, default=0.5, help="The prior probability that the voice is enrolled.")
@_channel_option
@device_option
@_model_argument
@click.argument("enrolments", type=DIRECTORY)
@click.argument("audio", type=PATH, nargs=-1, required=True)
def identify(
    as_json: bool,
    p_target: float,
    channel: int | None,
    device: str,
    model: str,
    enrolments: Path,
    audio: tuple[Path, ...],
) -> None:
    """Name the enrolled speaker of each recording, or say unknown. One that cannot be used does not stop the rest."""
    from pyspk.data.audio import AudioError

    loaded, failures = pyspk.load(model, device, channel=channel), []
    for path in audio:
        try:
            result = loaded.identify(enrolments, path, p_target=p_target)
            fields, line = dataclasses.asdict(result), _answer(result)
        except AudioError as error:
            failures.append(str(error))
            fields, line = {"speaker": None, "error": str(error)}, f"failed: {error}"
        click.echo(json.dumps({"audio": str(path), **fields}) if as_json else f"{path}: {line}")
    if failures:
        raise UserError(f"{len(failures)} of {len(audio)} recordings could not be used. The first: {failures[0]}")
