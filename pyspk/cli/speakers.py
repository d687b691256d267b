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
    MODEL,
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
    from pyspk.api.embedding import Embedding
    from pyspk.api.speaker_model import Speech
    from pyspk.inference.decision import Identification

group = click.Group()
model_argument = click.argument("model", type=MODEL)
channel_option = click.option(
    "--channel", type=click.IntRange(min=0), help="The channel to take from audio with several.  [default: the model's]"
)


def read_embeddings(rspecifier: str, model: Path) -> "list[Embedding]":
    """With their frames of speech, if pyspk extract left those beside them."""
    from pyspk.api.embedding import Embedding
    from pyspk.kaldi.specifiers import parse_rspecifier
    from pyspk.scoring.vectors import checked_vectors
    from pyspk.steps.extract import check_same_model, frames_beside

    path = Path(parse_rspecifier(rspecifier).name)
    check_same_model(model, path)
    frames = frames_beside(path)
    return [Embedding(values, frames.get(key), key) for key, values in checked_vectors(rspecifier)]


@group.command()
@job_options
@ngpu_option
@path_root_option
@click.option("--cmn/--no-cmn", default=True, help="--no-cmn is for features that are already normalised.")
@click.option("--vad/--no-vad", default=True, help="--no-vad keeps every frame.")
@click.option("--trust-feats", is_flag=True, help="Use a feats.scp of unknown settings although there is audio.")
@channel_option
@click.option("--layer", type=int, help="The dense layer to take, from 0; -1 is pooling.  [default: the model's]")
@click.option(
    "--chunk-size", type=int, help="Average the embeddings of chunks of this many frames.  [default: the model's]"
)
@click.option("--crops", type=COUNT, help="Embed this many evenly spaced crops, up to 1,000, and average them.")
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
@model_argument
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
@click.option("--enrolments", type=DIRECTORY, help="A is the name of a speaker who is enrolled here.")
@click.option("--embeddings", is_flag=True, help="Each recording is a table of embeddings. That of B holds one.")
@channel_option
@device_option
@model_argument
@click.argument("a")
@click.argument("b")
def verify(
    as_json: bool,
    p_target: float,
    enrolments: Path | None,
    embeddings: bool,
    channel: int | None,
    device: str,
    model: Path,
    a: str,
    b: str,
) -> None:
    """Decide whether two recordings have the same speaker, or whether a recording is of an enrolled one."""

    def speech(name: str) -> "list[Speech]":
        return [*read_embeddings(name, model)] if embeddings else [FILE(name)]

    first, tested = [] if enrolments else speech(a), speech(b)
    if len(tested) > 1:
        raise UserError(f"{b} holds {len(tested)} embeddings, and verify tests one. For lists, see pyspk score.")
    device = "cpu" if device == "auto" else device  # Starting a GPU takes longer than a pair does on a CPU.
    loaded = pyspk.load(model, device, channel=channel)
    if enrolments:
        result = loaded.verify_enrolled(enrolments, a, tested[0], p_target=p_target)
    else:
        result = loaded.verify(first, tested[0], p_target=p_target)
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


def _answer(result: "Identification", show_all: bool) -> str:
    if result.reason:
        return f"no decision: {result.reason}"
    nearest, llr = result.candidates[0]
    others = "".join(f"; then {name}, {llr:.2f}" for name, llr in result.candidates[1:] if show_all)
    return f"{result.speaker or 'unknown'} (nearest {nearest}, log-likelihood ratio {llr:.2f}{others})"


@group.command()
@json_option
@click.option("--p-target", type=PROBABILITY, default=0.5, help="The prior probability that the voice is enrolled.")
@click.option("--top", type=COUNT, help="Show this many candidates.  [default: 1, or 5 with --json]")
@click.option("--embeddings", is_flag=True, help="Each AUDIO is a table of embeddings.")
@channel_option
@device_option
@model_argument
@click.argument("enrolments", type=DIRECTORY)
@click.argument("audio", nargs=-1, required=True)
def identify(
    as_json: bool,
    p_target: float,
    top: int | None,
    embeddings: bool,
    channel: int | None,
    device: str,
    model: Path,
    enrolments: Path,
    audio: tuple[str, ...],
) -> None:
    """Name the enrolled speaker of each recording, or say unknown. One that cannot be used does not stop the rest."""
    from pyspk.data.audio import AudioError
    from pyspk.inference.recogniser import CANDIDATES

    inputs: list[tuple[str, Speech]] = [(str(Path(name)), Path(name)) for name in audio]
    if embeddings:
        inputs = [(each.source, each) for name in audio for each in read_embeddings(name, model)]
    loaded, failures = pyspk.load(model, device, channel=channel), []
    for label, speech in inputs:
        try:
            result = loaded.identify(enrolments, speech, p_target=p_target, top=top or CANDIDATES)
            fields, line = dataclasses.asdict(result), _answer(result, show_all=top is not None)
        except AudioError as error:
            failures.append(str(error))
            fields, line = {"speaker": None, "error": str(error)}, f"failed: {error}"
        click.echo(json.dumps({"audio": label, **fields}) if as_json else f"{label}: {line}")
    if failures:
        raise UserError(f"{len(failures)} of {len(inputs)} recordings could not be used. The first: {failures[0]}")
