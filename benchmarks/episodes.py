"""Episodes against classification, from one x-vector and for the same compute. docs/results.md has the tables."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from benchmarks.measure import print_row
from pyspk.config.loading import merged_values, parse_override, read_config_values
from pyspk.evaluation.bootstrap import bootstrap_eers, central_range, count_target_speakers
from pyspk.evaluation.metrics import eer
from pyspk.evaluation.selection import HeldOut, embeddings_file
from pyspk.scoring.backend import Backend
from pyspk.scoring.scorers import CosineScorer
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.steps.train import TrainingData, train_meta
from pyspk.training.progress import read_progress
from pyspk.training.recipe_config import Config, load_config
from pyspk.util.arrays import Array

_DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


def changed(config: Config, changes: Sequence[str]) -> Config:
    return Config.parse(
        merged_values(config.as_json(), read_config_values(None, [*map(parse_override, changes)])), "--set"
    )


def as_classification(config: Config) -> Config:
    """The same network, steps and chunks a step, with AAM-softmax for the loss."""
    batch = config.protonet.batch
    chunks = round(np.mean(batch.speakers) * batch.chunks)
    return changed(config, ["protonet.loss.name=aam-softmax", f"protonet.batch.size={chunks}"])


def _embed(model: Path, data: Path) -> None:
    command = [sys.executable, "-m", "pyspk", "extract", model, data, embeddings_file(model, data).parent]
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL)


@dataclass(frozen=True)
class Rates:
    """EERs in percent: of each model (models,), and their mean over each resampling of the speakers."""

    of_models: Array
    resampled: Array
    speakers: int

    @classmethod
    def measure(cls, models: list[Path], test: Path, valid: Path) -> "Rates":
        """By cosine, after subtracting the mean of the validation speakers."""
        rates, resampled = [], []
        for model in models:
            _embed(model, test)
            held_out, mean = HeldOut.read(model, test), Vectors.read(embeddings_file(model, valid)).values.mean(axis=0)
            scores = held_out.scores(System(CosineScorer(Backend(mean))))
            rates.append(100 * eer(scores, held_out.is_target))
            resampled.append(100 * bootstrap_eers(scores, held_out.is_target, held_out.speakers))
        speakers = count_target_speakers(held_out.is_target, held_out.speakers)
        return cls(np.array(rates), np.mean(resampled, axis=0), speakers)

    def __str__(self) -> str:
        low, high = central_range(self.resampled, self.speakers)
        seeds = f"; seeds {', '.join(f'{rate:.2f}' for rate in self.of_models)}" if len(self.of_models) > 1 else ""
        return f"{self.of_models.mean():.2f} ({low:.2f} to {high:.2f}{seeds})"

    def saving_over(self, other: "Rates") -> str:
        """The share of errors saved. Both have the same resamplings, so the interval is a paired one."""
        low, high = central_range(100 * (1 - self.resampled / other.resampled), self.speakers)
        return f"{100 * (1 - self.of_models.mean() / other.of_models.mean()):.0f}% ({low:.0f} to {high:.0f})"


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=3)
@click.option("--set", "changes", multiple=True, help="A change to the config, for both methods.")
@click.option("--set-classification", "own_changes", multiple=True, help="A change for classification alone.")
@click.option("--test-data", "tests", type=_DIRECTORY, multiple=True, help="With trials. [default: EXP/data/test*]")
@click.argument("exp", type=_DIRECTORY)
def main(seeds: int, changes: list[str], own_changes: list[str], tests: list[Path], exp: Path) -> None:
    """Continue EXP/xvector by the config's protonet section, and by classification. The models stay in EXP/episodes."""
    valid, tests = exp / "data/valid", tests or sorted(exp.glob("data/test*"))
    episodes = changed(load_config(exp / "config.yaml"), changes)
    classification = changed(as_classification(episodes), own_changes)
    rows = {name: [exp / name] for name in ("parent", "xvector") if (exp / name).is_dir()}
    for method, config in (("classification", classification), ("episodes", episodes)):
        rows[method] = [exp / "episodes" / f"{method}-{seed}" for seed in range(seeds)]
        for seed, model in enumerate(rows[method]):
            seeded = changed(config, [f"protonet.seed={seed}"])
            train_meta(seeded, "protonet", TrainingData(exp / "egs", valid), exp / "xvector", model)

    print_row("model", "training, seconds", *(test.name for test in tests))
    rates = {}
    for name, models in rows.items():
        for model in models:
            _embed(model, valid)
        rates[name] = [Rates.measure(models, test, valid) for test in tests]
        seconds = [progress[-1].seconds for model in models if (progress := read_progress(model))]
        print_row(name, f"{np.mean(seconds):.0f}" if seconds else "", *map(str, rates[name]))
    print_row("errors that episodes save", "", *map(Rates.saving_over, rates["episodes"], rates["classification"]))


if __name__ == "__main__":
    main()
