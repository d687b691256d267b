"""Choosing the benchmarks, each of which prints rows of the table in docs/performance.md."""

import tempfile
from contextlib import chdir
from pathlib import Path

import click

from benchmarks.diarization import diarization, long_diarization
from benchmarks.enrolments import collection, enrolments
from benchmarks.extraction import campplus, gpu_extraction, xvector
from benchmarks.features import egs, features
from benchmarks.measure import print_header
from benchmarks.scoring import scoring, trials
from benchmarks.shared import Shared
from benchmarks.sizes import growth, size, start
from benchmarks.training import gpu, training
from benchmarks.verification import verify
from pyspk.cli.main import keep_freed_memory
from pyspk.util.errors import UserError

USUAL = [verify, campplus, xvector, features, scoring, trials, egs, training, start]
BY_NAME = {
    benchmark.__name__: benchmark
    for benchmark in [*USUAL, size, growth, enrolments, collection, diarization, long_diarization, gpu, gpu_extraction]
}
_DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.option("--corpus", type=_DIRECTORY, help="Audio in train/ and dev/, and dev.trials.")
@click.option("--model", type=_DIRECTORY, help="A calibrated model that verify also times.")
@click.argument("names", type=click.Choice(list(BY_NAME)), nargs=-1)
def main(corpus: Path | None, model: Path | None, names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or the quick ones. Kaldi is on PATH or in PYSPK_KALDI_BIN."""
    keep_freed_memory()
    print_header()
    with tempfile.TemporaryDirectory() as folder:
        shared = Shared(Path(folder), corpus, model)
        for benchmark in [BY_NAME[name] for name in names] or USUAL:
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                try:
                    benchmark(shared)
                except UserError as error:
                    raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
