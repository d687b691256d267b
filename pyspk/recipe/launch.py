"""Handing over from the options of run.sh to its stages."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from pyspk.model.card import TRUST_VARIABLE
from pyspk.recipe.experiment import Experiment, Options
from pyspk.util.files import lock, remove

_LEFTOVER = re.compile(r"\..+\.\d+\.tmp")


def _remove_leftovers(*folders: Path) -> None:
    """Temporary files of a run that was killed."""
    for path in [path for folder in folders for path in folder.rglob(".*.tmp") if _LEFTOVER.fullmatch(path.name)]:
        remove(path)


def start_recipe(script: Path, work: Path, given: Options, settings: Mapping[str, object]) -> NoReturn:
    """Lock the work directory, set the experiment up, and become `script` with its variables in the environment."""
    work = work.absolute()
    held = lock(work / "exp" / ".lock", f"another run is using {work}. Wait for it, or choose another --work-dir.")
    os.set_inheritable(held, True)  # The lock lasts as long as any process of this run does.
    experiment = Experiment.begin(work, given)
    _remove_leftovers(experiment.exp, work / "mfcc")
    config = experiment.config
    variables = {"work": work, "egs": experiment.egs_dir, "own_egs": experiment.options.egs_dir or "", **settings}
    variables |= {"models": " ".join(config.models), "device": config.runtime.device}
    environment = {f"PYSPK_RUN_{name.upper()}": str(value) for name, value in variables.items()}
    trusted = ",".join(filter(None, [os.environ.get(TRUST_VARIABLE), config.train.network.encoder]))
    os.execvpe("bash", ["bash", str(script), "--run-stages"], {**os.environ, **environment, TRUST_VARIABLE: trusted})
