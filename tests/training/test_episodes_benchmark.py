"""The comparison of episodes with classification gives both the same compute."""

from benchmarks.episodes import as_classification, changed
from pyspk.config.files import find_conf
from pyspk.training.recipe_config import load_config


def test_classification_differs_only_in_its_loss_and_its_sampling():
    episodes = changed(load_config(find_conf("adapt.yaml")), ["protonet.loss.initial_scale=30", "protonet.steps=7"])
    ours, baseline = episodes.protonet, as_classification(episodes).protonet
    assert {key for key, value in ours.as_json().items() if baseline.as_json()[key] != value} == {"loss", "batch"}
    assert (baseline.loss.name, baseline.steps, baseline.batch.size) == ("aam-softmax", 7, 48 * 2)
    assert (baseline.batch.chunk_frames, baseline.batch.pad) == (ours.batch.chunk_frames, ours.batch.pad)
