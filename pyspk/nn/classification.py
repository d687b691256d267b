"""Losses over the training speakers. Each returns the loss and the accuracy."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

# Keeps the gradient of acos finite.
_MAX_COSINE = 1 - 1e-6


def cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return functional.cross_entropy(logits, labels), (logits.argmax(dim=1) == labels).float().mean()


class Softmax(nn.Module):
    def __init__(self, dim: int, speakers: int) -> None:
        super().__init__()
        self.affine = nn.Linear(dim, speakers)

    def forward(self, outputs: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """`outputs` is (batch, dim) and `labels` (batch,); `progress` runs from 0 to 1 over training."""
        return cross_entropy(self.affine(outputs), labels)


class MarginSoftmax(nn.Module):
    """AM-softmax takes the margin from the target's cosine; AAM-softmax, which is `angular`, adds it to the angle."""

    def __init__(
        self,
        dim: int,
        speakers: int,
        angular: bool,
        margin: float,
        margin_warmup: float,
        scale: float,
        sub_centres: int,
    ) -> None:
        super().__init__()
        self.angular, self.margin, self.margin_warmup, self.scale = angular, margin, margin_warmup, scale
        self.centres = nn.Parameter(torch.randn(speakers, sub_centres, dim) * dim**-0.5)

    def forward(self, outputs: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        margin = self.margin * (min(progress / self.margin_warmup, 1) if self.margin_warmup else 1)
        cosines = functional.normalize(outputs, dim=1) @ functional.normalize(self.centres, dim=2).flatten(0, 1).T
        if (sub_centres := self.centres.shape[1]) > 1:
            cosines = cosines.unflatten(1, (-1, sub_centres)).amax(dim=2)
        target = cosines.gather(1, labels[:, None]).clamp(-_MAX_COSINE, _MAX_COSINE)
        if not self.angular:
            penalised = target - margin
        else:
            angle = target.acos() + margin
            # Past pi the cosine would rise again and reward being wrong.
            penalised = torch.where(angle < torch.pi, angle.cos(), target - 1 + math.cos(margin))
        loss = functional.cross_entropy(self.scale * cosines.scatter(1, labels[:, None], penalised), labels)
        return loss, (cosines.argmax(dim=1) == labels).float().mean()
