"""Opening an egs directory of any kind."""

from pathlib import Path

from pyspk.egs import ark, audio, hdf5
from pyspk.egs.store import Egs
from pyspk.features.frontend import Frontend
from pyspk.util.errors import UserError


def open_egs(directory: Path) -> Egs:
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory.")
    if (directory / audio.NOTE_NAME).is_file():
        return audio.AudioEgs(directory)
    if paths := ark.archives(directory):
        return ark.ArkEgs(paths)
    if not (paths := sorted(path for path in directory.glob("*.hdf5") if not path.name.startswith("."))):
        raise UserError(f"{directory} holds no egs: no *.hdf5 and no egs.N.ark. Make some with steps/get_egs.sh.")
    return hdf5.Hdf5Egs(paths[0]) if len(paths) == 1 and hdf5.has_own_layout(paths[0]) else hdf5.ChunkFileEgs(paths)


def open_diagnostic_egs(directory: Path) -> Egs | None:
    """Kaldi's valid_egs.N.ark: unseen chunks of the training speakers."""
    paths = ark.archives(directory, "valid_egs")
    return ark.ArkEgs(paths) if paths else None


def egs_files(directory: Path) -> list[Path]:
    """The files that `open_egs` would read."""
    if not directory.is_dir():
        return []
    notes = [path for name in (audio.NOTE_NAME, ark.NOTE_NAME) if (path := directory / name).is_file()]
    archives = [*ark.archives(directory), *ark.archives(directory, "valid_egs")]
    return [*notes, *archives, *sorted(directory.glob("[!.]*.hdf5"))]


def egs_frontend(directory: Path) -> Frontend:
    """The front end of the egs, without the scan that opening ark egs takes."""
    return ark.noted_frontend(directory) if ark.archives(directory) else open_egs(directory).frontend
