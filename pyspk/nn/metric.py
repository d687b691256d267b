"""Losses over groups (speakers, chunks, dim), whose first chunks are supports. Each returns loss and accuracy."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyspk.nn.classification import cross_entropy

Comparison = Callable[[Tensor, Tensor], Tensor]


def negative_squared_distance(first: Tensor, second: Tensor) -> Tensor:
    return -(first - second).square().sum(dim=-1)


def cosine(first: Tensor, second: Tensor) -> Tensor:
    # Where the two broadcast to all pairs, einsum makes that one matrix product.
    return torch.einsum("...d,...d->...", functional.normalize(first, dim=-1), functional.normalize(second, dim=-1))


class ScaledCosine(nn.Module):
    def __init__(self, initial_scale: float = 10.0) -> None:
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.tensor(float(initial_scale))), nn.Parameter(torch.tensor(-5.0))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.scale.clamp_min(1e-6) * cosine(first, second) + self.bias


def _own_speaker(groups: Tensor) -> Tensor:
    return torch.arange(groups.shape[0], device=groups.device).repeat_interleave(groups.shape[1])


def episode_loss(groups: Tensor, supports: int, compare: Comparison) -> tuple[Tensor, Tensor]:
    """Classify each query by comparing it with the mean of each speaker's supports."""
    prototypes, queries = groups[:, :supports].mean(dim=1), groups[:, supports:]
    return cross_entropy(compare(prototypes[None], queries.flatten(0, 1)[:, None]), _own_speaker(queries))


def all_pairs_loss(groups: Tensor, compare: Comparison) -> tuple[Tensor, Tensor]:
    """Every chunk is a query, and every other chunk is a support of its own. A speaker's probabilities add up."""
    chunks = groups.flatten(0, 1)
    is_itself = torch.eye(len(chunks), dtype=torch.bool, device=groups.device)
    logits = compare(chunks[None], chunks[:, None]).masked_fill(is_itself, -torch.inf)
    return cross_entropy(logits.unflatten(1, groups.shape[:2]).logsumexp(dim=2), _own_speaker(groups))


def ge2e_loss(groups: Tensor, compare: Comparison) -> tuple[Tensor, Tensor]:
    """Every chunk is a query, and is left out of its own speaker's centroid."""
    groups = functional.normalize(groups, dim=2)
    labels, queries = _own_speaker(groups), groups.flatten(0, 1)
    others = (groups.sum(dim=1, keepdim=True) - groups).flatten(0, 1) / (groups.shape[1] - 1)
    logits = compare(groups.mean(dim=1)[None], queries[:, None])
    return cross_entropy(logits.scatter(1, labels[:, None], compare(others, queries)[:, None]), labels)


def triplet_loss(anchors: Tensor, positives: Tensor, negatives: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Each is (..., dim), and they broadcast together."""
    excess = cosine(anchors, negatives) - cosine(anchors, positives)
    return torch.relu(excess + margin).mean(), (excess < 0).float().mean()


def batch_triplet_loss(groups: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Each speaker's first chunk is an anchor and its last the positive; every other speaker's last is a negative."""
    speakers = torch.arange(len(groups), device=groups.device)
    others = (speakers[:, None] + speakers[1:]) % len(groups)
    return triplet_loss(groups[:, :1], groups[:, -1:], groups[others, -1], margin)


def mine_triplets(embeddings: Tensor, speakers: Tensor, recordings: Tensor, anchors: Tensor, count: int) -> Tensor:
    """Rows (triplets, 3): for each anchor its `count` least similar positives with its most similar negatives.

    `embeddings` is (candidates, dim) of unit length. A speaker of -1 marks an empty place. A positive comes from
    another recording, and an anchor without one is passed over.
    """
    similarities = embeddings[anchors] @ embeddings.T
    same = speakers[anchors, None] == speakers
    is_positive, is_negative = same & (recordings[anchors, None] != recordings), ~same & (speakers >= 0)
    count = min(count, len(speakers))
    positive = similarities.masked_fill(~is_positive, torch.inf).topk(count, largest=False)
    negative = similarities.masked_fill(~is_negative, -torch.inf).topk(count)
    triplets = torch.stack([anchors[:, None].expand(-1, count), positive.indices, negative.indices], dim=2)
    return triplets[positive.values.isfinite() & negative.values.isfinite()]
