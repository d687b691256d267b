"""Opening an egs directory of any kind, and converting between kinds."""

import logging
from pathlib import Path

from pyspk.egs import ark, audio, hdf5
from pyspk.egs.config import EgsConfig
from pyspk.egs.store import Egs, with_enough_rows
from pyspk.util.errors import UserError
from pyspk.util.files import atomic_dir

log = logging.getLogger(__name__)
# Only directories that pyspk wrote have this file, so only those are ever replaced.
OUTPUT_MARKER = ".pyspk-egs"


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


def convert_egs(source: Path, target: Path, config: EgsConfig, min_chunks: int = 1) -> None:
    if target.resolve() in (source.resolve(), *source.resolve().parents):
        raise UserError(f"{target} holds the input. Choose another output directory.")
    whole = open_egs(source)
    egs = with_enough_rows(whole, min_chunks)
    if not len(egs.index):
        raise UserError(f"no speaker in {source} has {min_chunks} chunks.")
    log.info("Keeping %d of %d speakers", len(egs.index.speakers), len(whole.index.speakers))
    with atomic_dir(target, OUTPUT_MARKER) as directory:
        (directory / OUTPUT_MARKER).touch()
        if config.format == "ark":
            ark.write_ark_dir(egs, directory, target, config)
        else:
            rows = (egs.read_row(row, 0, frames) for row, frames in enumerate(egs.index.length.tolist()))
            dtype = "int16" if egs.is_waveform else config.dtype
            hdf5.write_hdf5(directory, rows, lambda: egs.index, egs.dim, dtype, egs.frontend, egs.holds_utterances)
