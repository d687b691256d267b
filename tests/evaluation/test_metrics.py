from itertools import pairwise

import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, log_loss, roc_auc_score, roc_curve
from sklearn.utils.class_weight import compute_sample_weight

from pyspk.evaluation import metrics
from pyspk.evaluation.bootstrap import eer_interval, trial_speakers
from pyspk.inference.decision import identification_margin
from pyspk.scoring.backend import Backend
from pyspk.scoring.calibration import Calibration, TrialSide
from pyspk.scoring.scorers import CosineScorer, MultiCropScorer
from pyspk.scoring.system import System
from pyspk.trials.lists import Trials
from tests.evaluation.references import reference_eer
from tests.helpers import quick

some_scores = st.lists(st.integers(0, 6), min_size=1, max_size=12)


def labelled(targets, nontargets):
    return np.array([*targets, *nontargets], float), np.arange(len(targets) + len(nontargets)) < len(targets)


@quick
@given(some_scores, some_scores)
def test_eer_and_min_dcf_against_brute_force(targets, nontargets):
    points = [(np.mean(np.array(targets) < t), np.mean(np.array(nontargets) >= t)) for t in range(8)]
    (miss0, false0), (miss1, false1) = next(pair for pair in pairwise(points) if pair[1][0] >= pair[1][1])
    share = (false0 - miss0) / (miss1 - miss0 + false0 - false1)
    figures = metrics.evaluate(*labelled(targets, nontargets))
    assert figures["eer"] == pytest.approx(100 * (miss0 + share * (miss1 - miss0)))
    assert figures["min_dcf"] == pytest.approx(min(miss + 99 * false for miss, false in points))
    assert figures["min_dcf_0.05"] == pytest.approx(min(miss + 19 * false for miss, false in points))


@pytest.mark.parametrize("decimals", [0, 6], ids=["tied", "distinct"])
def test_every_figure_against_scikit_learn(decimals):
    rng = np.random.default_rng(0)
    scores, is_target = labelled(rng.normal(4, 3, 300).round(decimals), rng.normal(-4, 3, 2000).round(decimals))
    figures = metrics.evaluate(scores, is_target, scores, (0.02,), [metrics.Cost(0.02, c_miss=10, c_fa=3)])
    false_accept, hit, thresholds = roc_curve(is_target, scores, drop_intermediate=False)
    assert figures["eer"] == pytest.approx(reference_eer(scores, is_target))

    def cost(miss, false_accept, prior, c_miss, c_fa):
        return (c_miss * prior * miss + c_fa * (1 - prior) * false_accept) / min(c_miss * prior, c_fa * (1 - prior))

    def errors_at(threshold):
        [[_, false_accepts], [misses, _]] = confusion_matrix(is_target, scores >= threshold, normalize="true")
        return misses, false_accepts

    for found, suffix, prior, c_miss, c_fa in [
        (figures, "", 0.01, 1, 1),
        (figures, "_0.05", 0.05, 1, 1),
        (figures, "_0.001", 0.001, 1, 1),
        (figures["costs"][0], "", 0.02, 10, 3),
    ]:
        assert found[f"min_dcf{suffix}"] == pytest.approx(cost(1 - hit, false_accept, prior, c_miss, c_fa).min())
        bayes = np.log(c_fa / c_miss) - scipy.special.logit(prior)
        assert found[f"act_dcf{suffix}"] == pytest.approx(cost(*errors_at(bayes), prior, c_miss, c_fa))
    balanced = compute_sample_weight("balanced", is_target)
    assert figures["cllr"] == pytest.approx(
        log_loss(is_target, scipy.special.expit(scores), sample_weight=balanced) / np.log(2)
    )
    assert figures["hter"] == pytest.approx(100 * (1 - balanced_accuracy_score(is_target, scores >= 0)))
    point = np.flatnonzero(false_accept <= 0.02)[-1]
    assert figures["operating_points"] == [
        pytest.approx({"far": 2, "threshold": thresholds[point], "miss": 100 * (1 - hit[point])})
    ]

    corners = metrics.ErrorCurve.of(scores, is_target).corners()
    assert np.trapezoid(corners.false_accept, corners.miss) == pytest.approx(1 - roc_auc_score(is_target, scores))


def test_all_scores_tied_is_chance():
    assert metrics.eer(*labelled([1] * 10, [1] * 90)) == 0.5


