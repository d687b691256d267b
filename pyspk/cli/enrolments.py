"""Commands that change, list and export a directory of enrolments."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

import pyspk
from pyspk.cli.common import COUNT, DIRECTORY, FILE, PATH, device_option, json_option, path_root_option
from pyspk.cli.speakers import channel_option, model_argument, read_embeddings
from pyspk.util.errors import UserError, first_few

if TYPE_CHECKING:
    from pyspk.api.embedding import Embedding
    from pyspk.inference.enrolments import Enrolments

log = logging.getLogger(__name__)
group = click.Group()
_force_option = click.option(
    "--force", is_flag=True, help="Enrol a voice that is unlike the name's own, or that another name has."
)
_enrolments_argument = click.argument("enrolments", type=DIRECTORY)


def _open(directory: Path) -> "Enrolments":
    from pyspk.inference.enrolments import Enrolments

    return Enrolments(directory)


@group.command()
@_force_option
@channel_option
@device_option
@model_argument
@click.argument("enrolments", type=PATH)
@click.argument("name")
@click.argument("audio", type=FILE, nargs=-1, required=True)
def enroll(
    force: bool, channel: int | None, device: str, model: Path, enrolments: Path, name: str, audio: tuple[Path, ...]
) -> None:
    """Add recordings of the speaker NAME to the directory ENROLMENTS."""
    count = pyspk.load(model, device, channel=channel).enroll(enrolments, name, audio, force=force)
    click.echo(f"Recordings enrolled for {name}: {count}")


def _embeddings_by_speaker(rspecifier: str, utt2spk: Path | None, model: Path) -> "dict[str, list[Embedding]]":
    from pyspk.kaldi.text_tables import read_table

    embeddings = read_embeddings(rspecifier, model)
    names = read_table(utt2spk) if utt2spk else {each.source: each.source for each in embeddings}
    speakers: dict[str, list[Embedding]] = {}
    for embedding in embeddings:
        if embedding.source in names:
            speakers.setdefault(names[embedding.source], []).append(embedding)
    if not speakers:
        raise UserError(f"{utt2spk} has none of the keys of {rspecifier}.")
    if unnamed := [each.source for each in embeddings if each.source not in names]:
        log.warning("Left out %d embeddings that %s lacks: %s", len(unnamed), utt2spk, first_few(unnamed))
    return speakers


@group.command()
@_force_option
@click.option("--embeddings", is_flag=True, help="DATA is a table of embeddings, whose keys are names.")
@click.option("--utt2spk", type=FILE, help="DATA is a table of embeddings, and this gives each key's name.")
@click.option("--name-pattern", help="For a folder whose file names hold the speaker, such as '{speaker}-*'.")
@path_root_option
@channel_option
@device_option
@model_argument
@click.argument("enrolments", type=PATH)
@click.argument("data")
def enroll_all(
    force: bool,
    embeddings: bool,
    utt2spk: Path | None,
    name_pattern: str | None,
    path_root: Path,
    channel: int | None,
    device: str,
    model: Path,
    enrolments: Path,
    data: str,
) -> None:
    """Enrol every speaker of a folder, a data directory or a table of embeddings.

    A speaker whom enroll would refuse does not stop the rest.
    """
    speakers = _embeddings_by_speaker(data, utt2spk, model) if embeddings or utt2spk else Path(data)
    loaded = pyspk.load(model, device, channel=channel)
    report = loaded.enroll_all(enrolments, speakers, force=force, path_root=path_root, name_pattern=name_pattern)
    click.echo(f"Speakers enrolled: {len(report.enrolled)}")
    for name, reason in report.refused.items():
        click.echo(f"Refused {name}: {reason}")
    if report.refused:
        raise UserError(f"{len(report.refused)} speakers were not enrolled: {first_few(report.refused)}.")


@group.command()
@json_option
@_enrolments_argument
@click.argument("name", required=False)
def enrolled(as_json: bool, enrolments: Path, name: str | None) -> None:
    """List who is enrolled, and with how many recordings. With NAME: each recording's id, frames and source."""
    listed: object
    if name is None:
        listed = counts = _open(enrolments).speakers()
        lines = [f"{speaker} {count}" for speaker, count in counts.items()]
    else:
        recordings = _open(enrolments).recordings(name)
        listed = list(map(dataclasses.asdict, recordings))
        lines = [click.format_filename(f"{each.id} {each.frames} {each.source}".strip()) for each in recordings]
    for line in [json.dumps(listed)] if as_json else lines:
        click.echo(line)


@group.command()
@_enrolments_argument
@click.argument("name")
@click.argument("new_name")
def rename(enrolments: Path, name: str, new_name: str) -> None:
    """Change an enrolled speaker's name."""
    _open(enrolments).rename(name, new_name)


@group.command()
@click.option("--recording", type=COUNT, help="Only the recording with this id, from pyspk enrolled ENROLMENTS NAME.")
@_enrolments_argument
@click.argument("name")
def forget(recording: int | None, enrolments: Path, name: str) -> None:
    """Remove the speaker NAME, and all that is stored of their voice."""
    click.echo(f"Recordings forgotten for {name}: {_open(enrolments).forget(name, recording)}")


@group.command()
@_enrolments_argument
@click.argument("out", type=PATH)
def export_enrolments(enrolments: Path, out: Path) -> None:
    """Write spk_xvector.ark/scp and num_utts.ark into the directory OUT, for pyspk score and Kaldi."""
    _open(enrolments).export(out)
