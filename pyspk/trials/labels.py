"""Trial labels, in the forms that people write them."""

import numpy as np
from numpy.typing import ArrayLike

from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

_TARGET_WORDS = ("target", "tgt", "1", "true", "same")
_NONTARGET_WORDS = ("nontarget", "non-target", "imp", "impostor", "0", "false", "different")
LABEL_WORDS = dict.fromkeys(_TARGET_WORDS, True) | dict.fromkeys(_NONTARGET_WORDS, False)


def _is_target(label: object) -> bool:
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str) and (word := label.strip().lower()) in LABEL_WORDS:
        return LABEL_WORDS[word]
    if isinstance(label, int | float | np.number | np.bool_) and label in (0, 1):
        return bool(label)
    raise UserError(
        f"{label!r} is not a label. Use True/False, 1/0 or 'target'/'nontarget', and give the scores before the labels."
    )


def as_booleans(labels: ArrayLike) -> Array:
    """True for each target trial. `labels` is (trials,), of booleans, 1 and 0, or words such as Kaldi's."""
    array = np.asarray(labels)
    if array.ndim != 1:
        raise UserError(f"labels have the shape (trials,), not {array.shape}.")
    if array.dtype == bool:
        return array
    if array.dtype == object:  # Mixed types cannot be sorted.
        return np.array([_is_target(label) for label in array], bool)
    distinct, positions = np.unique(array, return_inverse=True)
    return np.array([_is_target(label) for label in distinct.tolist()], bool)[positions]


def labelled_scores(scores: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
    """Finite float64 scores (trials,), and as many booleans, of which some are true and some false."""
    is_target = as_booleans(labels)
    try:
        values = np.asarray(scores, np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"scores must be numbers, and come before the labels ({error}).") from None
    if values.shape != is_target.shape:
        raise UserError(f"there are {len(is_target)} labels, but the scores have the shape {values.shape}.")
    if not np.isfinite(values).all():
        raise UserError(f"the score at index {np.argmin(np.isfinite(values))} is NaN or infinite.")
    if is_target.all() or not is_target.any():
        raise UserError(
            f"error rates need target and nontarget trials; {is_target.sum()} of {len(values)} are targets."
        )
    return values, is_target
