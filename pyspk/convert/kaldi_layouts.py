"""Where Kaldi's published x-vector models keep their networks and back ends."""

import logging
from pathlib import Path

from pyspk.scoring.backend import BACKEND_FILES
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)
NETWORK_FILE = "final.raw"
# From the network's folder: an export, VoxCeleb, SRE16, and the two halves of CALLHOME.
_BACKEND_FOLDERS = (".", "xvectors_train", "../xvectors_sre_combined", "xvectors_callhome1", "xvectors_callhome2")


def network_folder(source: Path) -> Path:
    """`source` is that folder, or the top of an unpacked archive."""
    folders = sorted(path.parent for path in source.glob(f"exp/*/{NETWORK_FILE}"))
    if (source / NETWORK_FILE).exists() or not folders:
        return source
    if len(folders) > 1:
        raise UserError(f"{source} holds several networks ({first_few(list(map(str, folders)))}). Give one of them.")
    return folders[0]


def _files_in(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in BACKEND_FILES if (folder / name).is_file()}


def backend_files(network: Path, chosen: Path | None = None) -> dict[str, Path]:
    """The back end's files, by their names in a model directory.

    A `chosen` folder with `plda_adapt`, such as SRE16's xvectors_sre16_major, adapts the usual back end.
    """
    usual = next((files for name in _BACKEND_FOLDERS if "mean.vec" in (files := _files_in(network / name))), None)
    files = (usual or _files_in(network)) if chosen is None else _files_in(chosen)
    if chosen is not None and (chosen / "plda_adapt").is_file():
        files = (usual or {}) | files | {"plda": chosen / "plda_adapt"}
    if chosen is not None and not files:
        raise UserError(f"{chosen} has no mean.vec, transform.mat, plda or plda_adapt.")
    if files:
        log.info("The back end is %s", ", ".join(map(str, files.values())))
    return files
