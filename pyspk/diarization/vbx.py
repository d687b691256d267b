"""VBx (Landini et al., 2022): a Bayesian hidden Markov model whose states are speakers."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from pyspk.diarization.agglomerative import Tree
from pyspk.diarization.hmm import forward_backward
from pyspk.scoring.backend import Backend, check_dim
from pyspk.util.arrays import Array, unit_length

_MAX_ITERATIONS = 40
_TOLERANCE = 1e-4
_INITIAL_SHARPNESS = 5.0
_BLOCK_WINDOWS, _WINDOWS_A_CLUSTER, _CLUSTERS_A_BLOCK = 2000, 6, (6, 25)


@dataclass(frozen=True)
class VbxSettings:
    """`fa` scales the evidence of a window. A larger `fb` leaves fewer speakers."""

    fa: float
    fb: float
    loop_probability: float


def plda_space(backend: Backend, embeddings: Array) -> Array:
    """(n, dim) -> the vectors that `vbx` takes, for the `psi` of the back end's PLDA."""
    plda, projected = backend.plda, backend.project(embeddings)
    assert plda is not None
    check_dim(projected, "plda", len(plda.psi))
    # Kaldi trains a PLDA on vectors of length sqrt(dim), and VBx on those of length 1. Its covariance tells which.
    variance = (np.linalg.inv(plda.transform) ** 2 * (1 + plda.psi)).sum()
    length = np.sqrt(variance + plda.mean @ plda.mean)
    return (length * unit_length(projected) - plda.mean) @ plda.transform.T


def initial_labels(directions: Array) -> Array:
    """(windows,): many more clusters than speakers, since VBx can only remove some. They are found block by block."""
    labels = np.zeros(0, int)
    for block in np.array_split(directions, math.ceil(len(directions) / _BLOCK_WINDOWS)):
        count = np.clip(len(block) // _WINDOWS_A_CLUSTER, *_CLUSTERS_A_BLOCK)
        labels = np.append(labels, labels.max(initial=-1) + 1 + Tree.by_ward(block).cut(count))
    return labels


def vbx(vectors: Array, psi: Array, labels: Array, settings: VbxSettings) -> Array:
    """Refine `labels` (windows,). Speakers that are not needed vanish.

    `vectors` (windows, dim) are in time order, in a space where a speaker's windows have unit covariance and
    speakers have the variances `psi` (dim,).
    """
    speakers = labels.max() + 1
    posteriors = softmax(_INITIAL_SHARPNESS * np.eye(speakers)[labels], axis=1)
    priors, stay = np.full(speakers, 1 / speakers), np.full(len(vectors), settings.loop_probability)
    scaled, ratio = vectors * np.sqrt(psi), settings.fa / settings.fb
    previous_bound = -np.inf
    for _ in range(_MAX_ITERATIONS):
        # Each speaker's position is a Gaussian with these (speakers, dim) variances and means.
        variances = 1 / (1 + ratio * posteriors.sum(axis=0)[:, None] * psi)
        means = ratio * variances * (posteriors.T @ scaled)
        log_likelihoods = settings.fa * (scaled @ means.T - 0.5 * (variances + means**2) @ psi)
        posteriors, draws, total = forward_backward(log_likelihoods, priors, stay)
        priors = draws / draws.sum()
        bound = total + 0.5 * settings.fb * (np.log(variances) - variances - means**2 + 1).sum()
        if bound - previous_bound < _TOLERANCE:
            break
        previous_bound = bound
    return np.unique(posteriors.argmax(axis=1), return_inverse=True)[1]
