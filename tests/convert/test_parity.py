"""Imported models against what their publishers' code computed."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from pyspk.convert.provenance import Provenance
from pyspk.convert.sources import import_model
from pyspk.features.options import read_feature_conf
from pyspk.inference.extractor import Extractor
from pyspk.inference.graphs import load_graph
from pyspk.model.card import ModelCard
from pyspk.model.weights import load_network
from tests.convert import published
from tests.helpers import ROOT, relative_error

EXPECTED = dict(np.load(published.EXPECTED))
TOLERANCE = 1e-4


def errors(model, expected_as, frontend=None):
    """Relative errors of the embeddings, and of the features where those were frozen."""
    frontend = dataclasses.replace(frontend or ModelCard.read(model).frontend, vad=None)
    inputs = {
        clip: frontend.from_audio(np.array_split(wave.astype("f"), 7)) for clip, wave in published.clips().items()
    }
    found = {f"features/{expected_as}/{clip}": features for clip, features in inputs.items()}
    found |= {f"{expected_as}/{clip}": vector for clip, vector in Extractor(model, "cpu")(inputs.items())}
    return {key: relative_error(values, EXPECTED[key]) for key, values in found.items() if key in EXPECTED}


@pytest.mark.parametrize("name", published.MODELS)
def test_features_and_embeddings_equal_the_publishers(name):
    published.publish(name, "source")
    import_model("source", model := Path("model"))
    found = errors(model, name)
    print(name, found)
    assert len(found) >= 3 and max(found.values()) < TOLERANCE, found
    # Random weights could have drowned the input, and then any front end would pass.
    assert relative_error(EXPECTED[f"{name}/pause"], EXPECTED[f"{name}/long"]) > 100 * TOLERANCE
    card = ModelCard.read(model)
    if name in published.PYTORCH_XVECTORS:
        assert card.frontend.features == read_feature_conf("mfcc", ROOT / "conf/mfcc.conf")
    if name == "xvectors-relation":
        scores = load_network(model, card).relation(*torch.from_numpy(published.RELATION_PAIRS))
        assert relative_error(scores.detach(), EXPECTED["relation-module"]) < TOLERANCE


def test_the_real_campplus():
    if not (weights := os.environ.get("PYSPK_CAMPPLUS")):
        lacking = pytest.fail if os.environ.get("PYSPK_REQUIRE_ALL") else pytest.skip
        lacking("needs real weights: set PYSPK_CAMPPLUS to 3D-Speaker's campplus_cn_en_common.pt")
    import_model(weights, model := Path("model"))
    assert Provenance.read(model).sha256.startswith("92f29b94e6948786")
    found = errors(model, "real-campplus")
    print(found)
    assert len(found) == 4 and max(found.values()) < TOLERANCE, found

    # The same as an ONNX file that says no more about itself than sherpa-onnx's do.
    graph = onnx.load_from_string(load_graph(model, ModelCard.read(model), 0, "fp32"))
    onnx.helper.set_model_props(graph, {"framework": "3d-speaker", "sample_rate": "16000", "normalize_samples": "1"})
    onnx.save(graph, "campplus.onnx")
    import_model("campplus.onnx", Path("graph"))
    assert max(errors(Path("graph"), "real-campplus").values()) < TOLERANCE
