"""Each loss on a case small enough to work out by hand."""

from math import cos, exp, log, pi, sin

import pytest
import torch

from pyspk.nn import metric
from pyspk.nn.config import LossConfig


def at(*angles):
    return torch.tensor([[cos(angle), sin(angle)] for angle in angles])


def two_way(target, other):
    return log(1 + exp(other - target))


def margin_loss(angle, centres, progress=1.0, **settings):
    loss = LossConfig(scale=4, margin=0.3, **settings).entry.classifier("", 2, 2)
    loss.centres.data = 3 * at(*centres).view(2, -1, 2)
    outputs = (5 * at(angle)).requires_grad_()
    value, _ = loss(outputs, torch.tensor([0]), progress)
    value.backward()
    assert outputs.grad.isfinite().all()
    return value.item()


def test_am_and_aam_softmax():
    assert margin_loss(0.5, [0, 1.5], name="am-softmax") == pytest.approx(
        two_way(4 * (cos(0.5) - 0.3), 4 * cos(1)), abs=1e-5
    )
    assert margin_loss(0.5, [0, 1.5], name="aam-softmax") == pytest.approx(two_way(4 * cos(0.8), 4 * cos(1)), abs=1e-5)


def test_margin_warm_up_and_sub_centres():
    half_way = margin_loss(0.5, [0, 1.5], progress=0.1, name="aam-softmax", margin_warmup=0.2)
    assert half_way == pytest.approx(two_way(4 * cos(0.65), 4 * cos(1)), abs=1e-5)
    nearest = margin_loss(0.5, [2, 0.4, 1.5, 3], name="aam-softmax", sub_centres=2)
    assert nearest == pytest.approx(two_way(4 * cos(0.4), 4 * cos(1)), abs=1e-5)


def test_aam_never_rewards_a_worse_angle():
    losses = [margin_loss(0, [angle, 1], name="aam-softmax") for angle in (0, 1, 2.8, 2.9, 3.1, pi)]
    assert losses == sorted(losses)


def test_prototypical():
    groups = torch.tensor([[[0.0, 0], [2, 0], [1, 1]], [[3, 1], [3, 3], [1, 0]]])  # Prototypes (1, 0) and (3, 2).
    loss, accuracy = metric.episode_loss(groups, 2, metric.negative_squared_distance)
    assert loss.item() == pytest.approx((two_way(-1, -5) + two_way(-8, 0)) / 2) and accuracy == 0.5


def test_angular_prototypical():
    loss, _ = metric.episode_loss(2 * at(0, 0.4, 1, 0.7).view(2, 2, 2), 1, metric.ScaledCosine())
    assert loss.item() == pytest.approx(
        (two_way(10 * cos(0.4), 10 * cos(0.6)) + two_way(10 * cos(0.3), 10 * cos(0.7))) / 2, abs=1e-5
    )
    assert metric.ScaledCosine()(at(0), at(1)).item() == pytest.approx(10 * cos(1) - 5, abs=1e-5)


def test_all_pairs_makes_every_chunk_a_query_and_a_support():
    angles, entry = (
        [0, 0.4, 1, 0.7],
        LossConfig(name="prototypical", distance="cosine", initial_scale=3, all_pairs=True).entry,
    )
    groups = at(*angles).view(2, 2, 2).requires_grad_()
    loss, accuracy = entry.of_groups(groups, 1, entry.comparison("", 2, None), 0)
    weights = [[exp(3 * cos(query - other)) for other in angles] for query in angles]
    own_shares = [row[query ^ 1] / (sum(row) - row[query]) for query, row in enumerate(weights)]
    assert loss.item() == pytest.approx(-sum(map(log, own_shares)) / 4, abs=1e-5) and accuracy == 0.5
    loss.backward()
    assert groups.grad.isfinite().all()


def test_ge2e_leaves_the_query_out_of_its_centroid():
    loss, _ = metric.ge2e_loss(at(0, 0.4, 1, 0.8).view(2, 2, 2), metric.ScaledCosine())  # Centroids at 0.2 and 0.9.
    own_and_other = [(0.4, 0.9), (0.4, 0.5), (0.2, 0.8), (0.2, 0.6)]
    assert loss.item() == pytest.approx(sum(two_way(10 * cos(a), 10 * cos(b)) for a, b in own_and_other) / 4, abs=1e-5)


def test_triplets_in_a_batch():
    loss, _ = metric.batch_triplet_loss(at(0, 0.5, 1, 0.6, 3, 3.1).view(3, 2, 2), margin=0.2)
    assert loss.item() == pytest.approx((cos(0.6) - cos(0.5) + 0.2 + cos(0.5) - cos(0.4) + 0.2) / 6, abs=1e-6)


def test_mining_goes_by_each_anchors_own_row():
    #                        0  1    2    3    4    5    6    7    8 (a copy of 0)   9 (empty)
    embeddings = at(0, 0.3, 0.9, 0.6, 2.0, 1.1, 0.5, 2.5, 3.0, 0.01)
    speakers, recordings = torch.tensor([0, 0, 0, 0, 1, 1, 2, 3, 0, -1]), torch.tensor([0, 1, 2, 3, 4, 5, 6, 7, 0, -1])
    triplets = metric.mine_triplets(embeddings, speakers, recordings, torch.tensor([0, 4, 6]), 2)
    assert triplets.tolist() == [[0, 2, 6], [0, 3, 5], [4, 5, 7]]
