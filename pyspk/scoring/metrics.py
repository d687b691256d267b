"""Error rates and costs. Rates are fractions here, and percent only in what `evaluate` returns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pyspk.util.arrays import Array

DCF_PRIORS = {"": 0.01, "_0.05": 0.05, "_0.001": 0.001}
FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001)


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
    def of(cls, scores: Array, is_target: Array) -> Self:
        levels, level = np.unique(scores, return_inverse=True)
        targets, nontargets = (np.bincount(level[side], minlength=len(levels)) for side in (is_target, ~is_target))
        return cls.from_counts(levels, targets, nontargets)

    def equal_error(self) -> tuple[float, float]:
        """The rate and the threshold where the two curves cross, interpolated."""
        gap = self.miss - self.false_accept
        after = int(np.argmax(gap >= 0))
        around = slice(after - 1, after + 1)
        return float(np.interp(0, gap[around], self.miss[around])), float(
            np.interp(0, gap[around], self.thresholds[around])
        )

    def min_dcf(self, p_target: float) -> float:
        return float(_normalised_cost(self.miss, self.false_accept, p_target).min())

    def at_false_accept(self, rate: float) -> dict[str, float]:
        """The lowest threshold that accepts at most `rate` of the nontargets."""
        point = int(np.argmax(self.false_accept <= rate + 1e-12))
        return {"far": 100 * rate, "threshold": float(self.thresholds[point]), "miss": 100 * float(self.miss[point])}


def _normalised_cost(miss: Array, false_accept: Array, p_target: float) -> Array:
    return (p_target * miss + (1 - p_target) * false_accept) / min(p_target, 1 - p_target)


def eer(scores: Array, is_target: Array) -> float:
    return ErrorCurve.of(scores, is_target).equal_error()[0]


def eer_kaldi(scores: Array, is_target: Array) -> float:
    """compute-eer's figure: no interpolation, and ties count as errors."""
    targets, nontargets = (np.sort(scores[side].astype(np.float32)) for side in (is_target, ~is_target))
    rank = np.arange(len(targets))
    crossed = nontargets[len(nontargets) - 1 - len(nontargets) * rank // len(targets)] < targets
    crossed[-1] = True
    return int(np.argmax(crossed)) / len(targets)


def cllr(llrs: Array, is_target: Array) -> float:
    return float((np.logaddexp(0, -llrs[is_target]).mean() + np.logaddexp(0, llrs[~is_target]).mean()) / np.log(4))


def bayes_threshold(p_target: float) -> float:
    """The log-likelihood ratio above which accepting costs less than rejecting."""
    return float(np.log((1 - p_target) / p_target))


def actual_dcf(llrs: Array, is_target: Array, p_target: float) -> float:
    accepted = llrs >= bayes_threshold(p_target)
    return float(_normalised_cost(1 - accepted[is_target].mean(), accepted[~is_target].mean(), p_target))


def evaluate(
    scores: Array,
    is_target: Array,
    llrs: Array | None = None,
    false_accept_rates: tuple[float, ...] = FALSE_ACCEPT_RATES,
) -> dict[str, Any]:
    """All the figures of one system. Those that need log-likelihood ratios come only with `llrs`."""
    curve = ErrorCurve.of(scores, is_target)
    rate, threshold = curve.equal_error()
    figures: dict[str, Any] = {"eer": 100 * rate, "eer_kaldi": 100 * eer_kaldi(scores, is_target)}
    figures |= {f"min_dcf{suffix}": curve.min_dcf(prior) for suffix, prior in DCF_PRIORS.items()}
    figures |= {"eer_threshold": threshold, "trials": len(scores), "targets": int(is_target.sum())}
    for name, side in (("target", scores[is_target]), ("nontarget", scores[~is_target])):
        figures |= {f"{name}_mean": float(side.mean()), f"{name}_std": float(side.std())}
    figures["operating_points"] = [curve.at_false_accept(rate) for rate in false_accept_rates]
    if llrs is not None:
        figures["cllr"] = cllr(llrs, is_target)
        figures |= {f"act_dcf{suffix}": actual_dcf(llrs, is_target, prior) for suffix, prior in DCF_PRIORS.items()}
        figures["hter"] = 50 * actual_dcf(llrs, is_target, 0.5)
    return figures
