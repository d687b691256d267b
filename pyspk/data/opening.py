"""Opening what users pass as data: a Kaldi data directory or a folder of audio."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pyspk.data.datadir import AUDIO_TABLES, FEATURE_TABLES, DataDir
from pyspk.data.entries import with_absolute_paths
from pyspk.data.folder import scan_folder
from pyspk.data.validation import check_agreement
from pyspk.util.errors import UserError

# Transcripts and the like play no part in speaker recognition, so their faults must not stop it.
SPEAKER_TASK_TABLES = (*AUDIO_TABLES, *FEATURE_TABLES, "utt2spk", "utt2uniq", "utt2session")


def open_tables(path: Path, names: Collection[str], path_root: Path = Path()) -> DataDir:
    """Read and check some tables of a Kaldi data directory, and make the paths in them absolute."""
    data = DataDir.read(path, names)
    check_agreement(data)
    if "feats.scp" not in data or "wav.scp" not in data:
        return with_absolute_paths(data, path_root)
    tables = data.tables | with_absolute_paths(data.without("wav.scp"), path_root).tables
    with suppress(UserError):  # Features often arrive without their audio, which matters only if it is read.
        tables["wav.scp"] = with_absolute_paths(data.without(*FEATURE_TABLES), path_root)["wav.scp"]
    return DataDir(tables, path)


def open_data(
    path: Path, path_root: Path = Path(), name_pattern: str | None = None, need_speakers: bool = True
) -> DataDir:
    """Nothing is written."""
    if not path.is_dir():
        raise UserError(f"{path} is not a directory.")
    if not any((path / name).is_file() for name in ("wav.scp", "feats.scp")):
        return scan_folder(path, name_pattern, need_speakers)
    data = open_tables(path, SPEAKER_TASK_TABLES, path_root)
    if need_speakers and "utt2spk" not in data:
        raise UserError(f"{path} has no utt2spk. Write one, with a line 'utterance speaker' for each utterance.")
    return data
