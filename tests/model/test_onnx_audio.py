from pathlib import Path

import numpy as np
import pytest
import torch

from pyspk.data.demo import example_speech
from pyspk.features.frontend import PREPARED, WHOLE_UTTERANCE, Frontend
from pyspk.features.options import VOXCELEB_VAD, DecibelFbankOptions, FbankOptions, MfccOptions, UnitFbankOptions
from pyspk.features.silero import SileroOptions
from pyspk.model.card import ModelCard
from pyspk.model.weights import save_model
from pyspk.nn.config import NetworkConfig
from pyspk.nn.embedder import Embedder
from pyspk.nn.network import Network
from pyspk.util.onnx_sessions import open_session
from tests.helpers import SMALL_NETWORKS, relative_error

FRONTENDS = {
    "kaldi": Frontend(MfccOptions(snip_edges=False), VOXCELEB_VAD, 300),
    "odd": Frontend(MfccOptions(sample_frequency=8000, htk_compat=True, use_energy=False), None, 41),
    "energy": Frontend(FbankOptions(use_energy=True, raw_energy=False, use_power=False), VOXCELEB_VAD, 0),
    "silero": Frontend(UnitFbankOptions(), SileroOptions(), WHOLE_UTTERANCE),
    "speechbrain": Frontend(DecibelFbankOptions(), None, WHOLE_UTTERANCE),
}


def saved(frontend, dim):
    torch.manual_seed(0)
    network = Network(NetworkConfig(**SMALL_NETWORKS["xvector"]), dim).eval()
    save_model(Path("model"), ModelCard(network.config, dim, frontend, 25, 10000), network.state_dict())
    return network


@pytest.mark.parametrize("name", FRONTENDS)
def test_the_graph_embeds_audio_as_pyspk_does(cli, name):
    frontend = FRONTENDS[name]
    embedder = Embedder(saved(frontend, frontend.features.dim))
    cli("export", "--format", "onnx-audio", "model", "model.onnx")
    session = open_session(Path("model.onnx").read_bytes())
    assert session.get_modelmeta().custom_metadata_map["sample_rate"] == str(frontend.features.rate)
    *_, first, second = example_speech(6)
    silence = np.zeros(20_000, "f")
    speech = np.concatenate([silence, first, silence, second / 4])
    assert len(frontend.from_audio([speech])) > 100
    for wave in (speech, first[:2500], first[:50], silence):
        features = frontend.from_audio([wave])
        found, speech_frames = session.run(None, {"audio": wave / 32768})
        assert speech_frames == len(features)
        if len(features):
            assert relative_error(found, next(embedder([("", features)]))[1]) < 1e-3
        else:
            assert np.isnan(found).all()


def test_a_model_that_takes_no_audio_is_refused(cli):
    saved(PREPARED, 30)
    cli.refuses("export", "--format", "onnx-audio", "model", "model.onnx", saying="set-features")
