"""Writing a data directory over an earlier one."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from pyspk.data.datadir import FEATURE_TABLES, DataDir
from pyspk.jobs.outputs import check_outputs
from pyspk.jobs.records import Step
from pyspk.kaldi.text_tables import read_table
from pyspk.util.errors import UserError
from pyspk.util.files import write_bytes

log = logging.getLogger(__name__)
_DEFINING_TABLES = ("wav.scp", "segments", "utt2spk", "feats.scp")
_DERIVED_TABLES = (*FEATURE_TABLES, "cmvn.scp", "utt2dur", "reco2dur")


def _holds_same_utterances(target: Path, data: DataDir) -> bool:
    try:
        return all(read_table(target / name) == data[name] for name in _DEFINING_TABLES if name in data)
    except (OSError, UserError):
        return False


def write_data_dir(
    data: DataDir, target: Path, sources: Collection[Path] = (), other_files: Mapping[str, bytes] | None = None
) -> None:
    """Tables that someone added to `target` stay. Only features and durations of other utterances go to .backup."""
    check_outputs([target], sources)
    if not data.utterances():
        raise UserError(f"no utterance is left for {target}.")
    inputs = {"tables": data.tables, "other files": other_files}
    step = Step(target, "data", reads=sources, aside="backup", inputs=inputs)
    if step.skips():
        return
    if not _holds_same_utterances(target, data):
        step.outdates = _DERIVED_TABLES

    def write(folder: Path) -> None:
        data.write(folder)
        for name, content in (other_files or {}).items():
            write_bytes(folder / name, content)

    step.run(write)
    log.info("Wrote %d utterances to %s", len(data.utterances()), target)
