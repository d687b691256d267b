"""Using models on a GPU. These need no Kaldi, network or recorded speech."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.inputs import random_segmentation
from pyspk.data.demo import example_speech
from pyspk.features.frontend import PREPARED
from pyspk.inference.extractor import Extractor
from pyspk.inference.local_speakers import SegmentationNetwork
from pyspk.model.card import ModelCard
from pyspk.model.weights import save_model
from pyspk.nn.encoders import ENCODERS
from tests.helpers import ROOT, relative_error, wav
from tests.nn import test_pretrained
from tests.nn.test_padding import network_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def assert_as_on_the_cpu(inputs):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.max_memory_allocated()
    found, expected = (dict(Extractor(Path("model"), device)(inputs)) for device in ("auto", "cpu"))
    assert torch.cuda.max_memory_allocated() > before
    assert max(relative_error(found[key], expected[key]) for key in expected) < 1e-4


@pytest.mark.parametrize("encoder", [name for name in ENCODERS.entries if ":" not in name])
def test_padded_batches_in_a_program_that_has_set_its_precision(encoder, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")
    network, rng = network_of(encoder), np.random.default_rng(0)
    save_model(Path("model"), ModelCard(network.config, 16, PREPARED, 25, 10_000), network.state_dict())
    assert_as_on_the_cpu([(str(frames), rng.standard_normal((frames, 16), np.float32)) for frames in range(196, 208)])


@pytest.mark.parametrize("family", ["whisper", "wavlm"])
def test_a_pretrained_front_end(family):
    test_pretrained.publish(family)
    card = test_pretrained.save(test_pretrained.build(family), family)
    assert_as_on_the_cpu([("speech", card.frontend.from_audio([test_pretrained.WAVE]))])


def test_the_segmentation_network():
    graph = random_segmentation(Path("segmentation.onnx"))
    on_gpu, chunks = SegmentationNetwork(graph, "cuda"), [wave[:160_000] / 32768 for wave in example_speech(3)]
    del on_gpu._session
    assert on_gpu(chunks) == pytest.approx(SegmentationNetwork(graph)(chunks), abs=1e-4)


def test_diarization(cli):
    shutil.copytree(ROOT / "tests/formats/v1/model", "model")
    speech = wav("speech.wav", np.concatenate(example_speech(4)) / 32768)
    for device in ("cpu", "cuda"):
        cli("diarize", "--device", device, "--segmentation", "silero", "model", speech, f"{device}.rttm")
    assert Path("cuda.rttm").read_text() == Path("cpu.rttm").read_text() != ""
