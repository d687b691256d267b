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
from tests.helpers import speech_like

SMALL = {
    "campplus": {"head_channels": 4, "channels": 16, "growth": 8, "blocks": [2, 1]},
    "ecapa-wespeaker": {"channels": 16},
    "ecapa-speechbrain": {"channels": 16},
    "xvector-speechbrain": {"layers": [[16, 5, 1], [16, 3, 3], [32, 1, 1]]},
}


def small(encoder):
    torch.manual_seed(0)
    return Network(NetworkConfig(encoder=encoder, dense=[16], **SMALL[encoder]), 30)


@pytest.mark.parametrize("encoder", SMALL)
def test_it_learns_from_scratch(encoder):
    network, labels = small(encoder), torch.arange(8) % 4
    voices, optimiser = torch.randn(4, 1, 30), torch.optim.Adam(network.parameters(), 0.02)
    losses = []
    for _ in range(20):
        with torch.autocast("cpu", torch.bfloat16):
            outputs = network(voices[labels] + torch.randn(8, 20, 30))
        losses.append(torch.nn.functional.cross_entropy(5 * outputs, labels))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.3 * losses[0] and all(weight.grad is not None for weight in network.parameters())


def test_campplus_in_onnx_takes_any_number_of_segments():
    network = small("campplus")
    save_model(Path("model"), ModelCard(network.config, 30, PREPARED, 3, 10_000), network.state_dict())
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
