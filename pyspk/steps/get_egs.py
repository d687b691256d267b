"""The steps that pack and convert egs."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspk.data.datadir import FEATURE_TABLES, DataDir
from pyspk.data.entries import data_digest
from pyspk.egs import ark, hdf5
from pyspk.egs.config import EgsConfig
from pyspk.egs.opening import egs_files, open_egs
from pyspk.egs.packing import pack_egs, with_enough_utterances
from pyspk.egs.store import with_enough_rows
from pyspk.egs.tasks import prepared_rows
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import check_outputs
from pyspk.jobs.records import Step
from pyspk.training.frontends import training_frontend, training_source
from pyspk.training.recipe_config import Config
from pyspk.util.errors import UserError
from pyspk.util.files import stat_digest

log = logging.getLogger(__name__)
# Tells pyspk's egs from those that another tool made, which are never replaced.
_MARKER = ".pyspk-egs"


def _write_egs(source: Path, target: Path, inputs: dict[str, Any], write: Callable[[Path], None]) -> None:
    check_outputs([target], [source])
    earlier = egs_files(target)
    if earlier and not (target / _MARKER).is_file():
        raise UserError(f"{target} holds egs that pyspk did not write. Choose another directory.")

    def write_with_marker(folder: Path) -> None:
        write(folder)
        (folder / _MARKER).touch()

    step = Step(target, "egs", outdates=[path.name for path in earlier], inputs=inputs)
    if not step.skips():
        step.run(write_with_marker)


def get_egs(config: Config, data: DataDir, target: Path, jobs: JobOptions, prefer_stored: bool = False) -> None:
    if config.egs.source != "features":
        data = data.without(*FEATURE_TABLES)
    frontend = training_frontend(config, data, prefer_stored)
    source = training_source(config, frontend, data)
    inputs = {"data": data_digest(source), "front end": frontend.as_json(), "settings": config.egs.as_json()}

    def write(folder: Path) -> None:
        used = with_enough_utterances(source, config.egs.min_utterances)
        pack_egs(prepared_rows(used, frontend, config.egs, target, jobs), used, frontend, config.egs, folder, target)

    _write_egs(data.path, target, inputs, write)


def convert_egs(source: Path, target: Path, config: EgsConfig, min_chunks: int) -> None:
    def write(folder: Path) -> None:
        all_egs = open_egs(source)
        egs = with_enough_rows(all_egs, min_chunks)
        if not len(egs.index):
            raise UserError(f"no speaker in {source} has {min_chunks} chunks.")
        log.info("Keeping %d of %d speakers", len(egs.index.speakers), len(all_egs.index.speakers))
        if config.format == "ark":
            ark.write_ark_dir(egs, folder, target, config)
        else:
            rows = (egs.read_row(row, 0, frames) for row, frames in enumerate(egs.index.length.tolist()))
            dtype = "int16" if egs.is_waveform else config.dtype
            hdf5.write_hdf5(folder, rows, lambda: egs.index, egs.dim, dtype, egs.frontend, egs.holds_utterances)

    inputs = {"egs": stat_digest(egs_files(source.resolve())), "settings": [config.as_json(), min_chunks]}
    _write_egs(source, target, inputs, write)
