"""Doing a task on a data directory as parallel jobs, each of which is a step of its own."""

import glob
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyspk.data.datadir import DataDir
from pyspk.data.entries import data_digest
from pyspk.data.skipped import Skipped
from pyspk.data.tools import balanced_parts
from pyspk.data.utterances import by_recording
from pyspk.jobs.keeping import record_folder
from pyspk.jobs.launchers import JobLogs, JobOptions, run_locally, run_with_launcher
from pyspk.jobs.outputs import Outputs
from pyspk.jobs.ranks import JOB_VARIABLE, rank_and_size
from pyspk.jobs.records import Step
from pyspk.kaldi.specifiers import WriteSpecifier
from pyspk.kaldi.tables import ark_and_scp
from pyspk.kaldi.text_tables import Table, read_table
from pyspk.util.errors import UserError
from pyspk.util.files import digest, read_json, write_json
from pyspk.util.own_code import with_own_classes


@dataclass
class Job:
    """One share of the data. Its files are written in `folder`, and then move to `final_folder`."""

    number: int
    parameters: dict[str, Any]
    data: DataDir
    name: str
    folder: Path
    final_folder: Path
    skipped: Skipped = field(default_factory=Skipped)

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}{suffix}"

    def table(self, suffix: str = "") -> WriteSpecifier:
        return ark_and_scp(self.file(suffix), self.final_folder)


Task = Callable[[Job], None]


def _job_step(batch: Path, number: int) -> Step:
    """The name of the batch stands for the inputs."""
    return Step(batch.parent, f"{batch.name}.{number}")


def _run_job(batch: Path, number: int, task: Task, parameters: dict[str, Any], share: DataDir) -> None:
    step = _job_step(batch, number)

    def write(folder: Path) -> dict[str, Any]:
        job = Job(number, parameters, share, step.name, folder, step.directory)
        task(job)
        return job.skipped.as_json()

    step.run(write)


def run_planned_job(batch: Path, number: int) -> None:
    """The body of a job in a process of its own."""
    step = _job_step(batch, number)
    if not step.is_done():  # A launcher's range of jobs may span finished ones.
        os.environ[JOB_VARIABLE] = str(number)
        plan = read_json(step.private("plan"))
        share = DataDir(plan["tables"], Path(plan["source"]))
        _run_job(batch, number, pkgutil.resolve_name(plan["task"]), plan["parameters"], share)


class Jobs:
    """The jobs' files are named `PREFIX.DIGEST.NUMBER...`, so finished jobs are found again and runs never collide.

    `owner` is the output that the files are for. Other users of the same folder and prefix are told apart by it.
    """

    def __init__(
        self, task: Task, parameters: dict[str, Any], data: DataDir, prefix: Path, owner: Path, options: JobOptions
    ) -> None:
        self._task, self._parameters, self._data, self._options = task, parameters, data, options
        self._rank, self._ranks = rank_and_size()
        recordings = list(by_recording(data).values())
        count = min(max(options.count, self._ranks), len(recordings))
        self._shares = balanced_parts(recordings, count)
        self._numbers = list(range(1, count + 1))
        self._logs = JobLogs(options.log_dir or prefix.parent / "log", prefix.name)
        self._family = f"{prefix.name}.{digest(owner.resolve())[:6]}"
        self.inputs = with_own_classes({"settings": parameters, "data": data_digest(data)})
        self._batch = prefix.parent.resolve() / f"{self._family}{digest(self.inputs, count)[:8]}"

    def _step(self, number: int) -> Step:
        return _job_step(self._batch, number)

    def _share(self, number: int) -> DataDir:
        return self._data.subset(self._shares[number - 1]) if len(self._shares) > 1 else self._data

    def _run_here(self, is_finished: Callable[[], bool]) -> None:
        """A rank starts with its own share, and then takes any that is left. So no rank depends on another."""
        own = self._numbers[self._rank :: self._ranks]
        for number in [*own, *(number for number in self._numbers if number not in own)]:
            if not self._step(number).is_done() and not is_finished():
                _run_job(self._batch, number, self._task, self._parameters, self._share(number))

    def _run_elsewhere(self, numbers: list[int]) -> None:
        plan = {"task": f"{self._task.__module__}:{self._task.__name__}", "parameters": self._parameters}
        for number in numbers:
            share = self._share(number)
            write_json(self._step(number).private("plan"), plan | {"tables": share.tables, "source": str(share.path)})
        command = [sys.executable, "-P", "-m", "pyspk", "run-job", str(self._batch)]
        try:
            if launcher := self._options.launcher_words():
                run_with_launcher(launcher, command, numbers, self._logs)
            else:
                run_locally(command, numbers, self._logs)
        finally:
            for number in numbers:
                self._step(number).private("plan").unlink(missing_ok=True)
        if failed := [number for number in numbers if not self._step(number).is_done()]:
            raise UserError(
                f"{len(failed)} of {len(self._shares)} jobs failed. "
                f"The log {self._logs.path(failed[0])} ends:\n{self._logs.tail(failed[0])}"
            )

    def run(self, is_finished: Callable[[], bool] = bool) -> None:
        """Do the unfinished jobs. `is_finished` says that another rank has already merged their files."""
        needs_processes = len(self._shares) > 1 or self._options.launcher_words()
        if self._ranks > 1 or not needs_processes:
            self._run_here(is_finished)
        elif numbers := [number for number in self._numbers if not self._step(number).is_done()]:
            self._run_elsewhere(numbers)

    def run_and_merge(self, step: Step, merge: Callable[[Path], None]) -> None:
        """For jobs in `step.private("jobs")`, whose files go once `merge` has made the step's outputs from them."""
        with step.using_jobs_folder():
            self.run(is_finished=step.is_done)
            step.run(merge)

    def files(self, suffix: str) -> list[Path]:
        """One for each job, in the order of their shares."""
        return [Path(f"{self._batch}.{number}{suffix}") for number in self._numbers]

    def merged_table(self, suffix: str) -> Table:
        return {key: value for path in self.files(suffix) for key, value in read_table(path).items()}

    def report_skipped(self, path: Path) -> None:
        """If too much was lost, the jobs concerned run again next time: a failing command may have been mended."""
        skipped = Skipped()
        for number in self._numbers:
            skipped.add_json(self._step(number).result())
        try:
            skipped.report(path, len(self._data[self._data.utterance_table]))
        except UserError:
            for number in self._numbers:
                if self._step(number).result()["lost"]:
                    self._step(number).remove()
            raise

    def remove_earlier_batches(self) -> None:
        """Delete what other settings or data left for the same owner."""
        folder = self._batch.parent
        for lock in record_folder(folder).glob(f"{glob.escape(self._family)}*.lock"):
            if not lock.name.startswith(f"{self._batch.name}."):
                Outputs(folder, lock.stem).remove()
