"""Finding the audio files in a folder, and naming those that are left out."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pyspk.data.audio import AUDIO_SUFFIXES, starts_as_audio

log = logging.getLogger(__name__)
# What commonly lies beside audio. Files with any other suffix, or with none, are judged by their content.
_NOT_AUDIO_SUFFIXES = {
    *(".txt", ".csv", ".tsv", ".json", ".xml", ".textgrid", ".pdf", ".docx", ".xlsx", ".jpg", ".jpeg", ".png"),
    *(".ark", ".npy", ".npz", ".h5", ".hdf5", ".pt", ".safetensors", ".onnx", ".db", ".ini"),
}
_COPY_ENDINGS = (".bak", ".orig", ".old", ".tmp", ".part", ".crdownload", "~")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19]")


def _leave_out(path: Path | str, reason: str) -> None:
    log.warning("Left out %s: %s", path, reason)


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return not _CONTROL_BYTE.search(file.read(4096))


def _objection_to_content(path: Path) -> str | None:
    if not starts_as_audio(path):
        return "it cannot be decoded. If it is audio, convert it to WAV."
    if path.name.lower().endswith(_COPY_ENDINGS):
        return "it is named like a backup or an unfinished copy. Rename it to use it."
    if path.name.endswith("|") or path.name != path.name.rstrip():
        return "wav.scp cannot hold a name that ends in '|' or a space. Rename it to use it."
    return None


def _is_audio(path: Path) -> bool:
    """A file with an audio suffix counts even if it is damaged: the step that reads it then lists it."""
    suffix = path.suffix.lower()
    if path.name.startswith("."):
        if suffix in AUDIO_SUFFIXES and not path.name.startswith("._"):
            _leave_out(path, "it is hidden. Rename it to use it.")
        return False
    if suffix in AUDIO_SUFFIXES:
        return True
    try:
        if suffix in _NOT_AUDIO_SUFFIXES or not path.is_file() or _is_text(path):
            return False
        objection = _objection_to_content(path)
    except OSError as error:
        objection = str(error.strerror)
    if objection:
        _leave_out(path, objection)
    return not objection


def audio_files(folder: Path) -> Iterator[Path]:
    """Every audio file below `folder` that is not hidden, in a fixed order."""
    seen = set()
    walk = os.walk(folder.absolute(), onerror=lambda e: _leave_out(e.filename, str(e.strerror)), followlinks=True)
    for directory, subfolders, names in walk:
        real = os.path.realpath(directory)
        if real in seen:  # A link back up the tree.
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        yield from filter(_is_audio, (Path(directory, name) for name in sorted(names)))
