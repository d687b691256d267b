"""The parts of a calibration that know its domain, on Gaussian speakers."""

import json

import numpy as np
import pytest

from pyspk.inference.voice_split import split_in_two
from pyspk.scoring.calibration import Calibration, TrialSide
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.domain import Domain
from pyspk.scoring.in_domain_cohort import InDomainCohort
from pyspk.util.arrays import unit_length
from tests.helpers import ROOT

DIM = 64


def speakers(count, seed, dims=slice(32), offset=0.0):
    """Three embeddings of each, and their labels. The speakers differ in `dims` alone."""
    rng, centres = np.random.default_rng(seed), np.zeros((count, DIM))
    centres[:, dims] = rng.normal(size=centres[:, dims].shape)
    return centres.repeat(3, axis=0) + 0.3 * rng.normal(size=(3 * count, DIM)) + offset, np.arange(count).repeat(3)


def test_new_speakers_of_the_domain_are_familiar_and_others_are_not():
    embeddings, labels = speakers(40, 0)
    domain = Domain.fit(unit_length(embeddings), labels, np.zeros(120, bool), np.ones(120, bool))
    assert np.median(domain.familiarity(unit_length(speakers(40, 1)[0]))) == pytest.approx(1, abs=0.1)
    assert domain.familiarity(unit_length(speakers(40, 1, slice(32, None))[0])).max() < 0.6
    assert domain.impostors[0] == pytest.approx([0, 0.15], abs=0.02) and domain.impostors[1:] == [None, None]


@pytest.mark.parametrize("offset", [0, 3])
def test_the_cohort_normalises_impostors_whatever_the_offset(offset):
    cohort, (embeddings, labels) = InDomainCohort.of(speakers(60, 0, offset=offset)[0]), speakers(40, 1, offset=offset)
    prepared = cohort.prepare(embeddings)
    scores, is_target = cohort.scores(prepared[:, None], prepared), labels[:, None] == labels
    assert abs(scores[~is_target].mean()) < 0.2 and scores[~is_target].std() == pytest.approx(1.05, abs=0.1)
    assert scores[is_target].min() > 3


def test_measures_count_only_within_the_range_of_the_fit():
    rng, rows = np.random.default_rng(0), np.arange(2000)
    frames, is_target = rng.integers(100, 1000, 2000), rows % 2 == 0
    scores = 2 * is_target + np.log(frames) + rng.normal(size=2000)

    def sides(frames):
        return (TrialSide(np.ones((len(frames), 2)), np.array(frames), np.arange(len(frames))),) * 2

    calibration = Calibration.fit(scores, is_target, ["duration"], sides(frames))
    llrs = calibration.apply(np.full(4, 7.0), sides([1, frames.min(), frames.max(), 10**6]))
    assert llrs[0] == llrs[1] > llrs[2] + 1 and llrs[2] == llrs[3]


def test_windows_are_split_by_voice():
    embeddings, _ = speakers(2, 0)
    split = split_in_two(unit_length(embeddings[[0, 3, 1, 2, 4]]))
    assert sorted(sorted(rows) for rows in split.groups) == [[0, 2, 3], [1, 4]] and split.between < 0.5 * split.within


def test_a_stored_calibration_of_version_3_gives_its_ratios():
    folder = ROOT / "tests/formats/v3/unlabelled_calibration"
    calibration, expected = SystemChoice.read(folder).calibration, json.loads((folder / "expected.json").read_text())
    embeddings = np.array(expected["embeddings"])
    sides = [TrialSide(embeddings, np.ones(3), np.array(rows)) for rows in ([0, 0], [1, 2])]
    assert calibration.apply(np.zeros(2), sides) == pytest.approx(expected["llrs"], abs=1e-4)
    assert calibration.domain.familiarity(unit_length(embeddings)) == pytest.approx(expected["familiarity"], abs=1e-4)
