"""Setting speakers aside from training."""

import logging
import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from pyspk.data.datadir import DataDir
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest

log = logging.getLogger(__name__)
VALID_UTTERANCES_PER_SPEAKER = 40
_FEWEST_TRAINING_SPEAKERS = 2


def speakers_of(data: DataDir) -> set[str]:
    return set(data["utt2spk"].values())


def without_named(data: DataDir, speakers: Collection[str]) -> DataDir:
    excluded = set(speakers)
    return data.subset([key for key, speaker in data["utt2spk"].items() if speaker not in excluded])


def speakers_to_spare(data: DataDir) -> list[str]:
    """Speakers with several recordings. A speed-perturbed speaker is a copy, and follows its source."""
    owners = {key: speaker for key, speaker in data["utt2spk"].items() if data.original(key) == key}
    candidates = []
    for speaker, utterances in data.spk2utt().items():
        has_several = len({data.original(key) for key in utterances}) > 1
        is_copy = owners.get(data.original(utterances[0]), speaker) != speaker
        if has_several and not is_copy:
            candidates.append(speaker)
    return candidates


def _default_count(candidates: int) -> int:
    """A tenth, between 10 and 100, but no more than a third."""
    tenth = min(max(candidates // 10, 10), 100)
    return min(tenth, max(candidates // 3, 2))


def choose_speakers(data: DataDir, count: int | None, seed: int, option: str, last: Collection[str] = ()) -> set[str]:
    """Speakers to set aside. Those with several sessions come first, since their trials are like real ones.

    `last` are taken only if there are no others. `option` is how the user would supply such speakers instead.
    """
    spk2utt, candidates = data.spk2utt(), speakers_to_spare(data)
    count = count or _default_count(len(candidates))
    if len(candidates) < count or len(spk2utt) < count + _FEWEST_TRAINING_SPEAKERS:
        raise UserError(
            f"{data.path} has {len(spk2utt)} speakers to spare, {len(candidates)} of them with several utterances. The "
            f"recipe sets {count} of those aside, and needs 2 more to train on. Add speakers, or pass {option}."
        )

    def rank(speaker: str) -> tuple[bool, bool]:
        sessions = {data.session(key) for key in spk2utt[speaker]}
        return speaker in last, len(sessions) < 2

    shuffled = [candidates[i] for i in np.random.default_rng(seed).permutation(len(candidates))]
    return set(sorted(shuffled, key=rank)[:count])


def recordings_of(data: DataDir, speakers: Collection[str], seed: int, most: int | None = None) -> DataDir:
    """Up to `most` utterances of each of `speakers`: the originals, where there are any."""
    rng, chosen = np.random.default_rng(seed), []
    for speaker, utterances in data.spk2utt().items():
        if speaker in speakers:
            originals = [key for key in utterances if data.original(key) == key] or utterances
            chosen += [originals[i] for i in rng.permutation(len(originals))[:most]]
    return data.subset(chosen)


def without_identical_files(data: DataDir) -> DataDir:
    """Keep the first of utterances whose audio files have the same bytes."""
    if "segments" in data or "wav.scp" not in data:
        return data
    first: dict[str, str] = {}
    for key in data.utterances():
        entry = data["wav.scp"][key]
        first.setdefault(content_digest(Path(entry)) if os.path.isfile(entry) else key, key)  # noqa: PTH113 (commands)
    if copies := len(data.utterances()) - len(first):
        log.warning("Left out %d utterances of %s whose files are copies of others", copies, data.path)
    return data.subset(list(first.values()))


def without_speakers(train: DataDir, held_out: DataDir) -> DataDir:
    """Without the speakers of `held_out`, and without any speaker who is a copy of one."""
    originals = {held_out.original(key) for key in held_out["utt2spk"]}
    copies = {speaker for key, speaker in train["utt2spk"].items() if train.original(key) in originals}
    excluded = speakers_of(held_out) | copies
    kept = train.subset([key for key, speaker in train["utt2spk"].items() if speaker not in excluded])
    if len(speakers_of(kept)) < _FEWEST_TRAINING_SPEAKERS:
        raise UserError(f"{train.path} has fewer than two speakers who are not validation speakers.")
    return kept
