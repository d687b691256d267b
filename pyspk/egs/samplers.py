"""Drawing batches, speaker groups and episodes. A draw depends on its generator alone, so training resumes exactly."""

import logging
from dataclasses import dataclass

import numpy as np

from pyspk.egs.config import BatchConfig
from pyspk.egs.store import Chunks, Index
from pyspk.util.arrays import Array, group_rows
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
Slot = tuple[int, int]  # Row, first frame.


def _chunk_lengths(index: Index, config: BatchConfig, context: int) -> Array:
    """A few fixed lengths, shortened if the rows are: half must hold the shortest, and a quarter the longest."""
    median, upper_quartile = np.quantile(index.length, [0.5, 0.75], method="higher")
    shortest, longest = min(config.chunk_frames[0], median), min(config.chunk_frames[1], upper_quartile)
    if shortest < context:
        raise UserError(
            f"the network needs {context} frames, but chunks would have {shortest}. "
            "Raise batch.chunk_frames, or use longer utterances."
        )
    if (shortest, longest) != config.chunk_frames:
        log.info("The egs are short, so chunks have %d to %d frames", shortest, longest)
    if short := int((index.length < shortest).sum()):
        log.info("%d of %d utterances are shorter than %d frames and are left out", short, len(index), shortest)
    return np.unique(np.linspace(shortest, longest, config.chunk_lengths).round().astype(np.int64))


def speaker_shares(index: Index, config: BatchConfig) -> Array:
    """Each speaker's share of the draws: by amount of speech at `balance` 0, equal at 1, and capped."""
    frames = np.bincount(index.speaker, index.length, len(index.speakers))
    shares = np.where(frames > 0, frames ** (1 - config.balance), 0)
    cap = config.max_speaker_share / np.count_nonzero(shares)
    capped = np.zeros(len(shares), bool)
    while True:
        scaled = np.where(capped, cap, shares * (1 - cap * capped.sum()) / (shares[~capped].sum() or 1))
        if not (over := scaled > cap * (1 + 1e-9)).any():
            return scaled / scaled.sum()
        capped |= over


class ChunkSampler:
    """Independent chunks, for classification."""

    def __init__(self, index: Index, config: BatchConfig, context: int = 1) -> None:
        self._index, self.lengths = index, _chunk_lengths(index, config, context)
        share_of_frame = speaker_shares(index, config) / np.maximum(np.bincount(index.speaker, index.length), 1)
        # With the longest rows first, those that hold a given chunk are a prefix.
        self._order = np.argsort(-index.length, kind="stable")
        self._negated_lengths = -index.length[self._order]
        self._cumulative = np.cumsum((index.length * share_of_frame[index.speaker])[self._order])

    def draw(self, rng: np.random.Generator, count: int, frames: int) -> Chunks:
        long_enough = int(np.searchsorted(self._negated_lengths, -frames, side="right"))
        rows = self._order[np.searchsorted(self._cumulative, rng.random(count) * self._cumulative[long_enough - 1])]
        return Chunks(rows, rng.integers(self._index.length[rows] - frames + 1), frames)


@dataclass(frozen=True)
class _Speaker:
    """Rows sorted by recording; `bounds` delimits the recordings."""

    rows: Array
    bounds: Array


class GroupSampler:
    """Distinct speakers with `config.chunks` chunks each: supports first, then queries from other recordings."""

    def __init__(self, index: Index, config: BatchConfig, context: int = 1) -> None:
        self._index, self._config, self.lengths = index, config, _chunk_lengths(index, config, context)
        shortest, usable = int(self.lengths[0]), np.flatnonzero(index.length >= self.lengths[0])
        self._speakers: list[_Speaker] = []
        numbers, rng = [], np.random.default_rng(0)
        for group in group_rows(index.speaker[usable]):
            rows = usable[group][np.argsort(index.recording[usable[group]], kind="stable")]
            starts = np.unique(index.recording[rows], return_index=True)[1]
            if self._slots(speaker := _Speaker(rows, np.append(starts, len(rows))), shortest, rng):
                self._speakers.append(speaker)
                numbers.append(index.speaker[rows[0]])
        if len(numbers) < 2:
            raise UserError(
                f"fewer than two speakers have {config.chunks} separate chunks of {shortest} frames. "
                "Lower batch.chunks or batch.chunk_frames."
            )
        if left_out := len(index.speakers) - len(numbers):
            log.info(
                "%d of %d speakers lack %d separate chunks and are left out",
                left_out,
                len(index.speakers),
                config.chunks,
            )
        if len(numbers) < config.speakers[1]:
            log.info("Only %d speakers take part, so no batch has more than that", len(numbers))
        self._shares = speaker_shares(index, config)[numbers]

    def _separate_chunks(self, rows: Array, count: int, frames: int, rng: np.random.Generator) -> list[Slot]:
        """Up to `count` chunks that do not overlap, all from one copy of a recording."""
        index = self._index
        rows = rows[index.length[rows] >= frames]
        if not len(rows):
            return []
        chosen = rows[rng.integers(len(rows))]
        if count == 1:
            return [(chosen, rng.integers(index.length[chosen] - frames + 1))]
        rows = rows[index.utterance[rows] == index.utterance[chosen]]
        slots: list[Slot] = []
        free_from = 0
        for row in rows[np.argsort(index.position[rows], kind="stable")]:
            if index.position[row] >= free_from:
                fit, spare = divmod(index.length[row], frames)
                slots += [(row, start) for start in rng.integers(spare + 1) + frames * np.arange(fit)]
                free_from = index.position[row] + index.length[row]
        return [slots[i] for i in rng.permutation(len(slots))[:count]]

    def _slots(self, speaker: _Speaker, frames: int, rng: np.random.Generator) -> list[Slot] | None:
        """None if the speaker falls short at this length."""
        wanted, supports = self._config.chunks, self._config.supports
        recordings, singles = [], list[Slot]()
        for number in rng.permutation(len(speaker.bounds) - 1):
            rows = speaker.rows[speaker.bounds[number] : speaker.bounds[number + 1]]
            if single := self._separate_chunks(rows, 1, frames, rng):
                recordings.append(rows)
                singles += single
                if len(singles) == wanted:
                    return singles
        pools = sorted((self._separate_chunks(rows, wanted, frames, rng) for rows in recordings), key=len, reverse=True)
        for cut in range(1, len(pools)):
            first, second = ([slot for pool in side for slot in pool] for side in (pools[:cut], pools[cut:]))
            for support, query in ((first, second), (second, first)):
                if len(support) >= supports and len(query) >= wanted - supports:
                    return support[:supports] + query[: wanted - supports]
        slots = [slot for pool in pools for slot in pool]
        return slots[:wanted] if len(slots) >= wanted else None

    def draw(self, rng: np.random.Generator, frames: int) -> Chunks:
        """Speaker after speaker. If too few speakers hold chunks this long, the chunks are shorter."""
        fewest, most = (min(count, len(self._speakers)) for count in self._config.speakers)
        wanted, groups = rng.integers(fewest, most + 1), []
        # Sorting exponential draws is weighted sampling without replacement.
        for number in np.argsort(rng.exponential(size=len(self._shares)) / self._shares):
            if slots := self._slots(self._speakers[number], frames, rng):
                groups.append(slots)
                if len(groups) == wanted:
                    break
        if len(groups) < fewest and frames > self.lengths[0]:
            return self.draw(rng, int(self.lengths[0]))
        rows, starts = np.array(groups, np.int64).reshape(-1, 2).T
        return Chunks(rows, starts, frames)
