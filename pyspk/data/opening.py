"""Opening what users pass as data: a Kaldi data directory or a folder of audio."""

from collections.abc import Collection
from pathlib import Path

from pyspk.data.datadir import AUDIO_TABLES, FEATURE_TABLES, DataDir
from pyspk.data.entries import with_absolute_paths
from pyspk.data.folder import scan_folder
from pyspk.data.validation import check_agreement
from pyspk.util.errors import UserError

# Transcripts and the like play no part in speaker recognition, so their faults must not stop it.
SPEAKER_TASK_TABLES = (*AUDIO_TABLES, *FEATURE_TABLES, "utt2spk", "utt2uniq", "utt2session")


def open_data(
    path: Path,
    path_root: Path = Path(),
    name_pattern: str | None = None,
    need_speakers: bool = True,
    tables: Collection[str] = SPEAKER_TASK_TABLES,
) -> DataDir:
    """Read and check the tables, with absolute paths in them. Nothing is written."""
    if not path.is_dir():
        raise UserError(f"{path} is not a directory.")
    if not any((path / name).is_file() for name in ("wav.scp", "feats.scp")):
        return scan_folder(path, name_pattern, need_speakers)
    data = DataDir.read(path, tables)
    if need_speakers and "utt2spk" not in data:
        raise UserError(f"{path} has no utt2spk. Write one, with a line 'utterance speaker' for each utterance.")
    check_agreement(data)
    if "feats.scp" in data and "wav.scp" in data:
        # Directories with features often arrive without their audio; that matters only once audio is read.
        try:
            audio = with_absolute_paths(data.without(*FEATURE_TABLES), path_root).tables
        except UserError:
            audio = {}
        return DataDir(data.tables | audio | with_absolute_paths(data.without("wav.scp"), path_root).tables, path)
    return with_absolute_paths(data, path_root)
