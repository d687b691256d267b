"""What a recording's channels hold: one scene, which is mixed, or the sides of a call, which are kept apart."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations, permutations

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.sparse.csgraph import connected_components

from pyspk.data.audio import AudioLoader
from pyspk.data.recording import BLOCK_VALUES
from pyspk.util.arrays import Array

_FRAME_SECONDS = 0.05
# More channels than these are a microphone array. Comparing them all would take the square of their number.
_MOST_COMPARED_CHANNELS = 8
_PEAK_QUANTILE = 0.99
_SILENT_DECIBELS = 60
_LEAST_OPEN_PEAKS = 0.8


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 10)


@dataclass(frozen=True)
class ChannelSettings:
    """Levels are in decibels below each channel's own peak.

    loud: channels are compared in the frames where one of them is above this.
    level_gap: a frame is one-sided if the channels differ by this much.
    least_one_sided: the share of loud frames that are one-sided in a call. In the others, both sides talk.
    most_shared: the share that may have one sound in both channels, as a voice in the middle of a stereo mix has.
    crosstalk_margin: a side is muted unless it is this much louder than the other side's crosstalk.
    echo_seconds: how long crosstalk may lag, and how long a side stays open around its own speech.
    """

    loud: float = 20
    level_gap: float = 5
    least_one_sided: float = 0.7
    most_shared: float = 0.05
    shared_correlation: float = 0.8
    crosstalk_margin: float = 6
    echo_seconds: float = 0.25


class AllChannelsLoader(AudioLoader):
    """Gives blocks (samples, channels) of all channels and sound tracks, unless one channel is `chosen`."""

    def __init__(self, rate: int, chosen: int | None) -> None:
        super().__init__(rate, chosen or 0, all_tracks=True)
        self._chosen = chosen

    def note_conversions(self, rate: int, channels: int, channel: int | None = None) -> None:
        super().note_conversions(rate, 1 if self._chosen is None else channels)

    def pick_channel(self, samples: Array, channel: int | None = None) -> Array:
        return np.ascontiguousarray(samples) if self._chosen is None else super().pick_channel(samples)[:, None]


class _StoredChannels:
    """The samples wait in a temporary file, since the decision needs the complete recording."""

    def __init__(self, blocks: Iterable[Array], channels: int, rate: int) -> None:
        self.channels, self.frame_samples = channels, round(_FRAME_SECONDS * rate)
        self._file, self._samples = tempfile.TemporaryFile(), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for block in blocks:
            self._file.write(block.tobytes())
            self._samples += len(block)

    def blocks(self) -> Iterator[Array]:
        """(samples, channels). Each starts with a frame."""
        step = max(BLOCK_VALUES // self.channels // self.frame_samples, 1) * self.frame_samples
        for first in range(0, self._samples, step):
            block = np.empty((min(step, self._samples - first), self.channels), np.float32)
            self._file.seek(first * self.channels * block.itemsize)
            self._file.readinto(block.data)
            yield block

    def covariances(self) -> Iterator[Array]:
        """(frames, channels, channels) for each block."""
        for block in self.blocks():
            padded = np.pad(block, ((0, -len(block) % self.frame_samples), (0, 0)), "edge")
            frames = np.ascontiguousarray(padded.reshape(-1, self.frame_samples, self.channels).transpose(0, 2, 1))
            frames -= frames.mean(axis=2, keepdims=True)
            yield frames @ frames.transpose(0, 2, 1) / self.frame_samples

    def mixed(self, weights: Array, is_open: Array | None = None) -> Iterator[Array]:
        """Blocks (samples,), silent in the frames that are not open."""
        first = 0
        for block in self.blocks():
            wave = block @ weights.astype(np.float32)
            if is_open is not None:  # The gain glides from frame to frame, so that nothing clicks.
                frames = np.arange(max(first - 1, 0), min(first + len(block) // self.frame_samples + 1, len(is_open)))
                positions = first - 0.5 + np.arange(len(block)) / self.frame_samples
                wave *= np.interp(positions, frames, is_open[frames])
            first += len(block) // self.frame_samples
            yield wave


def _levels(powers: Array) -> Array:
    """(frames, channels), as shares of each channel's peak."""
    return powers / (np.quantile(powers, _PEAK_QUANTILE, axis=0) + 1e-9) + 1e-12


