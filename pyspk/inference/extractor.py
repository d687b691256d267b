"""A model's network, ready to embed prepared features."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from pyspk.model.card import ModelCard
from pyspk.model.weights import load_network
from pyspk.nn.config import POOLING_LAYER
from pyspk.nn.devices import choose_device, choose_dtype
from pyspk.nn.embedder import Embedder, evenly_spaced_crops
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError


@dataclass(frozen=True)
class Crops:
    """`count` evenly spaced crops of an utterance; their embeddings are kept as a matrix, or averaged."""

    count: int
    frames: int
    keep: bool


class Extractor:
    def __init__(self, model: Path, device: str = "auto", precision: str = "fp32", layer: int | None = None) -> None:
        self.card = card = ModelCard.read(model)
        if layer is not None and card.network.relation and layer != card.network.embedding_layer:
            raise UserError("a relation network's embedding is its last layer; its module could score no other.")
        if layer is not None and not POOLING_LAYER <= layer < len(card.network.dense):
            raise UserError(f"{model} has the layers -1 (pooling) to {len(card.network.dense) - 1}, not {layer}.")
        chosen = choose_device(device)
        network = load_network(model, card).to(chosen)
        self._embedder = Embedder(network, card.min_chunk, card.max_chunk, layer, choose_dtype(precision, chosen))

    def __call__(self, inputs: Iterable[tuple[str, Array]], crops: Crops | None = None) -> Iterator[tuple[str, Array]]:
        """(key, (frames, dim)) -> (key, embedding)"""
        if crops is None:
            yield from self._embedder(inputs)
            return
        cut = ((key, crop) for key, whole in inputs for crop in evenly_spaced_crops(whole, crops.count, crops.frames))
        for key, group in groupby(self._embedder(cut), key=lambda pair: pair[0]):
            matrix = np.array([embedding for _, embedding in group])
            yield key, matrix if crops.keep else matrix.mean(axis=0)
