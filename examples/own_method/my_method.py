"""A method of your own in one file, with each kind of part once. Each works without the others."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pyspk.scoring.own_backends import OwnBackend
from pyspk.training.objectives import Batch, Objective


class MatchingLoss(nn.Module):
    """An episodic loss, as in matching networks: a query attends to every support, and not to a speaker's mean."""

    def __init__(self, dim: int, scale: float = 10.0) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(float(scale)))

    def forward(self, supports: Tensor, queries: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """(speakers, supports, dim) and (speakers, queries, dim) -> loss and accuracy"""
        labels = torch.arange(len(queries), device=queries.device).repeat_interleave(queries.shape[1])
        supports, queries = functional.normalize(supports, dim=2), functional.normalize(queries, dim=2)
        cosines = torch.einsum("qd,skd->qsk", queries.flatten(0, 1), supports)
        logits = (self.scale * cosines).logsumexp(dim=2)
        return functional.cross_entropy(logits, labels), (logits.argmax(dim=1) == labels).float().mean()


class GatedHead(nn.Module):
    """A head: the last layer, whose output is the embedding."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.affine = nn.Linear(inputs, 2 * width)

    def forward(self, vectors: Tensor) -> Tensor:
        """(batch, inputs) -> (batch, width)"""
        return functional.glu(self.affine(vectors))


class LearnedDistance(nn.Module):
    """A relation module: minus the squared distance after a learned linear map."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.map = nn.Linear(dim, width, bias=False)

    def forward(self, support: Tensor, query: Tensor) -> Tensor:
        """(..., dim) twice, broadcast together -> (...)"""
        return -self.map(support - query).square().mean(dim=-1)


class StandardisedCosine(OwnBackend):
    """A back end: the cosine, after each dimension is standardised."""

    def __init__(self, mean: np.ndarray, deviation: np.ndarray) -> None:
        self.mean, self.deviation = mean, deviation

    @classmethod
    def fit(cls, embeddings: np.ndarray, speakers: np.ndarray) -> dict[str, np.ndarray]:
        return {"mean": embeddings.mean(axis=0), "deviation": embeddings.std(axis=0) + 1e-6}

    def prepare_tests(self, vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(n, dim) -> (n, dim). Enrolments are prepared alike, and a score is the dot product of the two."""
        standardised = (vectors - self.mean) / self.deviation
        return standardised / np.linalg.norm(standardised, axis=1, keepdims=True)


class Consistency(Objective):
    """A whole objective: the config's loss, and a penalty where augmentation moves an embedding."""

    def forward(self, batch: Batch, progress: float) -> tuple[Tensor, Tensor]:
        outputs = self.outputs(batch.loaded)
        with torch.no_grad():
            unaugmented = self.outputs(batch.loaded, augmented=False)
        loss, accuracy = self.configured_loss(outputs, batch, progress)
        return loss + (1 - functional.cosine_similarity(outputs, unaugmented)).mean(), accuracy