def test_cllr_actual_dcf_and_thresholds_on_paper():
    llrs, is_target = labelled([np.log(3), np.log(200)], [np.log(1 / 3), np.log(100)])
    figures = metrics.evaluate(llrs, is_target, llrs, false_accept_rates=(0.5, 0.1))
    assert figures["cllr"] == pytest.approx((2 * np.log2(4 / 3) + np.log2(201 / 200) + np.log2(101)) / 4)
    assert figures["act_dcf"] == pytest.approx(0.5 + 99 * 0.5) and figures["hter"] == 25
    assert [(p["threshold"], p["miss"]) for p in figures["operating_points"]] == [(np.log(3), 0), (np.log(200), 50)]


def test_calibration_recovers_the_gaussian_log_likelihood_ratio():
    rng = np.random.default_rng(0)
    scores, is_target = labelled(rng.normal(3, 1, 20000), rng.normal(1, 1, 200000))
    assert Calibration.fit(scores, is_target).weights == pytest.approx([-4, 2], abs=0.08)
    assert np.isfinite(Calibration.fit(*labelled([5, 6, 7], [0, 1, 2])).weights).all()


def test_calibration_uses_a_quality_that_shifts_scores():
    rng = np.random.default_rng(0)
    scores, is_target = labelled(rng.normal(2, 1, 20000), rng.normal(0, 1, 20000))
    frames, embeddings, rows = rng.uniform(1, 50, 40000), np.ones((40000, 1)), np.arange(40000)
    sides = TrialSide(embeddings, frames, rows), TrialSide(embeddings, np.full(40000, 100), rows)
    shifted = scores + np.log(frames)
    llrs = Calibration.fit(shifted, is_target, ["duration"], sides).apply(shifted, sides)
    assert np.abs(llrs - (2 * scores - 2)).mean() < 0.05


def test_identification_names_no_more_strangers_as_more_people_enrol():
    calibration, rng = Calibration([0, 1], impostor_llrs=[-3, 2.5]), np.random.default_rng(0)
    for enrolled in (3, 30, 300):
        best = rng.normal(-3, 2.5, (20000, enrolled)).max(axis=1)
        assert np.mean(best >= identification_margin(calibration, enrolled)) == pytest.approx(0.02, abs=0.005)


@pytest.mark.parametrize("top", [None, 4])
def test_snorm_against_a_loop(top):
    rng = np.random.default_rng(0)
    enroll, test, cohort = (rng.normal(size=(rows, 6)) for rows in (3, 2, 15))

    def cosine(a, b):
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    def standardised(score, side):
        nearest = sorted(cosine(side, other) for other in cohort)[-(top or 15) :]
        return (score - np.mean(nearest)) / np.std(nearest)

    pairs = [(enroll[2], test[0]), (enroll[0], test[1])]
    expected = [(standardised(cosine(a, b), a) + standardised(cosine(a, b), b)) / 2 for a, b in pairs]
    found = System(CosineScorer(Backend()), cohort, top).score(
        enroll, np.ones(3), test, np.array([2, 0]), np.array([0, 1])
    )
    assert found == pytest.approx(expected, abs=1e-4)


def test_multi_crop_score_on_paper():
    enroll, test, first = np.array([[[2.0, 0], [0, 3]]]), np.array([[[5.0, 0], [-1, 0]]]), np.array([0])
    [score] = System(MultiCropScorer(Backend())).score(enroll, np.ones(1), test, first, first)
    assert score == pytest.approx(-(0 + 2 + 2 * 2**0.5) / 4)


def test_bootstrap_resamples_speakers_not_trials():
    ids, rng = [f"s{n // 10:02d}-{n % 10}" for n in range(200)], np.random.default_rng(0)
    first, second = np.triu_indices(200, 1)
    trials = Trials(ids, ids, first, second, first // 10 == second // 10)
    speakers = trial_speakers(trials)
    assert np.array_equal(speakers, trial_speakers(trials, {key: key[:3] for key in ids}))
    alike = rng.normal(size=len(first)) + 2 * trials.is_target
    low, high = eer_interval(alike, trials.is_target, speakers)
    assert low < 100 * scipy.stats.norm.sf(1) < high < low + 5
    three_hard_speakers = alike + trials.is_target * np.where(first < 30, -3, 2)
    assert np.ptp(eer_interval(three_hard_speakers, trials.is_target, speakers)) > 15
