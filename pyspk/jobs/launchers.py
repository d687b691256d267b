"""Running numbered jobs as processes: on this machine, or through a Kaldi launcher such as queue.pl."""

import os
import re
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pyspk.jobs.ranks import usable_cores
from pyspk.util.errors import UserError
from pyspk.util.files import write_lines

_LOG_TAIL_LINES = 10
# Kaldi's launchers hand their arguments to a shell, after replacing every JOB in them.
_UNSAFE = re.compile(r"[^A-Za-z0-9_./+-]|JOB")


@dataclass(frozen=True)
class JobOptions:
    """`--nj`, `--cmd`, and where the jobs' logs go."""

    count: int = 1
    launcher: str | None = None
    log_dir: Path | None = None

    def launcher_words(self) -> list[str]:
        """Empty for jobs on this machine. That is what run.pl stands for, so it need not be installed."""
        try:
            words = shlex.split(self.launcher or "")
        except ValueError as error:
            raise UserError(f"--cmd {self.launcher}: {error}.") from None
        if not words or words[0].startswith("-"):  # "$train_cmd --mem 4G", with an empty train_cmd.
            return []
        if shutil.which(words[0]):
            return words
        if Path(words[0]).name == "run.pl":
            return []
        raise UserError(f"--cmd names '{words[0]}', which is not on PATH. Add Kaldi's utils/ to PATH, or drop --cmd.")


@dataclass(frozen=True)
class JobLogs:
    folder: Path
    name: str

    @property
    def stem(self) -> str:
        return _UNSAFE.sub("_", self.name)

    def path(self, number: int) -> Path:
        return self.folder / f"{self.stem}.{number}.log"

    def tail(self, number: int) -> str:
        path = self.path(number)
        lines = path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
        return "\n".join(lines[-_LOG_TAIL_LINES:]) or "(nothing)"


def run_locally(command: Sequence[str], numbers: Sequence[int], logs: JobLogs) -> None:
    """Run `command NUMBER` for each number, sharing the cores between them."""
    workers = min(len(numbers), usable_cores())
    environment = {"OMP_NUM_THREADS": str(usable_cores() // workers), **os.environ}
    logs.folder.mkdir(parents=True, exist_ok=True)

    def run(number: int) -> None:
        with logs.path(number).open("ab") as log:
            subprocess.run([*command, str(number)], stdout=log, stderr=log, env=environment, check=False)

    pool = ThreadPoolExecutor(workers)
    try:
        list(pool.map(run, numbers))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _safe_name(folder: Path) -> Iterator[Path]:
    """A name for `folder` that a shell takes as it is. The current directory is one that a cluster's nodes see."""
    folder = folder.absolute()
    if not _UNSAFE.search(str(folder)):
        yield folder
        return
    link = Path(f".pyspk-jobs-{secrets.token_hex(4)}")
    link.symlink_to(folder)
    try:
        yield link
    finally:
        link.unlink()


def run_with_launcher(launcher: Sequence[str], command: Sequence[str], numbers: Sequence[int], logs: JobLogs) -> None:
    """The command goes into a script, so that the launcher sees no path of the user's."""
    script = f".{logs.stem}.{os.getpid()}.sh"
    write_lines(logs.folder / script, [f'exec {shlex.join(command)} "$1"'])
    try:
        with _safe_name(logs.folder) as folder:
            jobs, log = f"JOB={numbers[0]}:{numbers[-1]}", f"{folder}/{logs.stem}.JOB.log"
            subprocess.run([*launcher, jobs, log, "bash", f"{folder}/{script}", "JOB"], check=False)
    finally:
        (logs.folder / script).unlink()
