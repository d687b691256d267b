"""Commands for a collection of recordings."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pyspk.cli.common import DIRECTORY, PATH, device_option, json_option, path_root_option, stacked
from pyspk.cli.speakers import channel_option, model_argument

group = click.Group()
_embedding_options = stacked(
    click.option("--embeddings", help="DATA's embeddings from pyspk extract, so as not to compute them again."),
    path_root_option,
    channel_option,
    device_option,
)


@group.command("group")
@_embedding_options
@model_argument
@click.argument("data", type=DIRECTORY)
@click.argument("out", type=PATH)
def group_by_voice(embeddings: str | None, path_root: Path, model: Path, data: Path, out: Path, **options: Any) -> None:
    """Sort recordings of one speaker each by voice, into the data directory OUT.

    DATA is a folder of audio or a data directory. Any labels that it has are ignored.
    """
    from pyspk.data.opening import open_data
    from pyspk.steps import collection
    from pyspk.steps.extract import ExtractOptions

    collection.group(model, open_data(data, path_root, need_speakers=False), out, embeddings, ExtractOptions(**options))


def _lines(findings: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    for each in findings["wrong_labels"]:
        other = each["sounds_like"] or "nobody else here"
        own = f"{each['speaker']} (cosine {each['cosine']:.2f})"
        yield f"wrong label: {each['utterance']} is unlike {own}, and like {other}"
    for each in findings["same_voices"]:
        yield f"one voice: {' and '.join(each['speakers'])} (cosine {each['cosine']:.2f})"
    for each in findings["copies"]:
        yield f"copy: {' and '.join(each['utterances'])}{' of the training set' if each['in_training'] else ''}"
    for each in findings["training_speakers"]:
        evidence = "by name" if each["cosine"] is None else f"cosine {each['cosine']:.2f}"
        yield f"in training: {each['speaker']} as {each['training_speaker']} ({evidence})"


@group.command()
@json_option
@click.option("--train-data", type=DIRECTORY, help="Also list DATA's speakers and recordings that are in this set.")
@click.option("--train-embeddings", help="Its embeddings from pyspk extract.")
@click.option("--name-pattern", help="For a folder whose file names hold the speaker, such as '{speaker}-*'.")
@_embedding_options
@model_argument
@click.argument("data", type=DIRECTORY)
def audit(
    as_json: bool,
    train_data: Path | None,
    train_embeddings: str | None,
    name_pattern: str | None,
    embeddings: str | None,
    path_root: Path,
    model: Path,
    data: Path,
    **options: Any,
) -> None:
    """List a labelled corpus's likely wrong labels, voices under two names, and copies. Nothing is changed."""
    from pyspk.data.opening import open_data
    from pyspk.steps import collection
    from pyspk.steps.extract import ExtractOptions

    if train_embeddings and not train_data:
        raise click.UsageError("--train-embeddings needs --train-data.")
    settings, own = ExtractOptions(**options), open_data(data, path_root, name_pattern)
    train = open_data(train_data, path_root, name_pattern) if train_data else None
    audited = collection.Collection.of(model, own, embeddings, settings)
    training = collection.Collection.of(model, train, train_embeddings, settings) if train else None
    findings = collection.audit(model, audited, training)
    summary = f"{sum(map(len, findings.values()))} findings in {len(audited.utterances)} utterances"
    for line in [json.dumps(findings)] if as_json else [*_lines(findings), summary]:
        click.echo(line)
