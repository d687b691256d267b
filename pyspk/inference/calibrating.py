"""Fitting a model's calibration: on a user's trials, or on recordings of speakers put through many conditions."""

import dataclasses
import logging
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from statistics import NormalDist
from typing import Self

import numpy as np
from tqdm import tqdm

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.datadir import DataDir
from pyspk.data.utterances import utterance_audio
from pyspk.features.degrading import CONDITIONS
from pyspk.inference.extractor import Extractor
from pyspk.scoring.calibration import Calibration, TrialSide
from pyspk.scoring.estimation import shrunk
from pyspk.scoring.system import System
from pyspk.util.arrays import Array, number_names, unit_length
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
_MOST_UTTERANCES = 240
_LONGEST_SECONDS = 10
_SHORT_SHARE, _SHORT_SECONDS = 0.3, (1.0, 3.0)
_CHANNEL_SHRINKAGE = 3
_TAIL_QUANTILES = (0.9, 0.995)
_MOST_TRIALS = 100_000
_LEAST_SPEECH_FRAMES = 50
_WANTED_FALSE_ACCEPTS, _MOST_FALSE_ACCEPTS, _MOST_MISSES = 0.01, 0.055, 0.25


def _spread_over_sessions(data: DataDir, utterances: list[str]) -> list[str]:
    """One utterance of each session, then a second of each, and so on."""
    sessions: dict[str, list[str]] = {}
    for key in utterances:
        sessions.setdefault(data.session(key), []).append(key)
    return [key for key in chain.from_iterable(zip_longest(*sessions.values())) if key]


