import numpy as np
import pytest

from pyspk.evaluation.selection import HeldOut, choose
from pyspk.features.options import VOXCELEB_VAD
from pyspk.features.silero import SileroOptions
from pyspk.training.recipe_config import load_config
from pyspk.util.errors import UserError
from tests.helpers import ROOT, write


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("conf/*.yaml"), *ROOT.glob("egs/*/conf/*.yaml")]), ids=lambda p: p.stem
)
def test_shipped_configs_load_and_round_trip(path, tmp_path):
    config = load_config(path)
    config.write(tmp_path / "copy.yaml")
    assert load_config(tmp_path / "copy.yaml") == config and config.features.options().dim >= 30
    assert config.features.vad_options() in (VOXCELEB_VAD, SileroOptions(), None)


def test_yaml_as_editors_save_it():
    config = load_config(write("c.yaml", "\ufefftrain:\r\n\tlearning_rate:  3e-4 \r\n\r\n\tbatch:\r\n\t\tsize: 8"))
    assert (config.train.learning_rate, config.train.batch.size) == (3e-4, 8)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("train: {epochs: 1}\ntrain: {steps: 2}\n", "c.yaml:2: .*duplicate key 'train'"),
        ("trian: {}", "Did you mean 'train'"),
        ("train: {epochs: many}", "train.epochs"),
        ("train: [\n", "c.yaml:2"),
        (b"# caf\xe9", "c.yaml:1: .*UTF-8"),
        ("base: c.yaml", "its own base"),
        ("finetune: {epoch: 1}", "Did you mean 'epochs'"),
        ("augment: {reverb: 0.5}", "unused"),
    ],
)
def test_bad_configs(content, words):
    with pytest.raises(UserError, match=words):
        load_config(write("c.yaml", content))


def test_the_preferred_system_yields_only_to_a_clearly_better_one():
    rng = np.random.default_rng(0)
    first, second = (side // 8 for side in np.triu_indices(80, 1))
    valid, noise = HeldOut(None, None, first == second, (first, second), 0), rng.normal(size=len(first))
    preferred = noise + 2 * valid.is_target
    for_one_speaker = preferred + 9 * (valid.is_target & (first < 2))
    assert (
        choose(lambda: {"a": preferred, "b": noise + 2.05 * valid.is_target, "c": for_one_speaker}, "a", valid) == "a"
    )
    assert choose(lambda: {"a": preferred, "b": noise + 3 * valid.is_target}, "a", valid) == "b"
