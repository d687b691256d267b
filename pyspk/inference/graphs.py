"""A model's ONNX graphs, cached in its directory. Only building one imports torch."""

import hashlib
import logging
from pathlib import Path

from pyspk.model.card import WEIGHTS_FILE, ModelCard
from pyspk.util.files import content_digest, digest, write_bytes

log = logging.getLogger(__name__)
CACHE_FOLDER = ".graphs"
_PACKAGE = Path(__file__).parent.parent
_SEAL_BYTES = hashlib.sha256().digest_size


def _origin(model: Path, card: ModelCard, layer: int, precision: str) -> str:
    """A digest of all that a graph is made from, the code included."""
    code = sorted([*_PACKAGE.glob("nn/*.py"), *_PACKAGE.glob("convert/onnx_*.py")])
    shape = card.network.as_json(), card.feature_dim, card.min_chunk, layer
    calibration = card.frontend.as_json() if precision == "int8" else None
    return digest(content_digest(model / WEIGHTS_FILE, *code), shape, precision, calibration)


def _seal(graph: bytes, origin: str) -> bytes:
    """It stands before the graph in the file, and fits no graph that is damaged or has another origin."""
    seal = hashlib.sha256(origin.encode())
    seal.update(graph)
    return seal.digest()


def _read(path: Path, origin: str) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            seal, graph = file.read(_SEAL_BYTES), file.read()
    except OSError:
        return None
    return graph if seal == _seal(graph, origin) else None


def _write(path: Path, graph: bytes, origin: str) -> None:
    ignore_file = path.with_name(".gitignore")
    # A directory may come from someone else, whose links must not make us write elsewhere.
    if any(place.is_symlink() for place in (path, path.parent, ignore_file)):
        return
    try:
        path.parent.mkdir(exist_ok=True)
        write_bytes(ignore_file, b"*\n")
        write_bytes(path, _seal(graph, origin) + graph)
    except OSError as error:
        log.debug("Could not cache %s: %s", path, error)


def _build(model: Path, card: ModelCard, layer: int, precision: str) -> bytes | None:
    from pyspk.convert.onnx_graph import ExportError, network_graph
    from pyspk.convert.onnx_int8 import quantise
    from pyspk.model.weights import load_network
    from pyspk.nn.devices import leaving_no_trace

    try:
        with leaving_no_trace():
            graph, _ = network_graph(load_network(model, card), card, layer)
    except ExportError as error:
        log.warning("%s runs on torch, which is slower, because it cannot be written as ONNX: %s", model, error)
        return None
    if precision == "int8":
        quantise(graph, card.frontend)
    return graph.SerializeToString()


def load_graph(model: Path, card: ModelCard, layer: int, precision: str) -> bytes | None:
    """`precision` is fp32 or int8. None for a network that has no graph."""
    path, origin = model / CACHE_FOLDER / f"layer{layer}.{precision}", _origin(model, card, layer, precision)
    if graph := _read(path, origin):
        return graph
    graph = _build(model, card, layer, precision)
    if graph and _origin(model, card, layer, precision) == origin:  # The directory may have been replaced meanwhile.
        _write(path, graph, origin)
    return graph