def _choose_utterances(data: DataDir) -> list[str]:
    """A few of each speaker. Speakers with several sessions come first, since their trials are like real ones."""
    originals = data.subset([key for key in data.utterances() if data.original(key) == key] or data.utterances())
    speakers = [_spread_over_sessions(data, own) for own in originals.spk2utt().values()]
    speakers = [speakers[i] for i in np.random.default_rng(0).permutation(len(speakers))]
    speakers.sort(key=lambda own: (len(set(map(data.session, own))) < 2, len(own) < 2))
    in_turns = chain.from_iterable(zip_longest(*speakers[: _MOST_UTTERANCES // 5]))
    return [key for key in in_turns if key][:_MOST_UTTERANCES]


def _beginning(blocks: Iterator[Array], samples: int) -> Array:
    wave = np.zeros(0, np.float32)
    for block in blocks:
        wave = np.concatenate([wave, block])
        if len(wave) >= samples:
            break
    return wave[:samples]


def _degraded_copies(wave: Array, rate: int, seed: int) -> Iterator[tuple[str, Array]]:
    rng = np.random.default_rng(seed)
    for name, degrade in CONDITIONS.items():
        copy = wave
        if rng.random() < _SHORT_SHARE:
            samples = min(int(rng.uniform(*_SHORT_SECONDS) * rate), len(wave))
            start = rng.integers(len(wave) - samples + 1)
            copy = wave[start : start + samples]
        yield name, degrade(copy, rate, rng)


def _caution(llrs: Array, is_target: Array, condition: Array) -> float:
    """The threshold that lets 1% of strangers pass in the worst condition, or up to 5.5% to keep misses under 25%.

    At even odds, a shift between these speakers and a user's would let many more strangers pass.
    """
    wanted, least, affordable = [0.0], [0.0], []
    for name in CONDITIONS:
        strangers, targets = llrs[(condition == name) & ~is_target], llrs[(condition == name) & is_target]
        if len(strangers) and len(targets):
            wanted.append(float(np.quantile(strangers, 1 - _WANTED_FALSE_ACCEPTS)))
            least.append(float(np.quantile(strangers, 1 - _MOST_FALSE_ACCEPTS)))
            affordable.append(float(np.quantile(targets, _MOST_MISSES)))
    return max(min([max(wanted), *affordable]), *least)


def _normal_tail(llrs: Array) -> list[float]:
    """The mean and deviation of the normal distribution whose upper tail is that of `llrs`."""
    low, high = np.quantile(llrs, _TAIL_QUANTILES).tolist()
    standard_low, standard_high = map(NormalDist().inv_cdf, _TAIL_QUANTILES)
    deviation = (high - low) / (standard_high - standard_low) or 1.0
    return [low - deviation * standard_low, deviation]


@dataclass(frozen=True)
class DegradedSpeech:
    """Embeddings of some utterances in every condition. Each array has a row for each copy."""

    embeddings: Array
    frames: Array
    condition: Array
    utterance: Array
    session: Array
    speaker: Array

    @classmethod
    def of(cls, extractor: Extractor, data: DataDir) -> Self:
        frontend = extractor.card.frontend
        loader = AudioLoader(frontend.audio_options().rate, frontend.channel)
        chosen = data.subset(_choose_utterances(data))
        copies: list[tuple[str, str, int]] = []

        def inputs() -> Iterator[tuple[str, Array]]:
            audio = utterance_audio(chosen, loader)
            for key, blocks in tqdm(audio, "calibration", len(chosen["utt2spk"]), disable=None, leave=False):
                try:
                    wave = _beginning(blocks(), _LONGEST_SECONDS * loader.rate)
                except AudioError as error:
                    log.warning("Skipped %s: %s", key, error)
                    continue
                for condition, copy in _degraded_copies(wave, loader.rate, zlib.crc32(key.encode())):
                    if len(features := frontend.from_audio([copy])):
                        copies.append((key, condition, len(features)))
                        yield key, features

        embeddings = np.array([embedding for _, embedding in extractor(inputs())])
        if not copies:
            raise UserError(f"{data.path} has no speech to calibrate on.")
        keys, conditions, frames = zip(*copies, strict=True)
        labels = [keys, [data.session(key) for key in keys], [data["utt2spk"][key] for key in keys]]
        return cls(embeddings, np.array(frames), np.array(conditions), *(number_names(list(own))[1] for own in labels))

    def channels(self) -> Array:
        """(conditions, dim + 1): a linear discriminant that tells the conditions apart, with its offsets last."""
        units, condition = unit_length(self.embeddings).astype(np.float64), number_names(self.condition.tolist())[1]
        means = np.array([units[condition == number].mean(axis=0) for number in range(condition.max() + 1)])
        if len(units) < 2 * len(means):
            raise UserError("the recordings hold too little speech to calibrate on.")
        within = np.atleast_2d(np.cov((units - means[condition]).T, bias=True))
        centre = means.mean(axis=0)
        weights = np.linalg.solve(shrunk(within, _CHANNEL_SHRINKAGE), (means - centre).T).T
        return np.column_stack([weights, -np.vecdot(weights, means + centre) / 2])

    def pairs(self) -> tuple[Array, Array]:
        """Rows of the two sides of trials. Half are in one condition, where strangers sound most alike."""
        first, second = np.triu_indices(len(self.frames), 1)
        is_target = self.speaker[first] == self.speaker[second]
        crosses_sessions = self.session[first] != self.session[second]
        usable = self.utterance[first] != self.utterance[second]
        if 4 * (is_target & crosses_sessions).sum() > (is_target & usable).sum():
            usable &= crosses_sessions | ~is_target
        if not (usable & is_target).any() or is_target.all():
            raise UserError("calibration needs two speakers or more, and one with at least two recordings.")
        rng, chosen = np.random.default_rng(0), []
        is_matched = self.condition[first] == self.condition[second]
        for kind in (usable & is_target, usable & ~is_target):
            matched = rng.permutation(np.flatnonzero(kind & is_matched))[: _MOST_TRIALS // 4]
            chosen += [matched, rng.permutation(np.flatnonzero(kind & ~is_matched))[: max(len(matched), 1)]]
        rows = np.concatenate(chosen)
        return first[rows], second[rows]

    def calibration(self, system: System) -> Calibration:
        first, second = self.pairs()
        scores = system.score(self.embeddings, np.ones(len(self.frames)), self.embeddings, first, second)
        is_target = self.speaker[first] == self.speaker[second]
        sides = TrialSide(self.embeddings, self.frames, first), TrialSide(self.embeddings, self.frames, second)
        calibration = Calibration.fit(scores, is_target, ["channel", "duration"], sides, self.channels())
        llrs = calibration.apply(scores, sides)
        shared_condition = np.where(self.condition[first] == self.condition[second], self.condition[first], "")
        return dataclasses.replace(
            calibration,
            stranger_llrs=_normal_tail(llrs[~is_target]),
            least_frames=min(_LEAST_SPEECH_FRAMES, int(np.median(self.frames)) // 3),
            caution=_caution(llrs, is_target, shared_condition),
        )
