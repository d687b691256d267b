"""Preparing the rows of egs, in this process or as parallel jobs. The result is the same either way."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pyspk.data.datadir import AUDIO_TABLES, DataDir
from pyspk.data.parallel import Job, Jobs
from pyspk.data.skipped import Skipped
from pyspk.egs.config import EgsConfig
from pyspk.egs.packing import Row, row_layout, training_rows
from pyspk.features.frontend import Frontend
from pyspk.jobs.keeping import record_folder
from pyspk.jobs.launchers import JobOptions
from pyspk.util.files import read_json, remove, write_json


def rows_task(job: Job) -> None:
    frontend, config = Frontend.from_json(job.parameters["frontend"]), EgsConfig.parse(job.parameters["egs"], "egs")
    dtype, lengths = row_layout(job.data, frontend, config)[1], {}
    with job.file(".rows").open("wb") as file, np.errstate(over="ignore"):  # Packing refuses what overflowed.
        for utterance, row in training_rows(job.data, frontend, config, job.skipped):
            file.write(row.astype(dtype).tobytes())
            lengths[utterance] = len(row)
    write_json(job.file(".json"), lengths)


def _collected(jobs: Jobs, dim: int, dtype: str) -> Iterator[Row]:
    """Each job's rows go once they are read, so that the disk need not hold the egs twice."""
    for rows, lengths in zip(jobs.files(".rows"), jobs.files(".json"), strict=True):
        with rows.open("rb") as file:
            for utterance, frames in read_json(lengths).items():
                content = file.read(frames * dim * np.dtype(dtype).itemsize)
                yield utterance, np.frombuffer(content, dtype).reshape(frames, dim)
        rows.unlink()


def prepared_rows(
    data: DataDir, frontend: Frontend, config: EgsConfig, target: Path, options: JobOptions
) -> Iterator[Row]:
    """For the egs directory `target`. What is left out is listed beside it."""
    list_of_skipped = Path(f"{target.resolve()}.skipped")
    if options.count == 1 and not options.launcher_words():
        skipped = Skipped()
        yield from training_rows(data, frontend, config, skipped)
        skipped.report(list_of_skipped, len(data["utt2spk"]))
        return
    if "feats.scp" in data:  # Shares then follow the order of the utterances, and not that of their recordings.
        data = data.without(*AUDIO_TABLES)
    folder, parameters = record_folder(target) / "egs.jobs", {"frontend": frontend.as_json(), "egs": config.as_json()}
    options = dataclasses.replace(options, log_dir=target / "log")
    jobs = Jobs(rows_task, parameters, data, folder / "get_egs", target, options)
    jobs.run()
    jobs.report_skipped(list_of_skipped)
    yield from _collected(jobs, *row_layout(data, frontend, config))
    remove(folder)
