"""Commands that turn corpora into data directories."""

from pathlib import Path

import click

from pyspk.cli.common import COUNT, DIRECTORY, FILE, PATH

group = click.Group()


@group.command("make-demo")
@click.option("--train-speakers", type=COUNT, default=100, help="Voices in OUT/train.")
@click.option("--test-speakers", type=COUNT, default=20, help="Voices in OUT/test.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Another seed gives other voices.")
@click.argument("out", type=PATH)
def make_demo(train_speakers: int, test_speakers: int, seed: int, out: Path) -> None:
    """Generate synthetic voices in OUT/train and OUT/test."""
    from pyspk.data import demo

    demo.make_demo(out, train_speakers, test_speakers, seed)


@group.command("prepare-folder")
@click.option("--name-pattern", help="Take speakers from file names, as in '{speaker}-{utterance}'.")
@click.argument("folder", type=DIRECTORY)
@click.argument("data", type=PATH)
def prepare_folder(name_pattern: str | None, folder: Path, data: Path) -> None:
    """Make a data directory from a folder with a sub-folder a speaker."""
    from pyspk.data.folder import scan_folder
    from pyspk.data.writing import write_data_dir

    write_data_dir(scan_folder(folder, name_pattern), data, [folder])


@group.command("prepare-librispeech")
@click.option("--mirror", default="https://www.openslr.org/resources", help="Where to download from.")
@click.option("--checksums", type=FILE, help="md5sum's output, to use instead of the published sums.")
@click.argument("corpus", type=PATH)
@click.argument("data", type=PATH)
@click.argument("parts", nargs=-1, required=True)
def prepare_librispeech(mirror: str, checksums: Path | None, corpus: Path, data: Path, parts: tuple[str, ...]) -> None:
    """Make a data directory of LibriSpeech PARTS, downloading those that CORPUS lacks."""
    from pyspk.data.corpora import librispeech
    from pyspk.data.writing import write_data_dir

    write_data_dir(librispeech(corpus, parts, mirror, checksums), data, [corpus])


@group.command("prepare-voxceleb")
@click.option("--vox1", type=DIRECTORY, required=True, help="The folder of VoxCeleb1.")
@click.option("--vox2", type=DIRECTORY, help="That of VoxCeleb2.")
@click.option("--trials", type=FILE, multiple=True, required=True, help="The O, E or H list; may be repeated.")
@click.option(
    "--train-parts", default="", help="Of 'vox1 vox2-dev vox2-test'.  [default: vox2-dev, or without --vox2, vox1]"
)
@click.argument("out", type=PATH)
def prepare_voxceleb(vox1: Path, vox2: Path | None, trials: tuple[Path, ...], train_parts: str, out: Path) -> None:
    """Make OUT/train, OUT/valid and OUT/test; no speaker of the lists is trained on."""
    from pyspk.steps.prepare_voxceleb import prepare_voxceleb

    prepare_voxceleb(vox1, vox2, trials, train_parts.replace(",", " ").split(), out)
