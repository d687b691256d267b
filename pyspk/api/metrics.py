"""Error rates and costs.

Everywhere, `scores` is (trials,), and higher means the same speaker. `labels` is (trials,) of True and False, 1 and 0,
or words such as "target" and "nontarget". Both may be lists or arrays. Error rates are in percent.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from pyspk.api.checks import checked_trials, integer
from pyspk.evaluation import metrics
from pyspk.evaluation.figures import Evaluation, Measures
from pyspk.evaluation.metrics import Cost, ErrorCurve
from pyspk.trials.labels import labelled_scores
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array


class DetCurve(NamedTuple):
    """Three arrays (points,): the error rates in percent when scores of at least each threshold are accepted."""

    false_accept: Array
    miss: Array
    thresholds: Array


def eer(scores: ArrayLike, labels: ArrayLike) -> float:
    """The equal error rate in percent, interpolated where misses and false accepts cross.

    Args:
        scores: (trials,); higher means the same speaker.
        labels: (trials,) of True/False, 1/0 or "target"/"nontarget".

    Example:
        >>> pyspk.eer([0.9, 0.8, 0.7, 0.2, 0.6, 0.3, 0.1, 0.0], [1, 1, 1, 1, 0, 0, 0, 0])
        25.0
    """
    return 100 * metrics.eer(scores, labels)


def min_dcf(
    scores: ArrayLike, labels: ArrayLike, p_target: float = 0.01, *, c_miss: float = 1.0, c_fa: float = 1.0
) -> float:
    """The normalised detection cost at the best threshold: 0 is perfect, and 1 is no better than a fixed answer.

    Args:
        scores: (trials,), as for `eer`.
        labels: (trials,), as for `eer`.
        p_target: The prior probability of a target trial.
        c_miss: The cost of a miss.
        c_fa: The cost of a false accept.

    Example:
        >>> pyspk.min_dcf([0.9, 0.2, 0.6, 0.1], ["target", "target", "nontarget", "nontarget"], p_target=0.05)
        0.5
    """
    return ErrorCurve.of(scores, labels).min_dcf(Cost(p_target, c_miss, c_fa))


def actual_dcf(
    llrs: ArrayLike, labels: ArrayLike, p_target: float = 0.01, *, c_miss: float = 1.0, c_fa: float = 1.0
) -> float:
    """The cost of `min_dcf` at the Bayes threshold. `llrs` (trials,) must be natural-log likelihood ratios.

    Example:
        >>> pyspk.actual_dcf([6.0, 2.0, -1.0, -5.0], [True, True, False, False])
        0.5
    """
    return metrics.actual_dcf(llrs, labels, Cost(p_target, c_miss, c_fa))


def cllr(llrs: ArrayLike, labels: ArrayLike) -> float:
    """The cost in bits of natural-log likelihood ratios (trials,): 0 is perfect, and 1 is no information.

    Example:
        >>> pyspk.cllr([0.0, 0.0], [1, 0])
        1.0
    """
    return metrics.cllr(llrs, labels)


def det_curve(scores: ArrayLike, labels: ArrayLike) -> DetCurve:
    """The error rates in percent at every distinct score, and at one threshold above them all.

    Returns:
        `false_accept`, `miss` and `thresholds`, each (points,), by increasing threshold.

    Example:
        >>> curve = pyspk.det_curve([1.0, 2.0], [0, 1])
        >>> curve.false_accept.tolist(), curve.miss.tolist()
        ([100.0, 0.0, 0.0], [0.0, 0.0, 100.0])
    """
    curve = ErrorCurve.of(scores, labels)
    return DetCurve(100 * curve.false_accept, 100 * curve.miss, curve.thresholds)


def evaluate(scores: ArrayLike, labels: ArrayLike, *, llr: bool = False) -> dict[str, Any]:
    """The figures of `pyspk eval --json`, without the interval.

    Args:
        scores: (trials,), as for `eer`.
        labels: (trials,), as for `eer`.
        llr: The scores are natural-log likelihood ratios, so that "cllr", "act_dcf" and "hter" mean something.

    Example:
        >>> figures = pyspk.evaluate([0.9, 0.8, 0.1], [1, 1, 0])
        >>> figures["eer"], figures["targets"], "cllr" in figures
        (0.0, 2, False)
    """
    return metrics.evaluate(scores, labels, scores if llr else None)


def compare(
    scores_a: ArrayLike,
    scores_b: ArrayLike,
    trials: Trials,
    *,
    utt2spk: Mapping[str, str] | None = None,
    p_target: float = 0.01,
    c_miss: float = 1.0,
    c_fa: float = 1.0,
    bootstrap: int | None = None,
) -> dict[str, Any]:
    """The figures of `pyspk compare --json`: A's EER and minDCF minus B's, with paired 95% intervals over speakers.

    Args:
        scores_a: (trials,), in the order of `trials`.
        scores_b: Likewise.
        trials: From `read_trials`, with labels.
        utt2spk: The speakers to resample. Without it, ids that target trials join are one speaker.
        p_target: With `c_miss` and `c_fa`, as for `min_dcf`.
        bootstrap: The number of resamplings; by default up to 300.

    Returns:
        "difference" in points, which is negative if A is better, and its "interval", which is None for fewer than five
        speakers; "eer_a" and "eer_b"; and the same for minDCF, as "min_dcf_difference" and so on.

    Example:
        >>> _ = Path("trials").write_text("a b target\\na c nontarget\\n")
        >>> pyspk.compare([0.9, 0.1], [0.1, 0.9], pyspk.read_trials("trials"))["difference"]
        -100.0
    """
    measures = Measures(replicates=None if bootstrap is None else integer(bootstrap, "bootstrap", 50))
    evaluation = Evaluation.of(checked_trials(trials), "trials", utt2spk, measures)
    first, second = (labelled_scores(scores, evaluation.is_target)[0] for scores in (scores_a, scores_b))
    return evaluation.compare(first, second, Cost(p_target, c_miss, c_fa))
