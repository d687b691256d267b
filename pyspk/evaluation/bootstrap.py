"""Bootstrap confidence intervals. Trials that share a speaker are not independent, so speakers are resampled."""

from collections.abc import Iterator, Mapping

import numpy as np

from pyspk.data.spelling import spellings
from pyspk.evaluation.metrics import ErrorCurve
from pyspk.trials.lists import Trials, find_id
from pyspk.util.arrays import Array, number_names

MIN_SPEAKERS = 5
NO_INTERVAL = (
    f"An interval cannot be estimated from fewer than {MIN_SPEAKERS} speakers, or where every resampling of the "
    "speakers gives the same figure."
)
_LEVELS = 2000
# Long lists get fewer resamplings by default; their intervals are narrow anyway.
_RESAMPLED_TRIALS = 50_000_000

# The number of the enrolled speaker and of the tested speaker, each (trials,).
Speakers = tuple[Array, Array]


def speaker_of(name: str, utt2spk: Mapping[str, str]) -> str:
    """An id that is not an utterance, such as that of a speaker's enrolment, stands for itself."""
    utterance = name if name in utt2spk else find_id(name, utt2spk)
    return name if utterance is None else utt2spk[utterance]


def trial_speakers(trials: Trials, utt2spk: Mapping[str, str] | None = None) -> Speakers:
    """Ids are one speaker if `utt2spk` says so, or if target trials join them."""
    from scipy.sparse import coo_array, csgraph

    ids = [*trials.enroll_ids, *trials.test_ids]
    names, numbers = number_names(
        [speaker_of(key, utt2spk) for key in ids] if utt2spk else [spellings(key)[0] for key in ids]
    )
    enroll, test = numbers[trials.enroll], numbers[len(trials.enroll_ids) + trials.test]
    joined = trials.labels()
    graph = coo_array((np.ones(joined.sum(), bool), (enroll[joined], test[joined])), shape=(len(names), len(names)))
    _, components = csgraph.connected_components(graph, directed=False)
    return components[enroll], components[test]


def speaker_draws(speakers: int, replicates: int) -> Iterator[Array]:
    """How often each speaker is in each resampling, (speakers,). The same counts always give the same draws."""
    rng = np.random.default_rng(0)
    for _ in range(replicates):
        yield np.bincount(rng.integers(speakers, size=speakers), minlength=speakers).astype(np.float64)


def resampled_curves(
    scores: Array, is_target: Array, speakers: Speakers, replicates: int | None = None
) -> Iterator[ErrorCurve]:
    """The curves of resampled speaker sets; none if too few speakers have target trials.

    The draws depend on the trials alone, so systems can be compared pairwise.
    """
    is_present = np.bincount(np.concatenate(speakers)) > 0
    enrolled, tested = ((np.cumsum(is_present) - 1)[side] for side in speakers)
    target_speaker, first, second = enrolled[is_target], enrolled[~is_target], tested[~is_target]
    if count_target_speakers(is_target, speakers) < MIN_SPEAKERS:
        return
    levels = np.unique(np.quantile(scores[is_target], np.linspace(0, 1, _LEVELS)))
    level = np.searchsorted(levels, scores, side="right")
    target_level, nontarget_level = level[is_target], level[~is_target]
    if replicates is None:
        replicates = min(max(_RESAMPLED_TRIALS // len(scores), 50), 300)
    for drawn in speaker_draws(int(is_present.sum()), replicates):
        targets = np.bincount(target_level, drawn[target_speaker], len(levels) + 1)
        nontargets = np.bincount(nontarget_level, drawn[first] * drawn[second], len(levels) + 1)
        if targets.any() and nontargets.any():
            yield ErrorCurve.from_counts(np.arange(len(targets), dtype=float), targets, nontargets)


def bootstrap_eers(scores: Array, is_target: Array, speakers: Speakers, replicates: int | None = None) -> Array:
    """The EERs of `resampled_curves`, as fractions."""
    return np.array([curve.equal_error()[0] for curve in resampled_curves(scores, is_target, speakers, replicates)])


def count_target_speakers(is_target: Array, speakers: Speakers) -> int:
    return len(np.unique(speakers[0][is_target]))


def central_range(values: Array, speaker_count: int) -> list[float]:
    """A 95% interval from resampled `values`.

    Resampling a few speakers understates their spread, so the percentiles move outwards as Student's t does.
    """
    from scipy.special import ndtr, stdtrit

    tail = ndtr(stdtrit(speaker_count - 1, 0.025) * np.sqrt(speaker_count / (speaker_count - 1)))
    return np.quantile(values, [tail, 1 - tail]).tolist()


def interval(rates: Array, speaker_count: int) -> list[float] | None:
    """The `central_range` of resampled fractions, in percent. None where `NO_INTERVAL` holds."""
    if not len(rates):
        return None
    low, high = central_range(100 * rates, speaker_count)
    return [low, high] if high - low > 1e-9 else None


def eer_interval(
    scores: Array, is_target: Array, speakers: Speakers, replicates: int | None = None
) -> list[float] | None:
    return interval(bootstrap_eers(scores, is_target, speakers, replicates), count_target_speakers(is_target, speakers))
