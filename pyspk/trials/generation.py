"""Seeded trial lists for a data directory."""

import numpy as np

from pyspk.data.datadir import DataDir
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array, group_rows, number_names
from pyspk.util.errors import UserError, first_few

NONTARGETS_PER_TARGET = 9


def _pairs(rows: Array, wanted: int, rng: np.random.Generator) -> Array:
    """Distinct unordered pairs (2, n) of `rows`, shuffled: all of them, or a sample some times larger than `wanted`."""
    total = len(rows) * (len(rows) - 1) // 2
    rank = rng.choice(total, min(total, 8 * wanted), replace=False)
    later = ((1 + np.sqrt(1 + 8 * rank)) // 2).astype(np.int64)
    return rows[np.stack([rank - later * (later - 1) // 2, later])]


def make_trials(data: DataDir, seed: int = 0, max_trials: int = 40_000) -> Trials:
    """Two copies of a recording never make a trial. Targets cross sessions if most speakers have several."""
    rng = np.random.default_rng(seed)
    utterances = data.utterances()
    speakers = number_names([data["utt2spk"][key] for key in utterances])[1]
    originals = number_names([data.original(key) for key in utterances])[1]
    sessions = number_names([data.session(key) for key in utterances])[1]
    groups = [rows for rows in group_rows(speakers) if len(set(originals[rows])) > 1]
    if not groups or speakers.max() == 0:
        raise UserError(f"{data.path}: trials need two speakers, one of them with two utterances or more.")
    several_sessions = [rows for rows in groups if len(set(sessions[rows])) > 1]
    cross_sessions = 2 * len(several_sessions) >= len(groups)
    groups = several_sessions if cross_sessions else groups
    share = -(-max_trials // (1 + NONTARGETS_PER_TARGET) // len(groups))
    chosen = []
    for rows in groups:
        first, second = pairs = _pairs(rows, share, rng)
        allowed = (originals[first] != originals[second]) & (not cross_sessions or sessions[first] != sessions[second])
        chosen.append(pairs[:, allowed][:, :share])
    targets = np.concatenate(chosen, axis=1)
    wanted = max(max_trials - targets.shape[1], 1)
    first, second = pairs = _pairs(np.arange(len(utterances)), wanted, rng)
    nontargets = pairs[:, (speakers[first] != speakers[second]) & (originals[first] != originals[second])][:, :wanted]
    first, second = np.concatenate([targets, nontargets], axis=1)
    return Trials(utterances, utterances, first, second, speakers[first] == speakers[second]).select(
        np.lexsort((second, first))
    )


def make_enrolment_trials(enroll: DataDir, test: DataDir, seed: int = 0, max_trials: int = 200_000) -> Trials:
    """Every enrolled speaker against every test utterance; past `max_trials`, all targets and a sample of the rest."""
    speakers, utterances = list(enroll.spk2utt()), test.utterances()
    positions = {speaker: position for position, speaker in enumerate(speakers)}
    own_speaker = np.array([positions.get(test["utt2spk"][key], -1) for key in utterances])
    enrolled = np.flatnonzero(own_speaker >= 0)
    if not len(enrolled):
        raise UserError(
            f"no speaker of {test.path} ({first_few(test.spk2utt())}) is in {enroll.path} ({first_few(speakers)}), "
            "so there are no target trials. Give the speakers the same names, or list the trials with --trials."
        )
    total = len(speakers) * len(utterances)
    wanted = max(max_trials, (1 + NONTARGETS_PER_TARGET) * len(enrolled)) - len(enrolled)
    sampled = (
        np.arange(total)
        if total <= max_trials
        else np.random.default_rng(seed).choice(total, min(wanted, total), replace=False)
    )
    pairs = np.union1d(sampled, own_speaker[enrolled] * len(utterances) + enrolled)
    first, second = np.divmod(pairs, len(utterances))
    return Trials(speakers, utterances, first, second, own_speaker[second] == first).select(np.arange(len(pairs)))
