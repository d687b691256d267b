"""From a folder, a weights file or hf://OWNER/NAME to a model directory. Only converting imports torch."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspk.convert.frontend_choice import DEFAULT_DETECTOR, LICENCES, GivenFrontend
from pyspk.convert.locating import LICENCE_FILE, Located, fetch, locate
from pyspk.convert.onnx_import import import_graph
from pyspk.convert.provenance import Provenance
from pyspk.features.options import vad_to_json
from pyspk.jobs.outputs import Outputs
from pyspk.model.card import CARD_FILE, GRAPH_FILE, ModelCard, model_files, model_outputs
from pyspk.nn.chunks import KALDI_MAX_CHUNK
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest, digest, user_cache, write_bytes
from pyspk.util.version import __version__

log = logging.getLogger(__name__)
_NOTHING_GIVEN = GivenFrontend()


def _copy_into(folder: Path, files: Iterable[Path | None]) -> None:
    for path in filter(None, files):
        shutil.copyfile(path, folder / path.name)


@contextmanager
def _naming_the_file(located: Located) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{located.title}: {str(error).removesuffix('.')}.") from None
    except (KeyError, ValueError, TypeError, IndexError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise UserError(
            f"{located.title}: its tensors and settings do not fit together ({str(error)[:200]})."
        ) from None


def _import_graph(located: Located, given: GivenFrontend, outputs: Outputs) -> Provenance:
    with _naming_the_file(located):
        imported = import_graph(located, given)
    provenance = Provenance.of(located, imported.family, LICENCES.get(imported.publisher or ""))
    with outputs.writing() as folder:
        _copy_into(folder, [located.fetched.file(LICENCE_FILE)])
        provenance.write(folder)
        write_bytes(folder / GRAPH_FILE, imported.graph)
        imported.card.write(folder)
    return provenance


def _import_weights(located: Located, given: GivenFrontend, outputs: Outputs) -> Provenance:
    from pyspk.convert.publishers.families import convert
    from pyspk.model.weights import save_model

    with _naming_the_file(located):
        converted = convert(located, given.publisher)
        network = converted.network
        frontend = given.over(converted.frontend, network.feature_dim)
    provenance = Provenance.of(located, converted.family, converted.licence)
    card = ModelCard(network.config, network.feature_dim, frontend, converted.min_frames, KALDI_MAX_CHUNK)
    with outputs.writing() as folder:
        _copy_into(folder, [*converted.backend_files, located.fetched.file(LICENCE_FILE)])
        provenance.write(folder)
        save_model(folder, card, network.state_dict())
    return provenance


def _import(located: Located, target: Path, given: GivenFrontend = _NOTHING_GIVEN) -> None:
    outputs = model_outputs(target, reads=[located.fetched.path, *located.files()])
    provenance = (_import_graph if located.is_graph else _import_weights)(located, given, outputs)
    licence = provenance.licence or "not stated"
    log.info("Imported %s (%s, licence %s) as %s", located.title, provenance.family, licence, target)


def import_model(source: str, target: Path, given: GivenFrontend = _NOTHING_GIVEN) -> None:
    """A source that is a pyspk model already is copied."""
    fetched = fetch(source)
    if not fetched.is_pyspk_model:
        _import(locate(fetched), target, given)
        return
    if given != _NOTHING_GIVEN:
        raise UserError(f"{source} is a pyspk model, which has its front end. To change that, use pyspk set-features.")
    ModelCard.read(fetched.path)
    with model_outputs(target, reads=[fetched.path]).writing() as folder:
        _copy_into(folder, [*model_files(fetched.path), fetched.file(LICENCE_FILE)])
    log.info("Copied the pyspk model %s to %s", source, target)


def resolve_model(source: str) -> Path:
    """A pyspk model directory as it is. Anything else is imported, once, into the user's cache."""
    fetched = fetch(source)
    if fetched.is_pyspk_model:
        return fetched.path
    located = locate(fetched)
    # The file's name can say whose model it is.
    files = located.weights.name, content_digest(*located.files())
    # Results and reports name a model after its directory.
    target = user_cache() / "models" / digest(source, files, vad_to_json(DEFAULT_DETECTOR), __version__) / fetched.name
    if not (target / CARD_FILE).is_file():
        _import(located, target)
    return target
