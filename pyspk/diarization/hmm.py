"""A hidden Markov model whose states are speakers."""

import numpy as np

from pyspk.util.arrays import Array

# Keeps every change of speaker possible, so that no path has probability zero.
_LEAST_ENTRY = 1e-8


def forward_backward(log_likelihoods: Array, priors: Array, stay: Array) -> tuple[Array, Array, float]:
    """For a chain that keeps its speaker with probability `stay` (windows,), and else draws one from `priors`.

    `log_likelihoods` is (windows, speakers). Returns the posteriors of that shape, how often each speaker is
    expected to be drawn (speakers,), and the log-likelihood of the whole.
    """
    peaks = log_likelihoods.max(axis=1, keepdims=True)
    likelihoods = np.exp(log_likelihoods - peaks)
    entries = (1 - stay[:, None]) * priors + _LEAST_ENTRY
    entries[0] = priors + _LEAST_ENTRY
    forward, scales = np.empty_like(likelihoods), np.empty(len(likelihoods))
    previous = np.zeros(len(priors))
    for window, likelihood in enumerate(likelihoods):
        joint = (stay[window] * previous + entries[window]) * likelihood
        scales[window] = joint.sum()
        forward[window] = previous = joint / scales[window]
    likelihoods /= scales[:, None]
    backward = np.ones_like(likelihoods)
    for window in range(len(likelihoods) - 1, 0, -1):
        ahead = likelihoods[window] * backward[window]
        backward[window - 1] = stay[window] * ahead + entries[window] @ ahead
    draws = (entries * likelihoods * backward).sum(axis=0)
    return forward * backward, draws, float(np.log(scales).sum() + peaks.sum())
