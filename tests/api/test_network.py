import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pyspk
from tests.helpers import ROOT, relative_error, speech_like

STORED = ROOT / "tests" / "formats"


@pytest.fixture
def model():
    return pyspk.load(shutil.copytree(STORED / "v1/model", "model"))


def test_features_embed_as_their_audio_does(model):
    recordings = [speech_like(), speech_like(2, seed=1)]
    expected, features = model.embed(recordings), [model.features(audio) for audio in recordings]
    assert relative_error(model.embed_features(features), expected) < 1e-5
    for form in (features[0].astype(float), features[0].tolist(), torch.tensor(features[0])):
        assert relative_error(model.embed_features(form), expected[0]) < 1e-5
    assert model.embed_features(np.stack([features[0]] * 3)).shape == (3, expected.shape[1])
    for wrong in (features[0].T, features[0][0], features[0][:0], [], 3, "a.wav"):
        with pytest.raises(pyspk.UserError, match="shape"):
            model.embed_features(wrong)


def test_the_torch_network_gives_the_embedding_with_gradients(model):
    features = torch.tensor(model.features(speech_like())[None], requires_grad=True)
    embedding = model.network().embed(features)
    assert relative_error(embedding[0].detach(), model.embed(speech_like())) < 1e-4
    embedding.sum().backward()
    assert features.grad.abs().sum() > 0
    shutil.copytree(STORED / "v2/silero_model", Path("model"), dirs_exist_ok=True)
    with pytest.raises(pyspk.UserError, match="replaced"):
        model.network()
