"""Unequal lengths in one batch."""

import numpy as np
import pytest
import torch

from pyspk.nn.config import NetworkConfig
from pyspk.nn.embedder import Embedder
from pyspk.nn.encoders import ENCODERS
from pyspk.nn.network import Network
from tests.convert.published import random_tensor
from tests.helpers import relative_error

TDNN = {"layers": [[8, 5, 1], [8, 3, 3], [16, 1, 1]]}
SMALL = {
    "none": {},
    "campplus": {"head_channels": 4, "channels": 16, "growth": 8, "blocks": [2, 1]},
    "redimnet": {"size": "b0"},
    "rescnn": {"channels": 2},
    "resnet": {"channels": 4, "blocks": [1, 2], "pooling": "mqmha", "heads": 4},
    "resnet34": {"channels": 4, "squeeze_excitation": True},
}


def settings(encoder):
    return TDNN if encoder.startswith("xvector") else {"channels": 16} if "ecapa" in encoder else SMALL[encoder]


def network_of(encoder, **changes):
    """Batch norms get a shift, or padding would stay zero whether it is masked or not."""
    network = Network(NetworkConfig(encoder=encoder, dense=[8], **settings(encoder) | changes), 16).eval()
    network.load_state_dict({name: random_tensor(name, tensor.shape) for name, tensor in network.state_dict().items()})
    return network


@pytest.mark.parametrize(
    ("encoder", "changes"),
    [*((name, {}) for name in ENCODERS.entries if ":" not in name), ("redimnet", {"size": "b3"})],
)
@torch.no_grad()
def test_padding_changes_no_embedding(encoder, changes):
    """CAM++ has a second segment from 201 frames, and mirrored edges need care one frame before the end."""
    network, lengths = network_of(encoder, **changes), [33, 32, 17] if changes else [205, 204, 199, 40]
    features = torch.randn(len(lengths), lengths[0], 16, generator=torch.Generator().manual_seed(0))
    together = network.embed(features, torch.tensor(lengths))
    for row, length in enumerate(lengths):
        assert relative_error(together[row], network.embed(features[row : row + 1, :length])[0].numpy()) < 1e-5


def test_similar_lengths_share_a_batch(monkeypatch):
    embedder, rng = Embedder(network_of("ecapa")), np.random.default_rng(0)
    utterances = [(str(length), rng.standard_normal((length, 16), np.float32)) for length in range(96, 101)]
    alone = [dict(embedder([utterance]))[utterance[0]] for utterance in utterances]
    sizes, embed = [], embedder.embed_batches
    monkeypatch.setattr(embedder, "embed_batches", lambda batches: sizes.extend(map(len, batches)) or embed(batches))
    assert relative_error([vector for _, vector in embedder(utterances)], alone) < 1e-5 and sizes == [5]
