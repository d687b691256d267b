"""The published architectures as encoders of our own."""

from pathlib import Path

import numpy as np
import pytest
import torch

from pyspk.convert.onnx_export import export_onnx
from pyspk.features.frontend import PREPARED, WHOLE_UTTERANCE, Frontend
from pyspk.features.options import DecibelFbankOptions, UnitFbankOptions
from pyspk.model.card import ModelCard
from pyspk.model.weights import save_model
from pyspk.nn.config import NetworkConfig
from pyspk.nn.frontend import BatchFeatures, channel_basis
from pyspk.nn.network import Network
from pyspk.util.errors import UserError
from tests.helpers import speech_like

SMALL = {
    "resnet": {"channels": 4, "blocks": [1, 2], "squeeze_excitation": True, "pooling": "mqmha", "heads": 4},
    "redimnet": {"size": "b0"},
    "campplus": {"head_channels": 4, "channels": 16, "growth": 8, "blocks": [2, 1]},
    "ecapa-wespeaker": {"channels": 16},
    "ecapa-speechbrain": {"channels": 16},
    "xvector-speechbrain": {"layers": [[16, 5, 1], [16, 3, 3], [32, 1, 1]]},
}


def small(encoder):
    torch.manual_seed(0)
    return Network(NetworkConfig(encoder=encoder, dense=[16], **SMALL[encoder]), 24)


@pytest.mark.parametrize("encoder", SMALL)
def test_it_learns_from_scratch(encoder):
    network, labels = small(encoder), torch.arange(8) % 4
    voices, optimiser = torch.randn(4, 1, 24), torch.optim.Adam(network.parameters(), 0.02)
    losses = []
    for _ in range(20):
        with torch.autocast("cpu", torch.bfloat16):
            outputs = network(voices[labels] + torch.randn(8, 20, 24))
        losses.append(torch.nn.functional.cross_entropy(5 * outputs, labels))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.3 * losses[0] and all(weight.grad is not None for weight in network.parameters())


@pytest.mark.parametrize("encoder", ["campplus", "resnet", "redimnet"])
def test_its_onnx_graph_takes_any_length(encoder):
    network = small(encoder)
    save_model(Path("model"), ModelCard(network.config, 24, PREPARED, 3, 10_000), network.state_dict())
    assert export_onnx(Path("model"), Path("model.onnx")) < 1e-4


@pytest.mark.parametrize(("options", "edge"), [(UnitFbankOptions(), 0), (DecibelFbankOptions(), 200)])
def test_training_computes_the_same_features(options, edge):
    wave = np.concatenate([speech_like(4), np.zeros(800)]).astype("f")
    frontend = Frontend(options, None, WHOLE_UTTERANCE)
    [found] = BatchFeatures(options, WHOLE_UTTERANCE)(torch.from_numpy(np.pad(wave, edge))[None])
    assert np.allclose(found, frontend.from_audio([wave]), atol=5e-3)
    assert frontend.from_audio([]).shape == (0, 80)


def test_a_change_of_gain_in_decibels():
    options, wave = DecibelFbankOptions(), speech_like().astype("f")
    louder, plain = (options.extractor()([gain * wave])[0] for gain in (np.e, 1))
    assert np.allclose(louder - plain, channel_basis(options, 1, 0)[0], atol=0.01)


@pytest.mark.parametrize(
    ("settings", "bins", "millions", "within"),
    [
        # WeSpeaker's table of results.
        ({"encoder": "resnet", "bottleneck": False}, 80, 6.63, 0.01),
        ({"encoder": "resnet", "blocks": [6, 16, 48, 3]}, 80, 23.79, 0.01),
        ({"encoder": "resnet", "blocks": [10, 20, 64, 3]}, 80, 28.62, 0.01),
        # The sizes of ReDimNet as WeSpeaker publishes them. The paper has 1.0, 2.2, 4.7, 3.0, 6.3, 9.2 and 15.0.
        ({"encoder": "redimnet", "size": "b0"}, 60, 1.0, 0.05),
        *(
            ({"encoder": "redimnet", "size": f"b{number}"}, 72, millions, 0.05)
            for number, millions in enumerate([2.1, 4.9, 3.2, 6.4, 7.65, 15.0], start=1)
        ),
    ],
)
def test_the_published_number_of_parameters(settings, bins, millions, within):
    with torch.device("meta"):
        network = Network(NetworkConfig(**settings), bins)
    assert sum(weight.numel() for weight in network.parameters()) / 1e6 == pytest.approx(millions, abs=within)


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [({}, 10_304), ({"heads": 8, "queries": 2, "attention_channels": 64, "channel_weights": True}, 661_504)],
)
def test_mqmha_has_as_many_parameters_as_wespeakers(settings, parameters):
    """Counted in its MQMHASTP on a ResNet34's 2,560 channels, with the paper's settings and with its own."""
    pooling = NetworkConfig(pooling="mqmha", **settings).chosen("pooling").build("mqmha", 2560)
    assert sum(weight.numel() for weight in pooling.parameters()) == parameters


def test_mqmha_against_the_papers_formulas():
    pooling = NetworkConfig(pooling="mqmha", heads=2, queries=3).chosen("pooling").build("mqmha", 8)
    frames, vectors = torch.randn(9, 8), pooling.attention[0].weight.detach().view(2, 3, 4)
    means, deviations = [], []
    for head in range(2):
        for query in vectors[head]:
            values = frames[:, head::2]
            weights = (values @ query).softmax(dim=0)
            means.append(weights @ values)
            deviations.append((weights @ values**2 - means[-1] ** 2).sqrt())
    assert torch.allclose(pooling(frames[None], None)[0], torch.cat(means + deviations), atol=1e-5)


def test_sizes_that_do_not_fit_are_refused():
    with pytest.raises(UserError, match="72 bins"):
        Network(NetworkConfig(encoder="redimnet", size="b1"), 80)
    with pytest.raises(UserError, match="16 heads must divide"):
        Network(NetworkConfig(pooling="mqmha"), 30)
    with pytest.raises(UserError, match="500,000,000 weights"):
        NetworkConfig.parse({"encoder": "resnet", "channels": 256, "blocks": [200] * 4}, "config")
