"""Finding the segmentation network: on the hub, in a folder or as a file."""

import logging
from pathlib import Path

from pyspk.inference.local_speakers import SegmentationNetwork
from pyspk.util import hub
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
_REPOSITORY, _REVISION = "onnx-community/pyannote-segmentation-3.0", "733a93b6473d019a773298e08cefa686894b1854"
DEFAULT_SEGMENTATION = f"{hub.HUB_PREFIX}{_REPOSITORY}@{_REVISION}"
_NETWORK_FILES = ("onnx/model.onnx", "model.onnx")


def _cached_default() -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(_REPOSITORY, _NETWORK_FILES[0], revision=_REVISION)
    return Path(found) if isinstance(found, str) else None


def network_file(source: str) -> Path:
    """Once the default network is fetched, the hub is not asked again."""
    if source == DEFAULT_SEGMENTATION and (cached := _cached_default()):
        return cached
    path = hub.download(source, _NETWORK_FILES) if source.startswith(hub.HUB_PREFIX) else Path(source).expanduser()
    if file := next((file for file in (path, *(path / name for name in _NETWORK_FILES)) if file.is_file()), None):
        return file
    raise UserError(f"the segmentation '{source}' is neither silero, a file, nor a folder that has model.onnx.")


def load_network(source: str | None, gpu: str | None = None) -> SegmentationNetwork | None:
    """None stands for Silero, which also steps in if the default network cannot be fetched."""
    if source is not None:
        return None if source == "silero" else SegmentationNetwork(network_file(source), gpu)
    try:
        file = network_file(DEFAULT_SEGMENTATION)
    except UserError as error:
        log.warning(
            "Using Silero, which misses overlapping speech and quick turns. %s "
            "--segmentation takes the network's file, or silero to choose this.",
            error,
        )
        return None
    return SegmentationNetwork(file, gpu)
