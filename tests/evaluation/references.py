"""Figures computed without pyspk, as judges."""

import numpy as np
from sklearn.metrics import roc_curve


def reference_eer(scores, is_target, weights=None):
    """In percent: where the ROC's straight pieces cross the other diagonal."""
    false_accept, hit, _ = roc_curve(is_target, scores, sample_weight=weights)
    return 100 * np.interp(1, false_accept + hit, false_accept)