def _are_sides(covariances: Array, settings: ChannelSettings) -> bool:
    """From the covariances (frames, 2, 2) of two channels."""
    powers = np.diagonal(covariances, axis1=1, axis2=2)
    levels = _levels(powers)
    is_loud = levels.max(axis=1) > _ratio(-settings.loud)
    is_one_sided = levels.max(axis=1) > _ratio(settings.level_gap) * levels.min(axis=1)
    is_shared = ~is_one_sided & (np.abs(covariances[:, 0, 1]) > settings.shared_correlation * np.sqrt(powers.prod(1)))
    return is_one_sided[is_loud].mean() > settings.least_one_sided and is_shared[is_loud].mean() < settings.most_shared


def _mixing_weights(covariance: Array, members: Array) -> Array:
    """(channels,): the mean of the `members`, with those of opposite polarity turned over."""
    loudest = (np.diag(covariance) * members).argmax()
    return np.where(covariance[loudest] < 0, -1, 1) * members / members.sum()


def _coupling(source: Array, other: Array) -> float:
    """The share of a side's level that leaks into another, from their levels (frames,) while it talks.

    Crosstalk follows its source, so their ratio varies less than the source does. Otherwise there is none.
    """
    lowest, low, median = np.quantile(other / source, [0.1, 0.4, 0.5])
    middle, highest = np.quantile(source, [0.5, 0.9])
    return float(median) if low / lowest < highest / middle else 0.0


def _open_frames(powers: Array, settings: ChannelSettings) -> Array:
    """(frames, sides): where each side has more than the others' crosstalk."""
    levels, reach = _levels(powers), round(settings.echo_seconds / _FRAME_SECONDS)
    nearby = maximum_filter1d(levels, 2 * reach + 1, axis=0)
    crosstalk = np.zeros_like(levels)
    for source, other in permutations(range(levels.shape[1]), 2):
        talks = (levels.argmax(axis=1) == source) & (levels[:, source] > _ratio(-settings.loud))
        if talks.any():
            leaked = _coupling(nearby[talks, source], nearby[talks, other]) * nearby[:, source]
            crosstalk[:, other] = np.maximum(crosstalk[:, other], leaked)
    is_open = maximum_filter1d(levels > _ratio(settings.crosstalk_margin) * crosstalk, reach, axis=0)
    # Crosstalk is faint. What would mute most of a side's peaks is something else, such as music on the other.
    is_peak = levels > _ratio(-settings.level_gap)
    return is_open | ((is_open & is_peak).sum(axis=0) < _LEAST_OPEN_PEAKS * is_peak.sum(axis=0))


def _side_weights(covariances: Array, settings: ChannelSettings) -> list[Array]:
    """The mixing weights (channels,) of each side. Silent channels are on none."""
    total = covariances.sum(axis=0, dtype=np.float64)
    in_use = np.flatnonzero(np.diag(total) > _ratio(-_SILENT_DECIBELS) * np.diag(total).max())
    belong_together = np.eye(len(total), dtype=bool)
    for pair in map(list, combinations(in_use, 2)):
        belong_together[*pair] = not _are_sides(covariances[:, pair][:, :, pair], settings)
    groups = connected_components(belong_together, directed=False)[1]
    return [_mixing_weights(total, groups == group) for group in np.unique(groups[in_use])]


def split_sides(
    blocks: Iterator[Array], rate: int, settings: ChannelSettings, most: int | None = None
) -> tuple[list[Iterator[Array]], list[str]]:
    """Blocks (samples, channels) -> the blocks (samples,) of each side, and notes for the log.

    If there would be over `most` sides, everything is mixed into one.
    """
    first = next(blocks)
    if first.shape[1] == 1:
        return [(block[:, 0] for block in chain([first], blocks))], []
    stored = _StoredChannels(chain([first], blocks), first.shape[1], rate)
    is_array = stored.channels > _MOST_COMPARED_CHANNELS
    parts = [block.sum(axis=0, keepdims=True) if is_array else block for block in stored.covariances()]
    covariances = np.concatenate(parts or [np.zeros((1, stored.channels, stored.channels))])
    weights = [] if is_array else _side_weights(covariances, settings)
    if not 1 < len(weights) <= (most or len(weights)):
        mix = _mixing_weights(covariances.sum(axis=0), np.ones(stored.channels, bool))
        return [stored.mixed(mix)], ["with several channels, which were mixed"]
    is_open = _open_frames(np.einsum("sc,fcd,sd->fs", weights, covariances, weights), settings)
    sides = [stored.mixed(own, is_open[:, side]) for side, own in enumerate(weights)]
    return sides, [f"with {len(sides)} sides on separate channels"]
