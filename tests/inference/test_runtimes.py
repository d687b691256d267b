import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pyspk.convert import onnx_graph
from pyspk.features.frontend import PREPARED, Frontend
from pyspk.features.options import FbankOptions
from pyspk.inference.extractor import Extractor
from pyspk.inference.graphs import CACHE_FOLDER
from pyspk.model.card import ModelCard
from pyspk.model.weights import save_model
from pyspk.nn.config import NetworkConfig
from pyspk.nn.embedder import Embedder
from pyspk.nn.network import Network
from pyspk.util.errors import UserError
from tests.helpers import ROOT, SMALL_NETWORKS, relative_error, speech_like

_rng = np.random.default_rng(0)
UTTERANCES = [(str(frames), _rng.normal(size=(frames, 30)).astype("f")) for frames in (150, 3, 150, 149, 701)]


def saved(directory, name="xvector", seed=0):
    torch.manual_seed(seed)
    network = Network(NetworkConfig(**SMALL_NETWORKS[name]), 30).eval()
    save_model(Path(directory), ModelCard(network.config, 30, PREPARED, 5, 300), network.state_dict())
    return network


def embeds_as(extractor, network, layer=None):
    pairs = zip(extractor(UTTERANCES), Embedder(network, 5, 300, layer)(UTTERANCES), strict=True)
    return all(key == same and relative_error(found, expected) < 1e-4 for (key, found), (same, expected) in pairs)


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_onnx_runtime_agrees_with_torch(name, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    network = saved("model", name)
    assert embeds_as(Extractor(Path("model"), "cpu"), network)
    assert Path("model", CACHE_FOLDER, "layer0.fp32").is_file()


def test_wide_tdnn_layers_give_the_same_through_winograd():
    """The lengths end at every place in a block of tiles, and two rows share each batch."""
    torch.manual_seed(0)
    layers = [[256, 3, 1], [256, 3, 1], [256, 3, 3], [256, 5, 2], [16, 1, 1]]
    network = Network(NetworkConfig(layers=layers, dense=[8], embedding_layer=-1), 30).eval()
    save_model(Path("model"), ModelCard(network.config, 30, PREPARED, 5, 300), network.state_dict())
    utterances = [(str(number), _rng.normal(size=(19 + number // 2, 30)).astype("f")) for number in range(28)]
    found, expected = (dict(embed(utterances)) for embed in (Extractor(Path("model"), "cpu"), Embedder(network, 5)))
    assert max(relative_error(found[key], expected[key]) for key in expected) < 1e-4
    assert b"winograd" in Path("model", CACHE_FOLDER, "layer-1.fp32").read_bytes()


def test_a_stale_foreign_or_damaged_graph_is_never_used():
    model, cached = Path("model"), Path("model", CACHE_FOLDER, "layer0.fp32")
    first = saved(model)
    loaded = Extractor(model, "cpu")
    second = saved(model, seed=1)
    assert embeds_as(Extractor(model, "cpu"), second) and embeds_as(loaded, first)
    assert embeds_as(Extractor(model, "cpu", layer=1), second, layer=1)
    shutil.copy(cached.with_name("layer1.fp32"), cached)
    assert embeds_as(Extractor(model, "cpu"), second)
    content = cached.read_bytes()
    cached.write_bytes(content[:20_000] + bytes(4_000) + content[24_000:])
    assert embeds_as(Extractor(model, "cpu"), second)


@pytest.mark.parametrize("obstacle", ["file", "link"])
def test_a_directory_that_takes_no_cache_builds_its_graph_once(obstacle, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    network, cache, elsewhere = saved("model"), Path("model", CACHE_FOLDER), Path("elsewhere").absolute()
    elsewhere.mkdir()
    cache.touch() if obstacle == "file" else cache.symlink_to(elsewhere)  # Permissions would not stop root.
    assert embeds_as(Extractor(Path("model"), "cpu"), network)
    assert not any(elsewhere.iterdir())
    [folder] = Path("cache/pyspk/graphs").iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    monkeypatch.delattr(onnx_graph, "network_graph")
    assert embeds_as(Extractor(Path("model"), "cpu"), network)


def test_a_network_that_will_not_export_runs_on_torch(monkeypatch):
    network = saved("model")
    monkeypatch.setattr(onnx_graph, "TOLERANCE", -1)
    assert embeds_as(Extractor(Path("model"), "cpu"), network)
    assert not Path("model", CACHE_FOLDER).exists()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_loading_leaves_torch_as_it_was(precision):
    saved("model")
    state = torch.get_rng_state()
    list(Extractor(Path("model"), "cpu", precision)(UTTERANCES))
    assert torch.equal(torch.get_rng_state(), state)


SERVICE = """
import os, signal, sys, numpy as np, pathlib
from pyspk.inference.extractor import Extractor
extractor = Extractor(pathlib.Path("model"), "cpu", sys.argv[1])
inputs = [("", np.ones((frames, 30), "f")) for frames in (300, 299, 298, 297)]
list(extractor(inputs))
if os.fork() == 0:
    signal.alarm(20)
    list(extractor(inputs))
    sys.exit(0)
print(os.wait()[1], "torch" in sys.modules)
"""


@pytest.mark.parametrize(("precision", "imports_torch"), [("fp32", False), ("bf16", True)])
def test_a_service_may_fork_and_a_cached_graph_needs_no_torch(precision, imports_torch):
    saved("model")
    Extractor(Path("model"), "cpu")
    environment = os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(ROOT)}
    del environment["ORT_DISABLE_TELEMETRY"]  # The service must see to that itself.
    output = subprocess.check_output([sys.executable, "-c", SERVICE, precision], env=environment, text=True)
    assert output.split() == ["0", str(imports_torch)]


INT8_NETWORKS = SMALL_NETWORKS | {
    "campplus": {"encoder": "campplus", "head_channels": 8, "channels": 16, "blocks": [2, 2]},
    "wide": {"layers": [[256, 3, 1], [256, 3, 2], [16, 1, 1]], "dense": [8]},
}


@pytest.mark.parametrize("name", INT8_NETWORKS)
def test_int8_is_close_to_float32_whatever_the_batch(name):
    torch.manual_seed(0)
    network = Network(NetworkConfig(**INT8_NETWORKS[name]), 30)
    for layer in network.encoder.blocks[1].layers if name == "campplus" else ():
        norm = layer.bottleneck[0]  # Channels that fall, that are constant, and that the ReLU always or never passes.
        norm.weight.data[:8] = torch.tensor([-1, -0.5, 0, 0, 0.01, -0.01, 0.01, -2])
        norm.bias.data[:8] = torch.tensor([0, 0.3, 1, -1, 1, 1, -1, -1])
    frontend = Frontend(FbankOptions(num_mel_bins=30), None, 300)
    inputs = [("", frontend.from_audio([speech_like(2, seed=seed)])) for seed in range(4)]
    for _ in range(20):  # Batch norms must know the data, or biases would hide any error.
        network(torch.from_numpy(np.stack([features for _, features in inputs])))
    save_model(Path("model"), ModelCard(network.config, 30, frontend, 25, 10_000), network.state_dict())
    exact, rounded = (Extractor(Path("model"), "auto", precision, layer=-1) for precision in ("fp32", "int8"))
    for (_, expected), (_, found), utterance in zip(exact(inputs), rounded(inputs), inputs, strict=True):
        assert 1e-5 < relative_error(found, expected) < 0.15
        assert np.array_equal(found, next(rounded([utterance]))[1])
    with pytest.raises(UserError, match="on a CPU"):
        Extractor(Path("model"), "cuda", "int8")
