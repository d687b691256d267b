"""Logistic regression whose output is a log-likelihood ratio."""

import numpy as np

from pyspk.util.arrays import Array

_MAX_ITERATIONS = 100


def fit_llr(inputs: Array, is_target: Array) -> Array:
    """From `inputs` (trials, n): the offset and then n weights. Both classes weigh the same, whatever their counts."""
    centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
    spread[spread < 1e-12] = 1
    standard = np.column_stack([np.ones(len(inputs)), (inputs - centre) / spread])
    targets, nontargets = is_target.sum(), (~is_target).sum()
    trial_weights = np.where(is_target, 0.5 / targets, 0.5 / nontargets)
    # Platt's softened labels keep the slope finite when the classes do not overlap.
    smoothing = 1 / (min(targets, nontargets) + 2)
    wanted = np.where(is_target, 1 - smoothing, smoothing)

    solution = np.zeros(standard.shape[1])
    for _ in range(_MAX_ITERATIONS):  # Newton's method, with a limit on the step.
        belief = 0.5 + 0.5 * np.tanh(standard @ solution / 2)
        curvature = (standard.T * (trial_weights * belief * (1 - belief))) @ standard + 1e-9 * np.eye(len(solution))
        step = np.linalg.solve(curvature, standard.T @ (trial_weights * (wanted - belief)))
        solution += step / max(1.0, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-9:
            break
    weights = solution[1:] / spread
    return np.concatenate([[solution[0] - weights @ centre], weights])
