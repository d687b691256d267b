"""Managing a directory of enrolments, which needs no model."""

from pyspk.api.checks import PathLike
from pyspk.inference.enrolments import Enrolments


def open_enrolments(directory: PathLike) -> Enrolments:
    """List, rename, forget and export the speakers whom a model has enrolled.

    Args:
        directory: The one that was given to `enroll`.

    Returns:
        An object with `speakers()`, `recordings(name)`, `rename(name, to)`, `forget(name, recording=None)`,
        `export(directory)` and `name in`. Each call is one transaction, and sees what other processes have changed.
    """
    return Enrolments(directory)
