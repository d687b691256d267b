"""Error rates and costs. Rates are fractions here, and percent only in what `evaluate` returns."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pyspk.trials.labels import labelled_scores
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001)


@dataclass(frozen=True)
class Cost:
    """NIST's detection cost: the prior of a target trial, and what a miss and a false accept cost."""

    p_target: float = 0.01
    c_miss: float = 1.0
    c_fa: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.p_target < 1:
            raise UserError(f"the target prior is a probability between 0 and 1, not {self.p_target}.")
        if not (0 < self.c_miss < math.inf and 0 < self.c_fa < math.inf):
            raise UserError(f"costs are positive numbers, not {self.c_miss} and {self.c_fa}.")

    @property
    def _miss_weight(self) -> float:
        return self.c_miss * self.p_target

    @property
    def _false_accept_weight(self) -> float:
        return self.c_fa * (1 - self.p_target)

    @property
    def threshold(self) -> float:
        """The log-likelihood ratio above which accepting costs less than rejecting."""
        return math.log(self._false_accept_weight / self._miss_weight)

    def of(self, miss: Array, false_accept: Array) -> Array:
        """Normalised, so that the better of always accepting and always rejecting costs 1."""
        expected = self._miss_weight * miss + self._false_accept_weight * false_accept
        return expected / min(self._miss_weight, self._false_accept_weight)


# By the suffix of their keys in the figures.
STANDARD_COSTS = {"": Cost(0.01), "_0.05": Cost(0.05), "_0.001": Cost(0.001)}


@dataclass(frozen=True)
class ErrorCurve:
    """Error rates when scores of at least each threshold are accepted. The last threshold rejects everything."""

    thresholds: Array
    miss: Array
    false_accept: Array

    @classmethod
    def from_counts(cls, levels: Array, targets: Array, nontargets: Array) -> Self:
        """From the weight of targets and of nontargets at each of the increasing `levels`."""
        miss = np.concatenate([[0], np.cumsum(targets)]) / targets.sum()
        false_accept = 1 - np.concatenate([[0], np.cumsum(nontargets)]) / nontargets.sum()
        return cls(np.append(levels, np.nextafter(levels[-1], np.inf)), miss, false_accept)

    @classmethod
    def of(cls, scores: ArrayLike, labels: ArrayLike) -> Self:
        scores, is_target = labelled_scores(scores, labels)
        levels, level = np.unique(scores, return_inverse=True)
        targets = np.bincount(level[is_target], minlength=len(levels))
        nontargets = np.bincount(level[~is_target], minlength=len(levels))
        return cls.from_counts(levels, targets, nontargets)

    def equal_error(self) -> tuple[float, float]:
        """The rate and the threshold where the two curves cross, interpolated."""
        gap = self.miss - self.false_accept
        after = int(np.argmax(gap >= 0))
        around = slice(after - 1, after + 1)
        rate = np.interp(0, gap[around], self.miss[around])
        threshold = np.interp(0, gap[around], self.thresholds[around])
        return float(rate), float(threshold)

    def corners(self) -> Self:
        """The same curve without the points that lie within a horizontal or a vertical stretch."""
        within = (self.miss[:-2] == self.miss[2:]) | (self.false_accept[:-2] == self.false_accept[2:])
        kept = np.concatenate([[True], ~within, [True]])
        return type(self)(self.thresholds[kept], self.miss[kept], self.false_accept[kept])

    def min_dcf(self, cost: Cost) -> float:
        return float(cost.of(self.miss, self.false_accept).min())

    def at_false_accept(self, rate: float) -> dict[str, float]:
        """The lowest threshold that accepts at most `rate` of the nontargets."""
        point = int(np.argmax(self.false_accept <= rate + 1e-12))
        return {"far": 100 * rate, "threshold": float(self.thresholds[point]), "miss": 100 * float(self.miss[point])}


def eer(scores: ArrayLike, labels: ArrayLike) -> float:
    return ErrorCurve.of(scores, labels).equal_error()[0]


def eer_kaldi(scores: ArrayLike, labels: ArrayLike) -> float:
    """compute-eer's figure: no interpolation, and ties count as errors."""
    scores, is_target = labelled_scores(scores, labels)
    targets = np.sort(scores[is_target].astype(np.float32))
    nontargets = np.sort(scores[~is_target].astype(np.float32))
    rank = np.arange(len(targets))
    crossed = nontargets[len(nontargets) - 1 - len(nontargets) * rank // len(targets)] < targets
    crossed[-1] = True
    return int(np.argmax(crossed)) / len(targets)


def cllr(llrs: ArrayLike, labels: ArrayLike) -> float:
    llrs, is_target = labelled_scores(llrs, labels)
    of_targets = np.logaddexp(0, -llrs[is_target]).mean()
    of_nontargets = np.logaddexp(0, llrs[~is_target]).mean()
    return float((of_targets + of_nontargets) / (2 * np.log(2)))


def bayes_threshold(p_target: float) -> float:
    """The threshold on log-likelihood ratios when both errors cost the same."""
    return Cost(p_target).threshold


def actual_dcf(llrs: ArrayLike, labels: ArrayLike, cost: Cost) -> float:
    llrs, is_target = labelled_scores(llrs, labels)
    accepted = llrs >= cost.threshold
    return float(cost.of(1 - accepted[is_target].mean(), accepted[~is_target].mean()))


def evaluate(
    scores: ArrayLike,
    labels: ArrayLike,
    llrs: ArrayLike | None = None,
    false_accept_rates: Sequence[float] = FALSE_ACCEPT_RATES,
    costs: Sequence[Cost] = (),
) -> dict[str, Any]:
    """All the figures of one system. Those that need log-likelihood ratios come only with `llrs`.

    The standard costs are always there; each of `costs` adds an entry to the list under "costs".
    """
    scores, is_target = labelled_scores(scores, labels)
    curve = ErrorCurve.of(scores, is_target)
    rate, threshold = curve.equal_error()
    figures: dict[str, Any] = {"eer": 100 * rate, "eer_kaldi": 100 * eer_kaldi(scores, is_target)}
    figures |= {f"min_dcf{suffix}": curve.min_dcf(cost) for suffix, cost in STANDARD_COSTS.items()}
    figures |= {"eer_threshold": threshold, "trials": len(scores), "targets": int(is_target.sum())}
    for name, side in (("target", scores[is_target]), ("nontarget", scores[~is_target])):
        figures |= {f"{name}_mean": float(side.mean()), f"{name}_std": float(side.std())}
    figures["operating_points"] = [curve.at_false_accept(rate) for rate in false_accept_rates]
    if costs:
        figures["costs"] = [dataclasses.asdict(cost) | {"min_dcf": curve.min_dcf(cost)} for cost in costs]
    if llrs is not None:
        figures["cllr"] = cllr(llrs, is_target)
        figures |= {f"act_dcf{suffix}": actual_dcf(llrs, is_target, cost) for suffix, cost in STANDARD_COSTS.items()}
        figures["hter"] = 50 * actual_dcf(llrs, is_target, Cost(0.5))
        for cost, entry in zip(costs, figures.get("costs", []), strict=True):
            entry["act_dcf"] = actual_dcf(llrs, is_target, cost)
    return figures
