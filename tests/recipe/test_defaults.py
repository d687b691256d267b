"""The config that a run gets when it is given none."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from pyspk.config.files import find_conf
from pyspk.config.loading import parse_override
from pyspk.data.opening import open_data
from pyspk.recipe import defaults
from pyspk.training.recipe_config import load_config


def chosen(monkeypatch, init=None, gpu=False, **changes):
    survey = {"speakers": 300, "speakers_with_several": 300, "hours": 6, "clip_seconds": 8, "rate": 16000} | changes
    monkeypatch.setattr(defaults.Survey, "of", lambda data: defaults.Survey(**survey))
    monkeypatch.setattr(defaults, "has_nvidia_gpu", lambda: gpu)
    default = defaults.choose_default(None, init)
    return default.config, load_config(find_conf(default.config), [*map(parse_override, default.changes)])


def test_the_survey_measures_the_audio():
    for number in range(12):
        Path(f"data/{number % 3}").mkdir(parents=True, exist_ok=True)
        soundfile.write(f"data/{number % 3}/{number}.wav", np.full(12000, 0.1), 8000)
    assert defaults.Survey.of(open_data(Path("data"))) == defaults.Survey(3, 3, pytest.approx(18 / 3600), 1.5, 8000)


def test_telephone_audio_keeps_its_rate_and_short_clips_are_used(monkeypatch):
    _, config = chosen(monkeypatch, rate=8000, clip_seconds=0.6)
    assert config.features.options().rate == 8000
    assert config.egs.min_frames <= 20 and config.train.batch.chunk_frames[1] <= 30
    assert max(config.train.projection.chunk_frames, config.backend.chunk_frames) <= 50
    assert chosen(monkeypatch, init=Path("parent"), clip_seconds=0.6)[1].train.projection is None


@pytest.mark.parametrize(("gpu", "name"), [(False, "cpu.yaml"), (True, "gpu.yaml")])
def test_a_large_corpus_trains_longer_and_gets_few_copies(monkeypatch, gpu, name):
    usual = chosen(monkeypatch, gpu=gpu)[1]
    found, config = chosen(monkeypatch, gpu=gpu, hours=2000, speakers=6000)
    assert found == name and config.augment.all_speeds == [1] and config.augment.copies == 1
    assert config.train.steps is None or config.train.steps > 2 * usual.train.steps


@pytest.mark.parametrize(("speakers", "trains", "heads"), [(6, False, 0), (60, True, 0), (300, True, 2)])
def test_adapting_does_what_the_speakers_can_support(monkeypatch, speakers, trains, heads):
    _, config = chosen(monkeypatch, init=Path("parent"), speakers=speakers, speakers_with_several=speakers)
    assert (config.train.steps > 0, config.augments_features, len(config.heads)) == (trains, trains, heads)


def test_episodes_are_sized_for_the_clips_and_the_device(monkeypatch):
    def episodes(**survey):
        config = chosen(monkeypatch, init=Path("parent"), speakers_with_several=1000, **survey)[1]
        protonet, relation = config.protonet, config.relation
        assert (protonet.batch, protonet.steps) == (relation.batch, relation.steps) and not protonet.freeze_frames
        return protonet.steps, protonet.batch.speakers[1], protonet.batch.chunk_frames[1]

    long, short, on_gpu = episodes(), episodes(clip_seconds=1), episodes(gpu=True)
    assert short[2] < long[2] / 2 and np.prod(short) == pytest.approx(np.prod(long), rel=0.05)
    assert on_gpu[0] > 10 * long[0] and on_gpu[1] > long[1]


def test_adapting_sets_enough_validation_speakers_aside(monkeypatch):
    assert chosen(monkeypatch, init=Path("parent"), speakers_with_several=60)[1].data.valid_speakers == 20
