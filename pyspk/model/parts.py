"""A model is complete or refused: a missing or swapped part would change its scores without a sign."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspk.model.card import MODEL_FILES, NETWORK_FILES
from pyspk.scoring.backend import BACKEND_FILES, OWN_BACKENDS_FILE
from pyspk.scoring.choice import COHORT_FILE, SYSTEM_FILE, SystemChoice
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest, stat_digest

_PARTS = (*NETWORK_FILES, *BACKEND_FILES, OWN_BACKENDS_FILE, COHORT_FILE)
# A model with a cohort was fitted by the recipe, which always writes these too.
_COMPANIONS_OF_COHORT = ("mean.vec", "transform.mat", SYSTEM_FILE)


def part_digests(model: Path, new_scoring: Path | None = None) -> dict[str, str]:
    """What system.json records of the files that scores depend on. `new_scoring` holds the back end to come."""
    paths = [model / name if name in NETWORK_FILES else (new_scoring or model) / name for name in _PARTS]
    return {path.name: content_digest(path) for path in paths if path.is_file()}


def check_complete(model: Path, choice: SystemChoice) -> None:
    needed = list(choice.parts)
    if not needed and (model / COHORT_FILE).is_file():
        needed += _COMPANIONS_OF_COHORT
    if choice.norm:
        needed.append(COHORT_FILE)
    if missing := [name for name in needed if not (model / name).is_file()]:
        raise UserError(f"{model} is not whole: it lacks {missing[0]}. Copy the model again, with all its files.")


def changed_parts(model: Path, choice: SystemChoice) -> list[str]:
    """The files that are not those which the calibration was fitted with."""
    if not (choice.calibration and choice.parts):
        return []
    found = part_digests(model)
    return [name for name in _PARTS if found.get(name) != choice.parts.get(name)]


def read_complete(model: Path) -> SystemChoice:
    """How the model scores, once its files are known to be there and unchanged."""
    choice = SystemChoice.read(model)
    check_complete(model, choice)
    if changed := changed_parts(model, choice):
        raise UserError(
            f"{model / changed[0]} is not the file that the model was calibrated with. "
            "Copy the model again or, if you changed the file on purpose, run pyspk calibrate."
        )
    return choice


@contextmanager
def unchanging(model: Path) -> Iterator[None]:
    """For reading all of a model, so that the parts of two models never meet."""
    before = stat_digest(model / name for name in MODEL_FILES)
    yield
    if stat_digest(model / name for name in MODEL_FILES) != before:
        raise UserError(f"{model} was replaced while it was being loaded. Load it again.")
