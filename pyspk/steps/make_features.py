"""The steps that add features or VAD decisions to a data directory."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspk.data.datadir import AUDIO_TABLES, DataDir
from pyspk.data.entries import archive_of, check_programs
from pyspk.data.parallel import Jobs
from pyspk.features import stored
from pyspk.features.frontend import Frontend
from pyspk.features.options import SpeechDetector, vad_to_json
from pyspk.features.tasks import features_task, vad_task
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.records import Step
from pyspk.kaldi.text_tables import Table, read_table, write_table
from pyspk.util.errors import UserError
from pyspk.util.files import stat_digest

log = logging.getLogger(__name__)
Tables = dict[str, Table]


def _archives_digest(tables: Tables) -> str:
    scripts = [table for name, table in tables.items() if name.endswith(".scp")]
    return stat_digest(sorted({archive_of(entry) for table in scripts for entry in table.values()}))


def add_tables(step: Step, jobs: Jobs | None, merge: Callable[[], Tables]) -> None:
    """Run `jobs`, then write the tables that `merge` gives. The step is done while they and their archives stand."""
    if step.is_done():
        tables = {name: read_table(step.directory / name) for name in step.own_files()}
        if step.result() != _archives_digest(tables):
            step.forget()
    if step.skips(f"The {step.name} step of {step.directory}"):
        return

    def write(folder: Path) -> str:
        tables = merge()
        for name, table in tables.items():
            write_table(folder / name, table)
        return _archives_digest(tables)

    if jobs:
        jobs.run()
    step.run(write)


class FeatureJobs(Jobs):
    """Features, and VAD decisions if the front end has them, from the audio of `data`."""

    def __init__(
        self, data: DataDir, frontend: Frontend, prefix: Path, owner: Path, options: JobOptions, **parameters: Any
    ) -> None:
        audio = DataDir({"wav.scp": data["wav.scp"]} | data.only(*AUDIO_TABLES).tables, data.path)
        check_programs(audio, Path())
        parameters["frontend"] = frontend.as_json() | {"cmn_window": 0}
        super().__init__(features_task, parameters, audio, prefix, owner, options)
        self._prefix, self._has_vad = prefix, frontend.vad is not None

    def tables(self) -> Tables:
        self.report_skipped(Path(f"{self._prefix}.skipped"))
        tables = {"feats.scp": self.merged_table(".scp"), "utt2num_frames": self.merged_table(".len")}
        if not tables["feats.scp"]:
            raise UserError(f"{self._data.path}: every utterance is shorter than one frame.")
        if self._has_vad:
            tables["vad.scp"] = self.merged_table(".vad.scp")
        log.info("Features of %d utterances are in %s", len(tables["feats.scp"]), self._prefix.parent)
        return tables


def archive_prefix(archive_dir: Path, kind: str, data_dir: Path) -> Path:
    return archive_dir / f"{kind}_{data_dir.resolve().name}"


def vad_jobs(data: DataDir, vad: SpeechDetector, archive_dir: Path, options: JobOptions) -> Jobs:
    features = data.only("feats.scp")
    stored.check_has_raw_energy(features, "--prepared-feats true to run.sh")
    prefix = archive_prefix(archive_dir, "vad", data.path)
    return Jobs(vad_task, {"vad": vad_to_json(vad)}, features, prefix, data.path, options)


def _kaldi_step(data_dir: Path, name: str, inputs: dict[str, Any]) -> Step:
    """As in Kaldi, a table that is replaced goes to .backup. Its archives stay, for that and for any copy of it."""
    return Step(data_dir, name, keep_earlier=True, aside="backup", inputs=inputs)


def make_raw_features(
    data: DataDir, frontend: Frontend, archive_dir: Path, options: JobOptions, compress: bool, unwanted: list[str]
) -> None:
    """make_mfcc.sh and make_fbank.sh. `unwanted` names the tables not to write."""
    prefix = archive_prefix(archive_dir, f"raw_{frontend.audio_options().kind}", data.path)
    jobs = FeatureJobs(data, frontend, prefix, data.path, options, compress=compress, durations=True)

    def merge() -> Tables:
        tables = jobs.tables() | {"utt2dur": jobs.merged_table(".dur")}
        return {name: table for name, table in tables.items() if name not in unwanted}

    inputs = jobs.inputs | {"archive folder": archive_dir.resolve(), "tables": unwanted}
    add_tables(_kaldi_step(data.path, "raw-features", inputs), jobs, merge)


def compute_vad(data: DataDir, vad: SpeechDetector, archive_dir: Path, options: JobOptions) -> None:
    jobs = vad_jobs(data, vad, archive_dir, options)
    inputs = jobs.inputs | {"archive folder": archive_dir.resolve()}
    add_tables(_kaldi_step(data.path, "vad", inputs), jobs, lambda: {"vad.scp": jobs.merged_table(".scp")})
