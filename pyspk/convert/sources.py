"""From a folder, a weights file or hf://OWNER/NAME to a model directory. Only converting imports torch."""

import dataclasses
import logging
import os
import shutil
from pathlib import Path

from pyspk.convert.locating import LICENCE_FILE, Located, fetch, locate
from pyspk.convert.provenance import Provenance
from pyspk.features.options import SpeechDetector, vad_to_json
from pyspk.model.card import CARD_FILE, MODEL_FILES, ModelCard
from pyspk.scoring.backend import Backend
from pyspk.util.files import atomic_dir, content_digest, digest
from pyspk.util.version import __version__

log = logging.getLogger(__name__)
# The speech detector of imported models whose publisher uses none.
DEFAULT_DETECTOR: SpeechDetector | None = None


def _write_converted(located: Located, directory: Path) -> Provenance:
    import torch

    from pyspk.convert.publishers.families import convert
    from pyspk.model.weights import save_model
    from pyspk.nn.embedder import KALDI_MAX_CHUNK

    converted = convert(located)
    network = converted.network
    for path in filter(None, [*converted.backend_files, located.in_given_folder(LICENCE_FILE)]):
        shutil.copyfile(path, directory / path.name)
    if converted.backend_files:
        embedding = network.embed(torch.zeros(1, converted.min_frames, network.feature_dim)).detach().numpy()
        Backend.read(directory).project(embedding)  # Refuses the back end of another model.
    provenance = Provenance.of(located, converted.family, converted.licence)
    provenance.write(directory)
    frontend = dataclasses.replace(converted.frontend, vad=converted.frontend.vad or DEFAULT_DETECTOR)
    card = ModelCard(network.config, network.feature_dim, frontend, converted.min_frames, KALDI_MAX_CHUNK)
    save_model(directory, card, network.state_dict())
    return provenance


def _import(located: Located, target: Path) -> None:
    with atomic_dir(target, CARD_FILE) as directory:
        provenance = _write_converted(located, directory)
    licence = provenance.licence or "not stated"
    log.info("Imported %s, a %s, as %s. Its licence: %s.", located.title, provenance.family, target, licence)


def import_model(source: str, target: Path) -> None:
    """A source that is a pyspk model already is copied."""
    fetched = fetch(source)
    if not fetched.is_pyspk_model:
        _import(locate(fetched), target)
        return
    ModelCard.read(fetched.path)
    with atomic_dir(target, CARD_FILE) as directory:
        for name in (*MODEL_FILES, LICENCE_FILE):
            if (fetched.path / name).is_file():
                shutil.copyfile(fetched.path / name, directory / name)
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
    target = _cache() / digest(source, files, vad_to_json(DEFAULT_DETECTOR), __version__)
    if not (target / CARD_FILE).is_file():
        _import(located, target)
    return target
