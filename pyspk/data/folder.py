"""A folder of audio, with one sub-folder a speaker, as a data directory."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from pyspk.data.audio import AUDIO_SUFFIXES
from pyspk.data.audio_files import audio_files
from pyspk.data.datadir import DataDir
from pyspk.data.name_pattern import NamePattern
from pyspk.data.spelling import with_one_spelling
from pyspk.kaldi.text_tables import Table
from pyspk.util.errors import UserError

_VOXCELEB_FILE = re.compile(r"/(id\d{5}/[^/]+/\d{5})\.\w+$")


def as_id(*parts: str) -> str:
    return re.sub(r"\s", "_", "-".join(parts))


def utterance_id(speaker: str, sessions: Sequence[str], stem: str) -> str:
    """A name that starts with its speaker is kept, as in LibriSpeech; others get their folders in front."""
    return as_id(stem) if stem.startswith(speaker + "-") else as_id(speaker, *sessions, stem)


def _labels(path: Path, folder: Path, pattern: NamePattern | None, need_speakers: bool) -> list[str]:
    """The speaker and session parts of one file."""
    parents = list(path.relative_to(folder).parts[:-1])
    if pattern is None:
        if _VOXCELEB_FILE.search(str(path)):
            return parents[-2:]  # Folders above the speaker's, such as dev/wav, name a part of the corpus.
        if not parents and need_speakers:
            raise UserError(
                f"{path} is in no speaker's folder. Give each speaker a sub-folder or, if file names hold the "
                "speaker, set a name pattern: --name-pattern '{speaker}-*', or for run.sh "
                "--set data.name_pattern='{speaker}-*'."
            )
        return parents
    labels = pattern.labels(path)
    return [labels["speaker"], *([labels["session"]] if "session" in labels else parents)]


def _without_voxceleb_copies(paths: Iterable[Path]) -> list[Path]:
    """VoxCeleb2 comes as M4A, and many keep WAV copies beside those or in a tree of their own. A WAV is preferred."""
    chosen: dict[object, Path] = {}
    for path in paths:
        utterance = match[1] if (match := _VOXCELEB_FILE.search(str(path))) else path
        if utterance not in chosen or path.suffix.lower() == ".wav":
            chosen[utterance] = path
    return list(chosen.values())


def scan_folder(folder: Path, name_pattern: str | None = None, need_speakers: bool = True) -> DataDir:
    """Folders between the speaker's and the file count as its session."""
    return data_of_files(
        audio_files(folder), folder, NamePattern(name_pattern) if name_pattern else None, need_speakers
    )


def data_of_files(
    paths: Iterable[Path], folder: Path, pattern: NamePattern | None = None, need_speakers: bool = True
) -> DataDir:
    """`paths` are absolute, and below `folder`."""
    files = {path: _labels(path, folder.absolute(), pattern, need_speakers) for path in _without_voxceleb_copies(paths)}
    if not files:
        raise UserError(f"{folder} has no wav.scp, no feats.scp and no audio ({' '.join(sorted(AUDIO_SUFFIXES))}).")
    ids = {p: utterance_id(parts[0], parts[1:], p.stem) if parts else as_id(p.stem) for p, parts in files.items()}
    uses = Counter(ids.values())
    wav: Table = {}
    utt2spk: Table = {}
    sessions: Table = {}
    folders: dict[str, str] = {}
    for path, parts in files.items():
        if not str(path).isprintable() and re.search("[\n\r\udc80-\udcff]", str(path)):
            raise UserError(f"{path!r}: Kaldi tables cannot hold line breaks or names that are not UTF-8. Rename it.")
        key = ids[path] if uses[ids[path]] == 1 else as_id(*parts, path.name)
        if key in wav:
            raise UserError(f"{path} and {wav[key]} would both get the id '{key}'. Rename one.")
        wav[key], utt2spk[key] = str(path), as_id(parts[0]) if parts else key
        if parts and folders.setdefault(utt2spk[key], parts[0]) != parts[0]:
            raise UserError(f"the speakers '{parts[0]}' and '{folders[utt2spk[key]]}' would share an id. Rename one.")
        sessions[key] = as_id(*parts) or key
    return DataDir(with_one_spelling({"wav.scp": wav, "utt2spk": utt2spk, "utt2session": sessions}, folder), folder)
