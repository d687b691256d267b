"""Running a step as parallel jobs: here, through a Kaldi launcher, or one share a rank under torchrun or srun."""

import logging
import os
import pkgutil
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspk.data.datadir import DataDir
from pyspk.data.entries import data_digest
from pyspk.data.skipped import Skipped
from pyspk.data.tools import balanced_parts
from pyspk.data.utterances import by_recording
from pyspk.util.errors import UserError
from pyspk.util.files import digest, read_json, stat_digest, write_json, write_lines

log = logging.getLogger(__name__)
# A task gets its parameters, its share of the data and the stem of its output files, and returns those files.
Task = Callable[[dict[str, Any], DataDir, Path, Skipped], list[Path]]
_TASKS = {
    "features": "pyspk.recipe.feature_steps:features_task",
    "vad": "pyspk.recipe.feature_steps:vad_task",
    "augment": "pyspk.recipe.feature_steps:augment_task",
    "extract": "pyspk.recipe.extraction:extract_task",
}
_LOG_TAIL_LINES = 10


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def rank_and_size() -> tuple[int, int]:
    """SLURM_STEP_NUM_TASKS, unlike SLURM_NTASKS, is set only under srun."""
    for rank, size in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


@dataclass(frozen=True)
class JobOptions:
    count: int = 1
    launcher: str | None = None
    log_dir: Path | None = None


def _stem(batch: Path, number: int | str) -> Path:
    return batch.with_name(f"{batch.name}.{number}")


def _record_path(batch: Path, number: int, kind: str = "done") -> Path:
    return batch.with_name(f".{batch.name}") / f"{number}.{kind}"


def _run_task(batch: Path, number: int, task: str, parameters: dict[str, Any], share: DataDir) -> None:
    function: Task = pkgutil.resolve_name(_TASKS[task])
    skipped = Skipped()
    outputs = [str(path) for path in function(parameters, share, _stem(batch, number), skipped)]
    write_json(_record_path(batch, number), {"outputs": outputs, "state": stat_digest(outputs), **skipped.as_json()})


def run_stored_job(batch: Path, number: int) -> None:
    """The body of a job in a process of its own."""
    if is_done(batch, number):  # A launcher's range of jobs may span finished ones.
        return
    plan = read_json(_record_path(batch, 0, "plan"))
    share = DataDir.read(_record_path(batch, number, "data"))
    _run_task(batch, number, plan["task"], plan["parameters"], DataDir(share.tables, Path(plan["source"])))


def is_done(batch: Path, number: int) -> bool:
    path = _record_path(batch, number)
    return path.is_file() and (record := read_json(path))["state"] == stat_digest(record["outputs"])


class Jobs:
    """Output names carry a digest of the inputs, so finished jobs are kept and different runs never collide."""

    def __init__(self, task: str, parameters: dict[str, Any], data: DataDir, prefix: Path, options: JobOptions) -> None:
        self._task, self._parameters, self._data, self._options = task, parameters, data, options
        self._rank, self._size = rank_and_size()
        groups = list(by_recording(data).values())
        self._shares = balanced_parts(groups, min(max(options.count, self._size), len(groups)))
        self.identity = digest(task, parameters, data_digest(data))
        self.batch = prefix.resolve().with_name(f"{prefix.name}.{digest(self.identity, len(self._shares))[:8]}")
        self._log_stem = (options.log_dir or prefix.parent / "log").absolute() / prefix.name
        self._numbers = range(1, len(self._shares) + 1)
        self.stems = [_stem(self.batch, number) for number in self._numbers]

    def _run_here(self, number: int) -> None:
        share = self._data.subset(self._shares[number - 1]) if len(self._shares) > 1 else self._data
        try:
            _run_task(self.batch, number, self._task, self._parameters, share)
        except Exception as error:
            if self._size > 1:
                write_lines(_record_path(self.batch, number, "failed"), [str(error)])
            raise

    def _wait_for_other_ranks(self, since: float) -> None:
        while waiting := [number for number in self._numbers if not is_done(self.batch, number)]:
            for number in waiting:
                if (
                    failure := _record_path(self.batch, number, "failed")
                ).is_file() and failure.stat().st_mtime > since:
                    raise UserError(f"job {number} failed: {failure.read_text('utf-8').strip()}")
            time.sleep(0.2)

    def _run_elsewhere(self, numbers: list[int]) -> None:
        plan = {"task": self._task, "parameters": self._parameters, "source": str(self._data.path)}
        write_json(_record_path(self.batch, 0, "plan"), plan)
        for number in numbers:
            self._data.subset(self._shares[number - 1]).write(_record_path(self.batch, number, "data"))
        self._log_stem.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-P", "-m", "pyspk", "run-job", str(self.batch)]
        if self._options.launcher:
            launcher = [*shlex.split(self._options.launcher), f"JOB={numbers[0]}:{numbers[-1]}"]
            subprocess.run([*launcher, f"{self._log_stem}.JOB.log", *command, "JOB"], check=False)
        else:
            workers = min(len(numbers), usable_cores())
            environment = {"OMP_NUM_THREADS": str(usable_cores() // workers)} | dict(os.environ)

            def run(number: int) -> None:
                with Path(f"{self._log_stem}.{number}.log").open("wb") as file:
                    subprocess.run([*command, str(number)], stdout=file, stderr=file, env=environment, check=False)

            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(run, numbers))
        if failed := [number for number in numbers if not is_done(self.batch, number)]:
            path = Path(f"{self._log_stem}.{failed[0]}.log")
            lines = path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
            tail = "\n".join(lines[-_LOG_TAIL_LINES:]) or "(nothing)"
            raise UserError(f"{len(failed)} of {len(self._shares)} jobs failed. The log {path} ends:\n{tail}")

    def run(self) -> Skipped | None:
        """Do the unfinished jobs. Returns what they all skipped, or None on ranks that need not merge results."""
        started = time.time()
        mine = self._numbers[self._rank :: self._size]
        if numbers := [number for number in mine if not is_done(self.batch, number)]:
            if self._size == 1 and (self._options.launcher or len(self._shares) > 1):
                self._run_elsewhere(numbers)
            else:
                for number in numbers:
                    self._run_here(number)
        if self._rank:
            return None
        self._wait_for_other_ranks(started - 5)
        skipped = Skipped()
        for number in self._numbers:
            skipped.add_json(read_json(_record_path(self.batch, number)))
        return skipped

    def report(self, skipped: Skipped, path: Path) -> None:
        """If too much was lost, the jobs concerned run again next time: a failing command may have been mended."""
        try:
            skipped.report(path, len(self._data[self._data.utterance_table]))
        except UserError:
            for number in self._numbers:
                if read_json(record := _record_path(self.batch, number))["lost"]:
                    record.unlink()
            raise
