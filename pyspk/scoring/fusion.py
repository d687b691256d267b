"""Fusing several systems' scores into one log-likelihood ratio."""

import logging
from collections.abc import Sequence

import numpy as np

from pyspk.scoring.logistic import fit_llr
from pyspk.trials.lists import Trials, find_id
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)


def fuse(train_scores: Array, is_target: Array, scores: Array) -> tuple[Array, Array]:
    """Both arrays of scores are (trials, systems). Returns the ratios (trials,), and the offset with the weights."""
    weights = fit_llr(train_scores, is_target)
    return weights[0] + scores @ weights[1:], weights


def check_unseen(trials: Trials, train_trials: Trials) -> None:
    """Refuse trials that the fusion is trained on, in either order and however their ids are spelt."""
    for listed, other in ((trials, train_trials), (train_trials, trials)):  # Either list may have the longer ids.
        numbers = {name: number for number, name in enumerate(dict.fromkeys([*other.enroll_ids, *other.test_ids]))}
        shared = np.flatnonzero(np.isin(_pair_codes(listed, numbers), _pair_codes(other, numbers)))
        if len(shared):
            examples = [f"'{enroll} {test}'" for enroll, test in listed.select(shared[:4]).pairs()]
            raise UserError(
                f"{len(shared)} trials are also among the training trials ({first_few(examples)}), so the fusion "
                "would look better than it is. Train it on other trials, best of other speakers."
            )
    if seen := sorted(trials.ids() & train_trials.ids()):
        log.warning(
            "%d ids are also in the training trials (%s), so the fusion may do worse on unseen speakers.",
            len(seen),
            first_few(seen),
        )


def _pair_codes(trials: Trials, numbers: dict[str, int]) -> Array:
    """A number for each unordered pair of ids. It is negative if one of the two is not in `numbers`."""

    def numbered(ids: Sequence[str]) -> Array:
        return np.array([numbers.get(find_id(name, numbers) or "", -1) for name in ids], np.int64)

    enroll, test = numbered(trials.enroll_ids)[trials.enroll], numbered(trials.test_ids)[trials.test]
    return np.minimum(enroll, test) * len(numbers) + np.maximum(enroll, test)
