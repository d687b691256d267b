"""Whole jobs, as users run them: the recipe, training on a shared machine, calibrating and testing a model."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import ON_ALL_CORES, PYSPK, measure, report
from benchmarks.shared import Shared, quoted
from pyspk.config.files import shipped_root
from pyspk.inference.extractor import Extractor
from pyspk.jobs.ranks import usable_cores
from pyspk.training.frontends import configured_frontend
from pyspk.training.recipe_config import load_config

_SPEAKERS = 1430  # As many as libri7 has at five speeds.


def recipe(shared: Shared) -> None:
    train, test, trials = (quoted(shared.corpus / name) for name in ("train", "dev", "dev.trials"))
    script = quoted(shipped_root() / "run.sh")
    usage = measure(f"{ON_ALL_CORES} {script} --train-data {train} --test-data {test} --trials {trials}")
    final = json.loads(Path("exp/results.json").read_text())["final"]
    work = f"the recipe on {shared.corpus.name}, wall-clock (cores: {usable_cores()})"
    report(work, "", f"{usage.wall / 60:.1f} min, {usage.megabytes:,.0f} MB", f"EER {final['eer']:.2f}%")


@contextmanager
def _all_cores_busy() -> Iterator[None]:
    """As if by other users: Linux shares time among sessions first."""
    loop = ["sh", "-c", "while :; do :; done"]
    loops = [subprocess.Popen(loop, start_new_session=True) for _ in range(usable_cores())]
    try:
        yield
    finally:
        for process in loops:
            process.kill()
            process.wait()


def sharing(shared: Shared) -> None:
    config = shipped_root() / "conf/cpu.yaml"
    frontend = configured_frontend(load_config(config, []))
    inputs.noise_egs(Path("egs"), _SPEAKERS, 2 * _SPEAKERS, frontend, frontend.audio_options().dim, "float16")
    settings = "train={steps: 250, validations: 1, projection: {chunks: 3000}}"
    command = f"{PYSPK} train-xvector --config {quoted(config)} --set runtime.device=cpu --set '{settings}' egs model"

    def compare_threads(work: str) -> None:
        one, all_cores = (measure(f"{start} {command}", before="rm -rf model").wall for start in ("", ON_ALL_CORES))
        report(work, f"one thread {one:.1f} s", f"{all_cores:.1f} s", f"{all_cores / one:.2f} of it")

    measure(command)  # The first run also reads torch and the egs from the disk.
    compare_threads(f"250 steps of `conf/cpu.yaml`, wall-clock (cores: {usable_cores()})")
    with _all_cores_busy():
        compare_threads("the same beside a busy process for each core")


def calibrate(shared: Shared) -> None:
    """Each is set beside embedding `dev`, from its own files and with the graph already cached."""
    Extractor(shutil.copytree(shared.campplus, Path("model")), "cpu")
    train, dev, trials = (quoted(shared.corpus / name) for name in ("train", "dev", "dev.trials"))
    embedding = measure(f"{PYSPK} extract --device cpu model {dev} xvectors").cpu
    for work, command in (
        ("`calibrate` of CAM++ on `train`", f"calibrate --device cpu model {train}"),
        ("`test-model` on `dev`", f"test-model --device cpu --trials {trials} model {dev} results"),
        ("`calibrate --unlabelled` on `dev`", f"calibrate --device cpu --unlabelled model {dev}"),
    ):
        seconds = measure(f"{PYSPK} {command}").cpu
        report(work, f"embedding `dev` {embedding:.1f} s", f"{seconds:.1f} s", f"{seconds / embedding:.2f} of it")
