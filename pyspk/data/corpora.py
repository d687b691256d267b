"""Public corpora, in the layouts in which they are distributed."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pyspk.data.audio_files import audio_files
from pyspk.data.datadir import DataDir
from pyspk.data.folder import data_of_files, scan_folder
from pyspk.data.tools import combine
from pyspk.kaldi.text_tables import read_table
from pyspk.util.errors import UserError, nearest
from pyspk.util.text import read_text

# By part: the OpenSLR resource number, and the archive's MD5 sum.
LIBRISPEECH_PARTS = {
    "train-clean-5": (31, "5df7d4e78065366204ca6845bb08f490"),
    "dev-clean-2": (31, "6d7ab67ac6a1d2c993d050e16d61080d"),
    "train-clean-100": (12, "2a93770f6d5c6c964bc36631d331a522"),
    "train-clean-360": (12, "c0e676e450a7ff2f54aeade5171606fa"),
    "train-other-500": (12, "d1a0fd59409feb2c614ce4d30c387708"),
    "dev-clean": (12, "42e2234ba48799c1f50f24a7926300a1"),
    "dev-other": (12, "c8d0bcc9cca99d4f8b62fcc847357931"),
    "test-clean": (12, "32fa31d27d2e1cad72775fee3f4849a9"),
    "test-other": (12, "fb5a50374b501bb3bac4815ee91d3135"),
}
_VOXCELEB2_DEV_SPEAKERS = 5994
_VOXCELEB2_TEST_ROW = re.compile(r"^\W*(id\d{5})\W.*\btest\W*?$", re.MULTILINE)


def _librispeech_folder(corpus: Path, part: str, mirror: str, sums: dict[str, str]) -> Path:
    from pyspk.data.download import download, unpack

    if part not in LIBRISPEECH_PARTS:
        raise UserError(f"LibriSpeech has no part '{part}'. {nearest(part, LIBRISPEECH_PARTS)}")
    if (corpus / part).is_dir():
        return corpus / part
    if not (folder := corpus / "LibriSpeech" / part).is_dir():
        (resource, md5), name = LIBRISPEECH_PARTS[part], f"{part}.tar.gz"
        download(f"{mirror.rstrip('/')}/{resource}/{name}", corpus / name, sums.get(name, md5))
        unpack(corpus / name, f"LibriSpeech/{part}", folder)
    return folder


def librispeech(corpus: Path, parts: Sequence[str], mirror: str, checksums: Path | None = None) -> DataDir:
    """Parts that `corpus` lacks are downloaded into it. `checksums` is a file of md5sum's, for other archives."""
    sums = {name.lstrip("*"): md5 for md5, name in read_table(checksums).items()} if checksums else {}
    return combine([scan_folder(_librispeech_folder(corpus, part, mirror, sums)) for part in parts])


def _voxceleb_folders(root: Path) -> list[Path]:
    """The folders at or below `root` that hold speakers' folders: wav, dev/aac, vox1_dev_wav/wav and so on."""
    level = [root]
    found = []
    for _ in range(4):
        found += [folder for folder in level if any(path.is_dir() for path in folder.glob("id[0-9]*"))]
        level = [p for folder in level if folder not in found for p in sorted(folder.iterdir()) if p.is_dir()]
    # The videos and their face tracks are laid out in the same way.
    if not (found := [folder for folder in found if folder.name not in ("txt", "mp4")]):
        raise UserError(f"{root} does not hold VoxCeleb: it has no folders such as wav/id10001 or dev/aac/id00012.")
    return found


def voxceleb(root: Path) -> DataDir:
    """Archives and other files beside the speakers' folders are not looked at."""
    return data_of_files((path for folder in _voxceleb_folders(root.absolute()) for path in audio_files(folder)), root)


def voxceleb2_test_speakers(root: Path) -> set[str]:
    """From vox2_meta.csv, or else from the folders: the dev archive unpacks to dev/aac, and the test archive to aac."""
    if (metadata := root / "vox2_meta.csv").is_file():
        return set(_VOXCELEB2_TEST_ROW.findall(read_text(metadata)))

    def speakers(folders: Iterable[Path]) -> set[str]:
        return {path.name for folder in folders for path in folder.glob("id[0-9]*")}

    def named(part: str) -> list[Path]:
        return [folder for folder in folders if part in re.split("[^a-z]", str(folder.relative_to(root)).lower())]

    folders = _voxceleb_folders(root)
    test = speakers(named("test")) or (speakers(folders) - speakers(named("dev")) if named("dev") else set())
    if len(speakers(folders) - test) > _VOXCELEB2_DEV_SPEAKERS:
        raise UserError(
            f"{root} has more speakers than VoxCeleb2's dev part, and nothing tells its test part from that. "
            "Put vox2_meta.csv there, or pass --train-parts 'vox2-dev vox2-test' to train on both."
        )
    return test
