"""The command that imports a published model."""

from pathlib import Path

import click

from pyspk.cli.common import PATH

group = click.Group()


@group.command("import-model")
@click.argument("source")
@click.argument("model", type=PATH)
def import_model(source: str, model: Path) -> None:
    """Make a model from a published one.

    SOURCE is a publisher's folder, one weights file, or hf://OWNER/NAME[@REVISION].
    """
    from pyspk.convert import sources

    sources.import_model(source, model)
