"""Embeddings of speakers' recordings, put through the conditions that a calibration is fitted across."""

import hashlib
import logging
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Self

import numpy as np
from tqdm import tqdm

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.datadir import DataDir
from pyspk.data.utterances import duration, utterance_audio
from pyspk.features.degrading import CONDITIONS, NARROWBAND_CONDITIONS
from pyspk.features.frontend import Frontend
from pyspk.inference.extractor import Extractor
from pyspk.inference.voices import Voice
from pyspk.util.arrays import Array, number_names
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
# Six copies of this much audio are about an hour to embed.
_MOST_UTTERANCES, _MOST_SECONDS = 240, 1000
_UTTERANCES_A_TURN = 4
_LONGEST_SECONDS = 10
_CUT_SECONDS = (1.5, 6.0)
# The share of copies that are cut short, by the seconds of audio. Little audio needs its complete recordings.
_CUT_SHARES = {500: 0.3, _MOST_SECONDS: 0.8}
_MOST_TRIALS = 100_000


def _spread_over_sessions(data: DataDir, utterances: list[str]) -> list[str]:
    """One utterance of each session, then a second of each, and so on."""
    sessions: dict[str, list[str]] = {}
    for key in utterances:
        sessions.setdefault(data.session(key), []).append(key)
    return [key for key in chain.from_iterable(zip_longest(*sessions.values())) if key]


def original_utterances(data: DataDir) -> list[str]:
    """Without augmented copies, unless there is nothing else."""
    return [key for key in data.utterances() if data.original(key) == key] or data.utterances()


def _in_turns(data: DataDir) -> Iterator[str]:
    """A few of each speaker, then a few more. Those with several sessions come first, for realistic trials."""
    originals = data.subset(original_utterances(data))
    speakers = [_spread_over_sessions(data, own) for own in originals.spk2utt().values()]
    speakers = [speakers[i] for i in np.random.default_rng(0).permutation(len(speakers))]
    speakers.sort(key=lambda own: (len(set(map(data.session, own))) < 2, len(own) < 2))
    for first in range(0, max(map(len, speakers), default=0), _UTTERANCES_A_TURN):
        for own in speakers:
            yield from own[first : first + _UTTERANCES_A_TURN]


def _choose_utterances(data: DataDir) -> tuple[list[str], float]:
    """With the seconds that will be read of them."""
    chosen, seconds = [], 0.0
    for key in _in_turns(data):
        chosen.append(key)
        with suppress(AudioError):  # It is reported when it is read.
            seconds += min(duration(data, key), _LONGEST_SECONDS)
        if len(chosen) == _MOST_UTTERANCES or seconds >= _MOST_SECONDS:
            break
    return chosen, seconds


def _beginning(blocks: Iterator[Array], samples: int) -> Array:
    wave = np.zeros(0, np.float32)
    for block in blocks:
        wave = np.concatenate([wave, block])
        if len(wave) >= samples:
            break
    return wave[:samples]


def distinct_beginnings(data: DataDir, frontend: Frontend) -> Iterator[tuple[str, Array]]:
    """The first seconds of each utterance that can be read. Copies of a recording count once."""
    loader, digests = AudioLoader(frontend.audio_options().rate, frontend.channel), set()
    for key, blocks in tqdm(utterance_audio(data, loader), "calibration", len(data.utterances()), False, disable=None):
        try:
            wave = _beginning(blocks(), _LONGEST_SECONDS * loader.rate)
        except AudioError as error:
            log.warning("Skipped %s: %s", key, error)
            continue
        if (digest := hashlib.sha256(wave.tobytes()).digest()) not in digests:
            digests.add(digest)
            yield key, wave


def _degraded_copies(wave: Array, rate: int, cut_share: float, seed: int) -> Iterator[tuple[str, Array]]:
    rng = np.random.default_rng(seed)
    for name, degrade in CONDITIONS.items():
        copy = wave
        if rng.random() < cut_share:
            samples = min(int(rng.uniform(*_CUT_SECONDS) * rate), len(wave))
            start = rng.integers(len(wave) - samples + 1)
            copy = wave[start : start + samples]
        yield name, degrade(copy, rate, rng)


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
        utterances, seconds = _choose_utterances(data)
        chosen, rate = data.subset(utterances), frontend.audio_options().rate
        cut_share = float(np.interp(seconds, list(_CUT_SHARES), list(_CUT_SHARES.values())))
        copies: list[tuple[str, str, int]] = []

        def inputs() -> Iterator[tuple[str, Array]]:
            for key, wave in distinct_beginnings(chosen, frontend):
                for condition, copy in _degraded_copies(wave, rate, cut_share, zlib.crc32(key.encode())):
                    if len(features := frontend.from_audio([copy])):
                        copies.append((key, condition, len(features)))
                        yield key, features

        embeddings = np.array([embedding for _, embedding in extractor(inputs())])
        if not copies:
            raise UserError(f"{data.path} has no speech to calibrate on.")
        keys, conditions, frames = zip(*copies, strict=True)
        labels = [keys, [data.session(key) for key in keys], [data["utt2spk"][key] for key in keys]]
        return cls(embeddings, np.array(frames), np.array(conditions), *(number_names(list(own))[1] for own in labels))

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def speaker_counts(self) -> tuple[int, int]:
        """How many speakers there are, and how many of them have several recordings."""
        recordings = np.bincount(self.speaker[np.unique(self.utterance, return_index=True)[1]])
        return int((recordings > 0).sum()), int((recordings > 1).sum())

    def voices(self) -> list[Voice]:
        rows = zip(self.embeddings, self.frames.tolist(), self.condition, strict=True)
        return [Voice(embedding, frames, None, name in NARROWBAND_CONDITIONS) for embedding, frames, name in rows]

    def trial_sessions(self) -> Array:
        """What the sides of a target trial must differ in: the session if enough pairs do, and else the utterance."""
        is_target = self.speaker[:, None] == self.speaker
        across_sessions, across_utterances = (
            (is_target & (labels[:, None] != labels)).sum() for labels in (self.session, self.utterance)
        )
        return self.session if 4 * across_sessions > across_utterances else self.utterance

    def pairs(self) -> tuple[Array, Array]:
        """Rows of the two sides of trials. Half are in one condition, where impostors sound most alike."""
        first, second = np.triu_indices(len(self.frames), 1)
        is_target = self.speaker[first] == self.speaker[second]
        session = self.trial_sessions()
        usable = (session[first] != session[second]) | ~is_target
        if not (usable & is_target).any() or is_target.all():
            raise UserError("calibration needs two speakers or more, and one with at least two recordings.")
        rng, chosen = np.random.default_rng(0), []
        is_matched = self.condition[first] == self.condition[second]
        for kind in (usable & is_target, usable & ~is_target):
            matched = rng.permutation(np.flatnonzero(kind & is_matched))[: _MOST_TRIALS // 4]
            chosen += [matched, rng.permutation(np.flatnonzero(kind & ~is_matched))[: max(len(matched), 1)]]
        rows = np.concatenate(chosen)
        return first[rows], second[rows]
