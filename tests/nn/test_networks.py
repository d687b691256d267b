import copy
import doctest

import numpy as np
import pytest
import torch

from pyspk.features.frontend import sliding_cmn
from pyspk.features.options import FbankOptions, MfccOptions
from pyspk.features.spectral import FeatureExtractor
from pyspk.nn import network as network_module
from pyspk.nn.chunks import evenly_spaced_crops
from pyspk.nn.config import NetworkConfig
from pyspk.nn.ecapa import SeRes2Block
from pyspk.nn.embedder import Embedder
from pyspk.nn.frontend import BatchFeatures, channel_basis, mask_bands
from pyspk.nn.network import Network
from pyspk.nn.poolings import Attentive, Statistics
from pyspk.nn.relation import RelationModule, RelationScorer
from pyspk.nn.tdnn import Tdnn
from tests.helpers import SMALL_NETWORKS, relative_error, speech_like


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def millions(module):
    return sum(parameter.numel() for parameter in module.parameters()) / 1e6


def test_the_docstring_example():
    assert tuple(doctest.testmod(network_module)) == (0, 2)


def test_published_shapes():
    xvector, kaldi = (Network(NetworkConfig(encoder=name), 30) for name in ("xvector", "xvector-kaldi"))
    assert (xvector.context, kaldi.context, xvector.dense[0].affine.in_features) == (31, 15, 3000)
    # The papers' counts: 6.2 M and 14.7 M for ECAPA, 24 M for ResCNN.
    assert millions(Network(NetworkConfig(encoder="ecapa"), 80)) == pytest.approx(6.2, abs=0.1)
    assert millions(Network(NetworkConfig(encoder="ecapa", channels=1024), 80)) == pytest.approx(14.7, abs=0.1)
    rescnn = Network(NetworkConfig(encoder="rescnn"), 64).eval()
    assert millions(rescnn) == pytest.approx(24, abs=0.3) and rescnn.encoder.output_dim == 2048
    loud = 1e7 * torch.randn(1, 32, 64)
    assert rescnn.encoder.layers[:2](loud[None]).max() == 20 and rescnn.embed(loud).norm().item() == pytest.approx(1)
    convolutions = [
        m for m in Network(NetworkConfig(encoder="resnet34"), 80).modules() if isinstance(m, torch.nn.Conv2d)
    ]
    assert sum(conv.kernel_size == (3, 3) for conv in convolutions) == 33


def test_res2_groups_see_ever_wider_context():
    block, seen = SeRes2Block(256, dilation=2).eval(), []
    block.merge.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    frames = torch.randn(1, 256, 41, requires_grad=True)
    block(frames)
    reach = [
        torch.autograd.grad(g[..., 20].sum(), frames, retain_graph=True)[0][0].any(dim=0).sum()
        for g in seen[0].chunk(8, 1)
    ]
    assert reach == [1, 3, 5, 7, 9, 11, 13, 15]


def test_statistics_pooling_and_its_gradient():
    frames, pooling = torch.randn(2, 9, 3, dtype=torch.float64, requires_grad=True), Statistics().build("statistics", 3)
    values = frames.detach().numpy()
    assert np.allclose(pooling(frames, None).detach(), np.hstack([values.mean(axis=1), values.std(axis=1)]))
    assert torch.autograd.gradcheck(lambda x: pooling(x, None), frames)
    masked = pooling(frames, (torch.arange(9) < 4)[None, :, None]).detach()
    assert np.allclose(masked, np.hstack([values[:, :4].mean(axis=1), values[:, :4].std(axis=1)]), atol=1e-6)
    constant = torch.ones(1, 5, 3, requires_grad=True)
    pooling(constant, None).sum().backward()
    assert constant.grad.isfinite().all()


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_after_pooling_equals_batch_norm_before_it(training):
    network = Network(NetworkConfig(**SMALL_NETWORKS["xvector"]), 30).double()
    features = torch.randn(4, 50, 30, dtype=torch.float64) + torch.randn(4, 1, 30)
    network.pool(features)
    plain = copy.deepcopy(network.train(training))
    frames = plain.encoder(features)
    expected, pooled = (
        torch.cat([frames.mean(1), (frames.var(1, correction=0)).clamp_min(1e-10).sqrt()], 1),
        network.pool(features),
    )
    weights = torch.randn_like(pooled)
    for result in (expected, pooled):
        (result * weights).sum().backward()
    assert torch.allclose(pooled, expected)
    assert torch.allclose(network.encoder[0].conv.weight.grad, plain.encoder[0].conv.weight.grad)
    for name in ("running_mean", "running_var"):
        assert torch.allclose(getattr(network.encoder[-1].norm, name), getattr(plain.encoder[-1].norm, name))


