"""Impostors are rejected, on real speech: whatever the level, after a tone, and on the telephone."""

import dataclasses
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soxr

import pyspk
from pyspk.features.options import VOXCELEB_VAD
from pyspk.inference.analysis import analyse
from pyspk.inference.decision import Decider
from pyspk.model.card import ModelCard
from pyspk.scoring.calibration import Calibration
from tests.helpers import relative_error

RATE = 16000
KEY_TONE = (0.15 * np.sin(2 * np.pi / RATE * np.outer([770, 1336], np.arange(12000))).sum(axis=0)).astype(np.float32)


def telephone(wave):
    band = scipy.signal.butter(4, [300, 3400], "bandpass", fs=RATE, output="sos")
    return soxr.resample(soxr.resample(scipy.signal.sosfilt(band, wave).astype(np.float32), RATE, 8000), 8000, RATE)


CHANGES = {
    "clean": lambda wave: wave,
    "quiet": lambda wave: wave / 30,
    "tone": lambda wave: np.concatenate([KEY_TONE, wave]),
    "telephone": telephone,
}


@pytest.fixture(scope="module")
def impostors(libri7):
    """Four seconds of each speaker."""
    waves = []
    for speaker in sorted((libri7 / "dev").iterdir()):
        recordings = (pyspk.read_audio(path)[0] for path in sorted(speaker.rglob("*.ogg")))
        waves.append(next(wave for wave in recordings if len(wave) > 4 * RATE)[: 4 * RATE])
    return waves


@pytest.fixture(scope="module")
def default(small_default_run):
    return pyspk.load(small_default_run / "model")


@pytest.mark.parametrize(("change", "tolerance"), [("quiet", 1e-3), ("tone", 0.2)])
def test_the_embedding_stays(default, impostors, change, tolerance):
    errors = [relative_error(default.embed(CHANGES[change](wave)), default.embed(wave)) for wave in impostors]
    assert np.median(errors) < tolerance


@pytest.mark.parametrize("change", CHANGES)
def test_impostors_are_turned_down_and_a_speaker_is_accepted(default, impostors, change):
    waves = [CHANGES[change](wave) for wave in impostors]
    decisions = [
        default.verify(first, second).same_speaker for first, second in [*pairwise(waves), *pairwise(waves[::2])]
    ]
    # A model that keeps the channel accepts nearly all.
    assert decisions.count(False) >= 0.75 * len(decisions)
    # So small a model is sure of no less than the same words.
    excerpts = [CHANGES[change](wave[RATE:]) for wave in impostors]
    assert sum(bool(default.verify(*pair).same_speaker) for pair in zip(waves, excerpts, strict=True)) >= 30


@pytest.mark.parametrize("sound", ["tone", "hum", "noise"])
def test_other_sounds_are_no_speech(default, impostors, sound):
    hum = np.sin(2 * np.pi / RATE * np.outer([50, 100, 150], np.arange(3 * RATE))).mean(axis=0) / 3
    noise = np.random.default_rng(0).normal(0, 0.1, 3 * RATE)
    with pytest.raises(pyspk.UserError, match="no speech"):
        default.verify({"tone": np.tile(KEY_TONE, 4), "hum": hum, "noise": noise}[sound], impostors[0])


@pytest.mark.parametrize(
    ("change", "words"), [("clean", None), ("quiet", "dB"), ("tone", "a tone"), ("telephone", "telephone bandwidth")]
)
def test_a_model_with_energy_vad_that_depends_on_the_level_abstains(small_default_run, impostors, change, words):
    """The default model of version 0.1 was such a one."""
    card = ModelCard.read(small_default_run / "model")
    frontend = dataclasses.replace(card.frontend, vad=VOXCELEB_VAD)
    card = dataclasses.replace(card, frontend=frontend, network=card.network.model_copy(update={"level_range": None}))
    quality = analyse([32768 * CHANGES[change](impostors[0])], frontend, quality=True).quality
    problem = Decider(card, None, None, Calibration([0, 1])).quality_problem(quality)
    assert problem is None if words is None else words in problem


def test_speakers_that_the_model_was_trained_on_do_not_calibrate_it(small_default_run, cli):
    model = shutil.copytree(small_default_run / "model", Path("model"))
    cli.refuses("calibrate", model, small_default_run / "data", saying="was trained on the speakers")
