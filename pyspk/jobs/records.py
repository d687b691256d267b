"""Step records: a step notes what it made its outputs from, and skips itself while that holds."""

import fcntl
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from pyspk.jobs.outputs import Outputs
from pyspk.util.errors import UserError
from pyspk.util.files import digest, locked, remove, write_json
from pyspk.util.own_code import with_own_classes

log = logging.getLogger(__name__)
FORCE_VARIABLE = "PYSPK_FORCE"


def forcing_run() -> str | None:
    """Names the run that wants its steps redone. A step is redone once for each name, so that run can resume too."""
    return os.environ.get(FORCE_VARIABLE) or None


def _is_only_holder(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@dataclass
class Step(Outputs):
    """Outputs that are made again only when that is needed.

    inputs: the settings and the digests of the data, each under a name that users know.
    editable: outputs that users may change without the step undoing it.
    """

    inputs: Mapping[str, Any] = field(default_factory=dict)
    editable: Collection[str] = ()

    def __post_init__(self) -> None:
        self.inputs = with_own_classes(self.inputs)  # Now, since the user may edit them while the step runs.

    def _digests(self) -> dict[str, str]:
        return {name: digest(value) for name, value in self.inputs.items()}

    def why_due(self) -> str | None:
        """Why the step has to run, or None if it is finished."""
        record = self.record()
        if "inputs" not in record or self.private("next").exists():
            return "it has not finished"
        if forcing_run() not in (None, record["forced"]):
            return "it is forced"
        digests, earlier = self._digests(), record["inputs"]
        if changed := sorted(
            name for name in digests.keys() | earlier.keys() if digests.get(name) != earlier.get(name)
        ):
            return f"its {' and '.join(changed)} changed"
        edited = {name for name in self.editable if (self.directory / name).is_file()}
        if lacking := record["files"].keys() - self.own_files() - edited:
            return f"{min(lacking)} is missing or was changed"
        return None

    def is_done(self) -> bool:
        return self.why_due() is None

    def skips(self, output: object = None) -> bool:
        """Whether the step is finished. The log says so, or says why an earlier result is not kept."""
        reason = self.why_due()
        if reason is None:
            log.info("%s is up to date", output or self.directory)
        elif "inputs" in self.record():
            log.info("Making %s again: %s", output or self.directory, reason)
        return reason is None

    def result(self) -> Any:
        """What `write` returned when the step last ran."""
        return self.record().get("result")

    def forget(self) -> None:
        """Make the step due. Its files stay its own."""
        write_json(self.private("json"), {key: value for key, value in self.record().items() if key != "inputs"})

    @contextmanager
    def using_jobs_folder(self) -> Iterator[None]:
        """Processes with the same inputs share `private("jobs")`, and the last removes it. Others are refused."""
        inputs = digest(self._digests())
        self.private("users").parent.mkdir(parents=True, exist_ok=True)
        with self.private("users").open("a+") as users:
            with locked(self.private("lock")):
                if _is_only_holder(users):
                    users.truncate(0)
                    print(inputs, file=users, flush=True)
                elif os.pread(users.fileno(), len(inputs), 0).decode() != inputs:
                    raise UserError(
                        f"another command, with other data or settings, is writing to {self.directory}. "
                        "Give each its own output directory."
                    )
                fcntl.flock(users, fcntl.LOCK_SH)
            yield
            with locked(self.private("lock")):
                if _is_only_holder(users):
                    remove(self.private("jobs"))
                fcntl.flock(users, fcntl.LOCK_UN)

    def run(self, write: Callable[[Path], Any]) -> bool:
        """Have `write` fill an empty folder with the outputs. False if another process has just done that."""
        with self._exclusive():
            if self.is_done():
                return False
            notes: dict[str, Any] = {"inputs": self._digests(), "forced": forcing_run()}
            with self._staging(notes) as folder:
                notes["result"] = write(folder)
            return True
