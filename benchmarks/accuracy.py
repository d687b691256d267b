"""The accuracy tables of docs/results.md."""

import json
import shlex
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import click
import numpy as np
import yaml

import pyspk
from benchmarks.measure import PYSPK, measure, report
from pyspk.config.files import shipped_root
from pyspk.data.audio import AudioLoader
from pyspk.data.opening import open_data
from pyspk.data.recording import INT16_SCALE
from pyspk.features.augment import Augmenter
from pyspk.features.augment_config import AugmentConfig
from pyspk.inference.systems import build_system
from pyspk.report.table import interval_text
from pyspk.scoring.bootstrap import eer_interval
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.metrics import eer
from pyspk.scoring.vectors import Vectors
from pyspk.steps.config import load_config
from pyspk.steps.held_out import HeldOut

RATE = 16_000
_DIRECTORY = click.Path(resolve_path=True, path_type=Path)
_corpus_option = click.option("--corpus", type=_DIRECTORY, required=True, help="The libri7 folder.")


@click.group()
def main() -> None:
    """Print table rows of EERs in percent, with 95% intervals over speakers."""


def _figure(rate: float, bounds: list[float] | None) -> str:
    return f"{rate:.2f} ({interval_text(bounds)})"


@main.command()
@_corpus_option
@click.argument("work", type=_DIRECTORY)
def conditions(corpus: Path, work: Path) -> None:
    """Each model of a finished run, with its own system: whole, 2-second, and noisy and reverberant test sides."""
    exp, loader, rng = work / "exp", AudioLoader(RATE), np.random.default_rng(0)
    whole = {key: loader.load(file) for key, file in open_data(exp / "data/test")["wav.scp"].items()}
    effects = AugmentConfig(
        reverb=1, rir_dir=corpus / "rirs", additive=1, noise_dir=corpus / "noise", noise_snr=(5, 15)
    )
    augmenter = Augmenter(effects, RATE)
    sides = [
        list(whole.values()),
        [wave[max(len(wave) // 2 - RATE, 0) :][: 2 * RATE] for wave in whole.values()],
        [augmenter.corrupt(wave, rng) for wave in whole.values()],
    ]
    for name in load_config(exp / "config.yaml").models:
        model, test = exp / name, HeldOut.read(exp / name, exp / "data/test")
        choice, figures = SystemChoice.read(model), []
        for waves in sides:
            embeddings = Vectors(list(whole), pyspk.load(model).embed([wave / INT16_SCALE for wave in waves]))
            scores = build_system(choice, model).score_trials(test.trials, test.vectors, embeddings)
            bounds = eer_interval(scores, test.is_target, test.speakers)
            figures.append(_figure(100 * eer(scores, test.is_target), bounds))
        report(name, choice.name, *figures)


@main.command()
@_corpus_option
@click.argument("table", type=click.Choice(["methods", "parts"]))
@click.argument("work", type=_DIRECTORY)
def variants(corpus: Path, table: str, work: Path) -> None:
    """Run the recipe once for each row of a table in accuracy.yaml."""
    plan = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())[table]
    data = ["--train-data", corpus / "train", "--test-data", corpus / "dev", "--trials", corpus / "dev.trials"]
    for label, changes in plan["rows"].items():
        (work / "exp" / "experiment.json").unlink(missing_ok=True)  # Forgets the last row's settings.
        settings = [*plan["common"].items(), *changes.items()]
        sets = [word for key, value in settings for word in ("--set", f"{key}={json.dumps(value)}")]
        command = [shipped_root() / "run.sh", "--work-dir", work, "--config", plan["config"], *data, *sets]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rows = json.loads((work / "exp" / "results.json").read_text())["systems"]
        report(label, *(_figure(row["eer"], row["eer_interval"]) for row in rows))


@main.command("test-time")
@_corpus_option
@click.argument("model", type=_DIRECTORY)
def test_time(corpus: Path, model: Path) -> None:
    """CPU seconds of extraction alone and of test-model, on dev. Runs alternate, so that both meet the same load."""
    inputs, trials = shlex.join(map(str, [model, corpus / "dev"])), shlex.quote(str(corpus / "dev.trials"))
    extractions, tests = [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            extractions.append(measure(f"{PYSPK} extract {inputs} xvectors").cpu)
            tests.append(measure(f"{PYSPK} test-model --trials {trials} {inputs} results").cpu)
    report(
        "test-model",
        f"extraction {min(extractions):.1f} s",
        f"{min(tests):.1f} s",
        f"{min(tests) / min(extractions):.2f}x",
    )


if __name__ == "__main__":
    main()