def test_attentive_pooling_against_numpy():
    pooling, frames = (
        Attentive(attention_channels=4).build("attentive", 3).eval().requires_grad_(False),
        torch.randn(7, 3),
    )
    context = torch.cat([frames.mean(dim=0), frames.std(dim=0, correction=0)])
    weights = np.exp(pooling.to_weights(torch.tanh(pooling.from_frame(frames) + pooling.from_context(context))).numpy())
    mean = np.average(frames, axis=0, weights=weights)
    deviation = np.sqrt(np.average(frames.numpy() ** 2, axis=0, weights=weights) - mean**2)
    assert np.allclose(pooling(frames[None], None)[0], np.hstack([mean, deviation]), atol=1e-4)


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_an_embedding_does_not_depend_on_its_batch(name):
    embedder, rng = Embedder(Network(NetworkConfig(**SMALL_NETWORKS[name]), 30).eval()), np.random.default_rng(0)
    utterances = [
        (str(n), rng.normal(size=(frames, 30)).astype("f")) for n, frames in enumerate([200, 3, 197, 200, 193])
    ]
    for (key, together), utterance in zip(embedder(utterances), utterances, strict=True):
        [(own_key, alone)] = embedder([utterance])
        assert key == own_key and relative_error(together, alone) < 1e-5


def test_pooling_noise_is_for_training_only():
    network = Network(NetworkConfig(**SMALL_NETWORKS["xvector"], pooling_noise=0.1), 30)
    features = torch.randn(2, 50, 30)
    assert not torch.equal(network(features), network(features))
    assert torch.equal(network.eval()(features), network(features))


def test_crops_are_evenly_spaced():
    assert [crop[[0, -1]].tolist() for crop in evenly_spaced_crops(np.arange(100), 3, 20)] == [
        [0, 19],
        [40, 59],
        [80, 99],
    ]


@pytest.mark.parametrize("join", ["concatenate", "compare"])
def test_a_relation_score_does_not_depend_on_its_batch(join):
    scorer, vectors = (
        RelationScorer(RelationModule(6, 16, join)),
        np.random.default_rng(0).normal(size=(5, 6)).astype("f"),
    )
    matrix = scorer.matrix(vectors, vectors)
    assert scorer.pairs(vectors[1:2], vectors[3:4])[0] == pytest.approx(matrix[1, 3], abs=1e-6) and matrix.std() > 1e-3


def test_a_correcting_relation_module_starts_as_the_cosine_and_can_leave_it():
    module, (support, query) = RelationModule(6, 16, "correct"), torch.randn(2, 20, 6)
    cosines = torch.cosine_similarity(support, query)
    assert (module(support, query) - 10 * cosines).std() < 1e-5
    module(support, query).square().sum().backward()
    assert module.layers[-1].weight.grad.abs().max() > 0


@pytest.mark.parametrize(
    "options", [MfccOptions(dither=0.0), FbankOptions(dither=0.0), FbankOptions(dither=0.0, use_energy=True)]
)
@pytest.mark.parametrize("window", [30, 300])
def test_batch_features_equal_the_numpy_ones(options, window):
    wave = speech_like().astype("f")
    expected = sliding_cmn(FeatureExtractor(options)([wave])[0], window)
    assert np.abs(BatchFeatures(options, window)(torch.from_numpy(wave)[None])[0].numpy() - expected).max() < 5e-3


@pytest.mark.parametrize("options", [MfccOptions(dither=0.0), FbankOptions(dither=0.0, use_energy=True)])
def test_the_first_channel_term_is_a_change_of_gain(options):
    extract, wave = FeatureExtractor(options), speech_like().astype("f")
    assert np.allclose(extract([np.e * wave])[0] - extract([wave])[0], channel_basis(options, 1, 0)[0], atol=0.01)


@pytest.mark.parametrize("axis", [1, 2])
def test_masks_are_one_band_of_bounded_width(axis):
    masked = mask_bands(torch.ones(300, 20, 20), axis, 5, torch.zeros(20)) == 0
    bands = masked.all(dim=3 - axis)
    assert torch.equal(bands, masked.any(dim=3 - axis)) and set(bands.sum(dim=1).tolist()) == {0, 1, 2, 3, 4, 5}
    assert (bands.int().diff(dim=1).abs().sum(dim=1) <= 2).all() and bands.any(dim=0).all()


@pytest.mark.parametrize("step", [2, 3, 4])
@pytest.mark.parametrize("shapes", [[(5, 1), (3, 2), (3, 3), (1, 1)], [(3, 1), (3, 3), (1, 1)], [(3, 2), (2, 4)]])
def test_a_frame_step_gives_those_frames_of_the_whole_output(step, shapes):
    tdnn, features = Tdnn(4, [(8, *shape) for shape in shapes]).eval(), torch.randn(2, 50, 4)
    tdnn.frame_step = step
    whole = tdnn(features)
    assert whole.shape[1] == 51 - tdnn.context
    tdnn.training = True  # Its layers keep their stored batch-norm statistics.
    torch.testing.assert_close(tdnn(features), whole[:, ::step])
    for layer in tdnn:
        layer.training = True  # Now they splice their frames, as in training on a CPU.
    torch.testing.assert_close(tdnn(features), whole[:, ::step])
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(tdnn(features).float(), whole[:, ::step], atol=0.02, rtol=0.02)
