"""Finding a labelled corpus's faults in its embeddings. Each limit follows from the corpus's own scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import median_abs_deviation

from pyspk.inference.similarity import connected_groups, group_means, nearest_other, own_similarity, similarity_blocks
from pyspk.util.arrays import Array

_IMPOSTOR_SAMPLE = 1000
_OUTLIER_DEVIATIONS = 3
# Copies are nearer than this share of the usual distance between speakers, and about equally long.
_COPY_DISTANCE, _COPY_LENGTH_RATIO = 0.03, 0.9
# Likeness is 0 for two usual impostors, and 1 for two names that are as alike as each is within itself.
# Two names need the lower value, or up to the higher one if the corpus has many similar voices.
_SAME_VOICE_LIKENESS = (0.6, 0.75)
# A speaker's own scores count for little until there are more of them than this.
_PRIOR_UTTERANCES = 2
_CHANCE_WEIGHT = 3


@dataclass(frozen=True)
class Pairs:
    """Rows (n,) of utterances or of speakers, with each pair's mean cosine."""

    first: Array
    second: Array
    cosines: Array

    def select(self, rows: Array) -> "Pairs":
        return Pairs(self.first[rows], self.second[rows], self.cosines[rows])

    def distinct(self) -> "Pairs":
        """A pair is found from both its sides."""
        return self.select(np.unique(np.sort([self.first, self.second], axis=0), return_index=True, axis=1)[1])


def _outlier_limit(values: Array) -> float:
    return float(np.median(values) + _OUTLIER_DEVIATIONS * median_abs_deviation(values, scale="normal"))


class Corpus:
    """`units` (n, dim) are embeddings of unit length, and `speakers` (n,) number their labels from 0, without gaps."""

    def __init__(self, units: Array, speakers: Array) -> None:
        self._units, self._speakers = units, speakers
        self._means, self._sizes = group_means(units, speakers)
        self._own = own_similarity(units, self._means[speakers], self._sizes[speakers])
        self._has_own = self._sizes[speakers] > 1

    @cached_property
    def _impostor_cosine(self) -> float:
        if len(self._means) < 3:  # Their one pair may be one voice.
            return 0.0
        sample = np.random.default_rng(0).permutation(self._means)[:_IMPOSTOR_SAMPLE]
        return float(np.median((sample @ sample.T)[np.triu_indices(len(sample), 1)]))

    @cached_property
    def _targets(self) -> Array:
        """Utterances' mean cosines with their speakers. Without such pairs, a good model's usual range stands in."""
        if self._has_own.any():
            return self._own[self._has_own]
        return self._impostor_cosine + (1 - self._impostor_cosine) * np.array([0.6, 0.7, 0.8])

    @cached_property
    def _target_excess(self) -> float:
        return max(float(np.median(self._targets)) - self._impostor_cosine, 1e-6)

    @cached_property
    def _spreads(self) -> Array:
        """(speakers,): the root of how far each speaker's own cosines are above the impostors'."""
        excess = np.bincount(self._speakers, np.where(self._has_own, self._own - self._impostor_cosine, 0))
        counted = np.where(self._sizes > 1, self._sizes, 0)
        estimate = (excess + _PRIOR_UTTERANCES * self._target_excess) / (counted + _PRIOR_UTTERANCES)
        return np.sqrt(np.maximum(estimate, self._target_excess / 2)).astype(np.float32)

    def copies(self, frames: Array) -> Pairs:
        """Utterances that are the same audio as their nearest. `frames` (n,) are their lengths."""
        rows = np.arange(len(self._units))
        nearest, cosines = nearest_other(self._units, self._units, rows)
        are_near = 1 - cosines < _COPY_DISTANCE * (1 - self._impostor_cosine)
        are_as_long = np.minimum(frames, frames[nearest]) >= _COPY_LENGTH_RATIO * np.maximum(frames, frames[nearest])
        return Pairs(rows, nearest, cosines).select(are_near & are_as_long).distinct()

    def same_voices(self, speakers: Array, among: Array) -> Pairs:
        """Those of `speakers` who have the voice of another one, `among` these."""
        best, likeness, runner_up = np.zeros(len(speakers), int), np.zeros(len(speakers)), np.zeros(len(speakers))
        for rows, block in similarity_blocks(self._means[speakers], self._means[among]):
            block = (block - self._impostor_cosine) / self._spreads[speakers[rows], None] / self._spreads[among]
            block[speakers[rows, None] == among] = 0
            local, columns = np.arange(len(rows)), block.argmax(axis=1)
            best[rows], likeness[rows] = among[columns], block[local, columns]
            block[local, columns] = 0
            runner_up[rows] = block.max(axis=1)
        # The runners-up show how alike this corpus's different speakers get. With few utterances, chance adds to that.
        noise = median_abs_deviation(self._targets, scale="normal") / self._target_excess
        chance = _CHANCE_WEIGHT * noise**2 * np.sqrt(1 / self._sizes[speakers] + 1 / self._sizes[best])
        limit = np.clip(_outlier_limit(runner_up), *_SAME_VOICE_LIKENESS) + chance
        cosines = np.vecdot(self._means[speakers], self._means[best])
        return Pairs(speakers, best, cosines).select(likeness > limit).distinct()

    def wrong_labels(self, utterances: Array, same_voices: Pairs) -> Pairs:
        """Those of `utterances` that are unusually nearer to another of their speakers than to their own.

        Each is paired with that speaker, or with -1 if it is not their voice either. Its cosine is with its own label.
        """
        names = np.unique(self._speakers[utterances])
        voices = connected_groups(len(self._means), same_voices.first, same_voices.second)
        utterances = utterances[self._has_own[utterances]]
        own, own_voice = self._own[utterances], voices[self._speakers[utterances]]
        nearest, other = np.zeros(len(utterances), int), np.zeros(len(utterances))
        for rows, block in similarity_blocks(self._units[utterances], self._means[names]):
            block[own_voice[rows, None] == voices[names]] = self._impostor_cosine
            nearest[rows], other[rows] = names[block.argmax(axis=1)], block.max(axis=1)
        # With few speakers a foreign voice may be nearest to its label by chance, so being far from that counts too.
        lead = np.maximum(other, self._impostor_cosine + self._target_excess / 3) - own
        is_wrong = lead > max(_outlier_limit(lead), 0) if len(lead) else np.zeros(0, bool)
        is_theirs = other > self._impostor_cosine + _SAME_VOICE_LIKENESS[0] * self._target_excess
        return Pairs(utterances, np.where(is_theirs, nearest, -1), own).select(is_wrong)
