"""A model's ONNX graphs, cached in its directory or else in the user's cache. Only building one imports torch."""

import hashlib
import logging
from pathlib import Path

from pyspk.model.card import WEIGHTS_FILE, ModelCard
from pyspk.util.files import content_digest, digest, user_cache, write_bytes

log = logging.getLogger(__name__)
CACHE_FOLDER = ".graphs"
_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _inputs_digest(model: Path, card: ModelCard, layer: int, precision: str) -> str:
    """A digest of all that a graph is made from, the code included."""
    code = sorted([*_PACKAGE.glob("nn/*.py"), *_PACKAGE.glob("convert/onnx_*.py")])
    shape = card.network.as_json(), card.feature_dim, card.min_chunk, layer
    calibration = card.frontend.as_json() if precision == "int8" else None
    return digest(content_digest(model / WEIGHTS_FILE, *code), shape, precision, calibration)


def _checksum(graph: bytes, inputs: str) -> bytes:
    """It precedes the graph in the file, so a damaged or outdated graph is noticed."""
    checksum = hashlib.sha256(inputs.encode())
    checksum.update(graph)
    return checksum.digest()


def _read(path: Path, inputs: str) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            checksum, graph = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return graph if checksum == _checksum(graph, inputs) else None


def _write(path: Path, graph: bytes, inputs: str, mode: int = 0o777) -> bool:
    """False if the place takes no file. `mode` is that of a new folder."""
    ignore_file = path.with_name(".gitignore")
    # A directory may come from someone else, whose links must not make us write elsewhere.
    if any(place.is_symlink() for place in (path, path.parent, ignore_file)):
        return False
    try:
        path.parent.mkdir(mode, parents=True, exist_ok=True)
        write_bytes(ignore_file, b"*\n")
        write_bytes(path, _checksum(graph, inputs) + graph)
    except OSError as error:
        log.debug("Could not cache %s: %s", path, error)
        return False
    return True


def _in_user_cache(model: Path, name: str) -> Path:
    """One place for each directory, so that outdated graphs do not pile up."""
    return user_cache() / "graphs" / digest(str(model.resolve())) / name


def _build(model: Path, card: ModelCard, layer: int, precision: str) -> bytes | None:
    from pyspk.convert.onnx_graph import ExportError, network_graph
    from pyspk.convert.onnx_int8 import quantise
    from pyspk.convert.onnx_winograd import speed_up_tdnn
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
    elif card.torch_network(model).is_tdnn:
        speed_up_tdnn(graph)
    return graph.SerializeToString()


def load_graph(model: Path, card: ModelCard, layer: int, precision: str) -> bytes | None:
    """`precision` is fp32 or int8. None for a network that has no graph."""
    name, inputs = f"layer{layer}.{precision}", _inputs_digest(model, card, layer, precision)
    own = model / CACHE_FOLDER / name
    if graph := _read(own, inputs) or _read(_in_user_cache(model, name), inputs):
        return graph
    graph = _build(model, card, layer, precision)
    # The directory may have been replaced meanwhile.
    if graph and _inputs_digest(model, card, layer, precision) == inputs and not _write(own, graph, inputs):
        _write(_in_user_cache(model, name), graph, inputs, mode=0o700)  # It holds the weights.
    return graph
