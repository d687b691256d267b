"""Choosing the benchmarks, each of which prints rows of the table in docs/performance.md."""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import click

from benchmarks.diarization import diarization, long_diarization
from benchmarks.enrolments import collection, enrolments
from benchmarks.extraction import campplus, gpu_extraction, gpu_segmentation, xvector
from benchmarks.features import egs, features
from benchmarks.measure import print_header
from benchmarks.recipe import calibrate, recipe, sharing
from benchmarks.scoring import scoring, trials
from benchmarks.shared import Shared
from benchmarks.sizes import growth, size, start
from benchmarks.training import gpu, training
from benchmarks.verification import verify
from pyspk.cli.main import keep_freed_memory
from pyspk.config.files import shipped_root
from pyspk.util.errors import UserError

USUAL = [recipe, sharing, calibrate, xvector, scoring, features, campplus]
ON_REQUEST = [verify, trials, egs, training, start, size, growth, enrolments, collection, diarization, long_diarization]
ON_A_GPU = [gpu, gpu_extraction, gpu_segmentation]
BY_NAME = {benchmark.__name__: benchmark for benchmark in [*USUAL, *ON_REQUEST, *ON_A_GPU]}
_DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


def _restart_with_avx2_only() -> None:
    """Every process from here on inherits the limit, the peers too."""
    library = shipped_root() / ".peers/avx2_only.so"
    if os.environ.get("LD_PRELOAD") == str(library):
        return
    library.parent.mkdir(exist_ok=True)
    source = Path(__file__).with_name("avx2_only.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-Wl,-z,initfirst", "-o", library, source], check=True)
    os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_PRELOAD": str(library)})


@click.command()
@click.option("--avx2", is_flag=True, help="Hide AVX-512, VNNI, bf16 and AMX from all programs. It needs a C compiler.")
@click.option("--corpus", type=_DIRECTORY, help="Audio in train/ and dev/, and dev.trials.")
@click.option("--model", type=_DIRECTORY, help="A calibrated model that verify also times.")
@click.argument("names", type=click.Choice(list(BY_NAME)), nargs=-1)
def main(avx2: bool, corpus: Path | None, model: Path | None, names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or the usual ones. Kaldi is on PATH or in PYSPK_KALDI_BIN."""
    if avx2:
        _restart_with_avx2_only()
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
