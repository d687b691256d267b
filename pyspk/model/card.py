"""The files of a model directory other than its weights. This module does not import torch."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from pyspk.features.frontend import Frontend
from pyspk.jobs.outputs import Outputs, check_outputs
from pyspk.nn.config import NetworkConfig
from pyspk.scoring.backend import BACKEND_FILES, OWN_BACKENDS_FILE
from pyspk.scoring.choice import COHORT_FILE, SYSTEM_FILE
from pyspk.util.errors import UserError
from pyspk.util.files import check_format_version, content_digest, digest, read_json, write_json

FORMAT_VERSION = 2
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
GRAPH_FILE = "network.onnx"
CLASSIFIER_FILE = "classifier.safetensors"
TRAINING_FILE = "training.json"
SCORING_FILES = (*BACKEND_FILES, OWN_BACKENDS_FILE, COHORT_FILE, SYSTEM_FILE)
NETWORK_FILES = (WEIGHTS_FILE, GRAPH_FILE)  # A model has one of them.
MODEL_FILES = (CARD_FILE, *NETWORK_FILES, CLASSIFIER_FILE, TRAINING_FILE, "source.json", *SCORING_FILES)


@dataclass(frozen=True)
class GraphNetwork:
    """An imported ONNX graph, which only embeds. `batched` is whether it takes several utterances at once."""

    batched: bool
    # What users of any model ask of its network.
    embedding_layer: ClassVar[int] = 0
    level_range: ClassVar[None] = None
    relation: ClassVar[None] = None
    import_paths: ClassVar[tuple[str, ...]] = ()

    def as_json(self) -> dict[str, Any]:
        return {"graph": "onnx", "batched": self.batched}


def _parse_network(stored: dict[str, Any], path: Path) -> NetworkConfig | GraphNetwork:
    return GraphNetwork(bool(stored["batched"])) if "graph" in stored else NetworkConfig.parse(stored, path)


@dataclass(frozen=True)
class ModelCard:
    """`speakers` are the training speakers in label order, where they are known."""

    network: NetworkConfig | GraphNetwork
    feature_dim: int
    frontend: Frontend
    min_chunk: int
    max_chunk: int
    speakers: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def read(cls, directory: Path) -> Self:
        if not (path := directory / CARD_FILE).is_file():
            hint = " Import this Kaldi network with pyspk import-kaldi." if (directory / "final.raw").exists() else ""
            raise UserError(f"{directory} is not a finished pyspk model: it has no {CARD_FILE}.{hint}")
        stored = read_json(path)
        try:
            check_format_version(path, stored.get("format_version"), FORMAT_VERSION)
            network, frontend = _parse_network(stored["network"], path), Frontend.from_json(stored["frontend"])
            sizes = int(stored["min_chunk"]), int(stored["max_chunk"])
            return cls(network, int(stored["feature_dim"]), frontend, *sizes, list(stored["speakers"]))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None

    def torch_network(self, directory: Path) -> NetworkConfig:
        """For training and exporting, which a graph cannot do."""
        if isinstance(self.network, GraphNetwork):
            raise UserError(
                f"{directory} was imported from ONNX, so it cannot be trained or exported. Adapt it with "
                "pyspk calibrate, distil it into a new network, or import its torch weights instead."
            )
        return self.network

    def write(self, directory: Path) -> None:
        nested = {"network": self.network.as_json(), "frontend": self.frontend.as_json()}
        write_json(directory / CARD_FILE, {"format_version": FORMAT_VERSION} | vars(self) | nested)


def layer_identity(directory: Path, layer: int | None = None) -> str:
    """Of the weights, and the layer taken from them: by default the model's embedding."""
    network = ModelCard.read(directory).network
    weights = directory / (GRAPH_FILE if isinstance(network, GraphNetwork) else WEIGHTS_FILE)
    return digest(content_digest(weights), network.embedding_layer if layer is None else layer)


def model_identity(directory: Path) -> str:
    """Equal for copies of a model, and different for models whose embeddings differ."""
    return digest(layer_identity(directory), ModelCard.read(directory).frontend.as_json())


def model_files(directory: Path) -> list[Path]:
    return [directory / name for name in MODEL_FILES if (directory / name).is_file()]


def model_outputs(directory: Path, reads: Collection[Path] = ()) -> Outputs:
    """For writing a complete model. One that is there already goes to `DIRECTORY.old-N`."""
    check_outputs([directory], reads)
    return Outputs(directory, "model", reads, outdates=MODEL_FILES, keep_earlier=True, aside="beside")
