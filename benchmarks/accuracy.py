"""Training each encoder, pooling and loss on the same data."""

import json
import subprocess
from pathlib import Path

import click
import yaml

from benchmarks.measure import print_row
from pyspk.config.files import shipped_root
from pyspk.report.table import interval_text

_DIRECTORY = click.Path(resolve_path=True, path_type=Path)


@click.command()
@click.option("--corpus", type=_DIRECTORY, required=True, help="The libri7 folder.")
@click.argument("work", type=_DIRECTORY)
def main(corpus: Path, work: Path) -> None:
    """Run the recipe for each row of accuracy.yaml, and print its EERs in percent with 95% intervals over speakers."""
    plan = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
    data = ["--train-data", corpus / "train", "--test-data", corpus / "dev", "--trials", corpus / "dev.trials"]
    for label, changes in plan["rows"].items():
        (work / "exp" / "experiment.json").unlink(missing_ok=True)  # Forgets the last row's settings.
        settings = [*plan["common"].items(), *changes.items()]
        sets = [word for key, value in settings for word in ("--set", f"{key}={json.dumps(value)}")]
        command = [shipped_root() / "run.sh", "--work-dir", work, "--config", plan["config"], *data, *sets]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rows = json.loads((work / "exp" / "results.json").read_text())["systems"]
        print_row(label, *(f"{row['eer']:.2f} ({interval_text(row['eer_interval'])})" for row in rows))


if __name__ == "__main__":
    main()
