"""From a folder, a weights file or hf://OWNER/NAME to a model directory. Only converting imports torch."""

import dataclasses
import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from pyspk.convert.locating import LICENCE_FILE, Located, fetch, locate
from pyspk.convert.provenance import Provenance
from pyspk.features.options import SpeechDetector, vad_to_json
from pyspk.features.silero import SileroOptions
from pyspk.model.card import CARD_FILE, ModelCard, model_files, model_outputs
from pyspk.nn.chunks import KALDI_MAX_CHUNK
from pyspk.util.files import content_digest, digest
from pyspk.util.version import __version__

log = logging.getLogger(__name__)
# The speech detector of imported models whose publisher uses none.
DEFAULT_DETECTOR: SpeechDetector = SileroOptions()


def _copy_into(folder: Path, files: Iterable[Path | None]) -> None:
    for path in filter(None, files):
        shutil.copyfile(path, folder / path.name)


def _import(located: Located, target: Path) -> None:
    from pyspk.convert.publishers.families import convert
    from pyspk.model.weights import save_model

    outputs = model_outputs(target, reads=[located.fetched.path, *located.files()])
    converted = convert(located)
    network, provenance = converted.network, Provenance.of(located, converted.family, converted.licence)
    frontend = dataclasses.replace(converted.frontend, vad=converted.frontend.vad or DEFAULT_DETECTOR)
    card = ModelCard(network.config, network.feature_dim, frontend, converted.min_frames, KALDI_MAX_CHUNK)
    with outputs.writing() as folder:
        _copy_into(folder, [*converted.backend_files, located.fetched.file(LICENCE_FILE)])
        provenance.write(folder)
        save_model(folder, card, network.state_dict())
    licence = provenance.licence or "not stated"
    log.info("Imported %s (%s, licence %s) as %s", located.title, provenance.family, licence, target)


def import_model(source: str, target: Path) -> None:
    """A source that is a pyspk model already is copied."""
    fetched = fetch(source)
    if not fetched.is_pyspk_model:
        _import(locate(fetched), target)
        return
    ModelCard.read(fetched.path)
    with model_outputs(target, reads=[fetched.path]).writing() as folder:
        _copy_into(folder, [*model_files(fetched.path), fetched.file(LICENCE_FILE)])
    log.info("Copied the pyspk model %s to %s", source, target)


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pyspk" / "models"


def resolve_model(source: str) -> Path:
    """A pyspk model directory as it is. Anything else is imported, once, into the user's cache."""
    fetched = fetch(source)
    if fetched.is_pyspk_model:
        return fetched.path
    located = locate(fetched)
    # The file's name can say whose model it is.
    files = located.weights.name, content_digest(*located.files())
    # Results and reports name a model after its directory.
    target = _cache() / digest(source, files, vad_to_json(DEFAULT_DETECTOR), __version__) / fetched.name
    if not (target / CARD_FILE).is_file():
        _import(located, target)
    return target
