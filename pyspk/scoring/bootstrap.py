"""How much an EER would vary with other speakers. Trials share speakers, so it is speakers that are resampled."""

from collections.abc import Mapping

import numpy as np

from pyspk.scoring.metrics import ErrorCurve
from pyspk.scoring.trials import Trials
from pyspk.util.arrays import Array, number_names

_LEVELS = 2000
# Long lists get fewer resamplings by default; their intervals are narrow anyway.
_RESAMPLED_TRIALS = 50_000_000


def trial_speakers(trials: Trials, utt2spk: Mapping[str, str] | None = None) -> tuple[Array, Array]:
    """A speaker number for each side of each trial. Without `utt2spk`, ids joined by target trials are one speaker."""
    ids = [*trials.enroll_ids, *trials.test_ids]
    numbers = number_names([utt2spk.get(key, key) for key in ids] if utt2spk else ids)[1]
    enroll, test = numbers[trials.enroll], numbers[len(trials.enroll_ids) + trials.test]
    if utt2spk:
        return enroll, test
    from scipy.sparse import coo_array, csgraph

    joined = trials.labels()
    graph = coo_array((np.ones(joined.sum(), bool), (enroll[joined], test[joined])), shape=(numbers.max() + 1,) * 2)
    components = csgraph.connected_components(graph, directed=False)[1]
    return components[enroll], components[test]


def bootstrap_eers(
    scores: Array, is_target: Array, speakers: tuple[Array, Array], replicates: int | None = None
) -> Array:
    """EERs of resampled speaker sets. The draws depend on the trials alone, so systems can be compared pairwise."""
    rng = np.random.default_rng(0)
    levels = np.unique(np.quantile(scores[is_target], np.linspace(0, 1, _LEVELS)))
    level = np.searchsorted(levels, scores, side="right")
    count = int(max(side.max() for side in speakers)) + 1
    target_level, target_speaker = level[is_target], speakers[0][is_target]
    other_level, first, second = level[~is_target], speakers[0][~is_target], speakers[1][~is_target]
    eers = []
    for _ in range(replicates or min(max(_RESAMPLED_TRIALS // len(scores), 50), 300)):
        drawn = np.bincount(rng.integers(count, size=count), minlength=count).astype(np.float64)
        targets = np.bincount(target_level, drawn[target_speaker], len(levels) + 1)
        nontargets = np.bincount(other_level, drawn[first] * drawn[second], len(levels) + 1)
        if targets.any() and nontargets.any():
            curve = ErrorCurve.from_counts(np.arange(len(targets), dtype=float), targets, nontargets)
            eers.append(curve.equal_error()[0])
    return np.array(eers)


def interval(eers: Array) -> list[float]:
    """The central 95%, in percent; everything if there were too few speakers to resample."""
    return (100 * np.quantile(eers, [0.025, 0.975])).tolist() if len(eers) else [0.0, 100.0]
