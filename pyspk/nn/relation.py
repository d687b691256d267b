"""The learned comparison of a relation network."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pyspk.nn.metric import ScaledCosine
from pyspk.nn.plugins import build_plugin
from pyspk.scoring.backend import check_dim
from pyspk.scoring.scorers import Scorer
from pyspk.util.arrays import Array
from pyspk.util.registry import is_import_path


class RelationModule(nn.Module):
    """Scores a pooled support against a query. It has no batch norm, so a score does not depend on its batch.

    "concatenate" joins the two as they are, as published. "compare" joins the product and the absolute difference of
    their unit-length forms, which carries over to unseen speakers better when there are few to train on.
    "correct" adds what "compare" gives to a scaled cosine, and starts as that cosine alone.
    """

    def __init__(self, dim: int, width: int, join: str) -> None:
        super().__init__()
        self.dim, self.join = dim, join
        first, second, last = nn.Linear(2 * dim, width), nn.Linear(width, width), nn.Linear(width, 1)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)
        self.cosine = ScaledCosine() if join == "correct" else None
        if self.cosine is not None:
            nn.init.zeros_(last.weight)

    def forward(self, support: Tensor, query: Tensor) -> Tensor:
        """(..., dim) twice, broadcast together -> (...)"""
        if self.join == "concatenate":
            return self.layers(torch.cat(torch.broadcast_tensors(support, query), dim=-1)).squeeze(-1)
        support, query = (functional.normalize(side, dim=-1) * side.shape[-1] ** 0.5 for side in (support, query))
        scores = self.layers(torch.cat([support * query, (support - query).abs()], dim=-1)).squeeze(-1)
        return scores if self.cosine is None else scores + self.cosine(support, query)


def build_relation(dim: int, width: int, join: str, options: dict[str, Any]) -> nn.Module:
    """`join` may be the import path of a user's module."""
    module = build_plugin(join, dim, width, **options) if is_import_path(join) else RelationModule(dim, width, join)
    module.dim = dim  # type: ignore[assignment]
    return module


class RelationScorer(Scorer):
    """The module as a back end. It was trained on means of supports, so an enrolment is the mean of any number."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._device = module, next(module.parameters(), torch.zeros(())).device

    def prepare_tests(self, vectors: Array, counts: Array) -> Array:
        check_dim(vectors, "the relation module", cast(int, self._module.dim))
        return vectors.astype(np.float32)

    def pairs(self, enroll: Array, test: Array) -> Array:
        with torch.inference_mode():
            return self._module(*(torch.from_numpy(side).to(self._device) for side in (enroll, test))).cpu().numpy()

    def matrix(self, enroll: Array, test: Array) -> Array:
        return np.stack([self.pairs(row[None], test) for row in enroll])
