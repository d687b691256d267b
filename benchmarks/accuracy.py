"""The table of methods in docs/results.md, and the time of test-model."""

import json
import shlex
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import click
import yaml

from benchmarks.measure import PYSPK, measure, print_row
from pyspk.config.files import shipped_root
from pyspk.report.table import interval_text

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
def methods(corpus: Path, work: Path) -> None:
    """Run the recipe once for each row of accuracy.yaml."""
    plan = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
    data = ["--train-data", corpus / "train", "--test-data", corpus / "dev", "--trials", corpus / "dev.trials"]
    for label, changes in plan["rows"].items():
        (work / "exp" / "experiment.json").unlink(missing_ok=True)  # Forgets the last row's settings.
        settings = [*plan["common"].items(), *changes.items()]
        sets = [word for key, value in settings for word in ("--set", f"{key}={json.dumps(value)}")]
        command = [shipped_root() / "run.sh", "--work-dir", work, "--config", plan["config"], *data, *sets]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rows = json.loads((work / "exp" / "results.json").read_text())["systems"]
        print_row(label, *(_figure(row["eer"], row["eer_interval"]) for row in rows))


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
    print_row(
        "test-model",
        f"extraction {min(extractions):.1f} s",
        f"{min(tests):.1f} s",
        f"{min(tests) / min(extractions):.2f}x",
    )


if __name__ == "__main__":
    main()
