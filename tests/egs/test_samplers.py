import logging

import numpy as np
import pytest

from pyspk.egs.config import BatchConfig
from pyspk.egs.samplers import ChunkSampler, GroupSampler, speaker_shares
from pyspk.egs.store import Index
from pyspk.util.errors import UserError


def index_of(*rows):
    """Each row is (speaker, recording, frames)."""
    speaker, recording, length = np.array(rows).T
    names = [str(n) for n in range(speaker.max() + 1)]
    return Index(names, [], speaker, np.arange(len(rows)), recording, 0 * length, length)


def episodes(index, count=200, frames=100, **settings):
    sampler = GroupSampler(index, BatchConfig(chunk_frames=(frames, frames), **settings))
    return [sampler.draw(np.random.default_rng(seed), frames) for seed in range(count)]


def test_chunks_lie_within_their_rows_and_follow_the_shares():
    index = index_of((0, 0, 900), (0, 1, 700), (1, 2, 400), (2, 3, 99))
    chunks = ChunkSampler(index, BatchConfig(chunk_frames=(100, 100))).draw(np.random.default_rng(0), 30000, 100)
    assert chunks.starts.min() == 0 and (index.length[chunks.rows] - chunks.starts).min() == 100
    assert np.bincount(index.speaker[chunks.rows]) / 30000 == pytest.approx([2 / 3, 1 / 3], abs=0.01)


def test_a_speakers_share_is_capped():
    index = index_of((0, 0, 10000), (1, 1, 300), (2, 2, 100), (3, 3, 100))
    assert speaker_shares(index, BatchConfig(balance=0, max_speaker_share=2)) == pytest.approx([0.5, 0.3, 0.1, 0.1])


def test_episodes_have_distinct_speakers_and_recordings():
    index = index_of(*[(s, 4 * s + r, 300) for s in range(9) for r in range(4) for _copy in range(2)])
    drawn = episodes(index, speakers=(3, 6))
    assert {len(chunks.rows) // 3 for chunks in drawn} == {3, 4, 5, 6}
    for chunks in drawn:
        speakers = index.speaker[chunks.rows].reshape(-1, 3)
        assert (speakers == speakers[:, :1]).all() and len(set(speakers[:, 0])) == len(speakers)
        assert len(set(index.recording[chunks.rows])) == len(chunks.rows)


def test_speakers_with_few_utterances(caplog):
    caplog.set_level(logging.INFO)
    two_recordings, one_with_a_copy, too_short = [(0, 0, 250), (0, 1, 120)], [(1, 2, 330)] * 2, [(2, 3, 299)] * 3
    index = index_of(*two_recordings, *one_with_a_copy, *too_short)
    for chunks in episodes(index):
        for rows, starts in zip(chunks.rows.reshape(2, 3), chunks.starts.reshape(2, 3), strict=True):
            assert rows.tolist() in ([0, 0, 1], [2, 2, 2], [3, 3, 3])
            assert np.diff(np.sort(starts[rows == rows[0]])).min() >= 100
    assert "1 of 3 speakers lack" in caplog.text and "Only 2 speakers" in caplog.text


def test_stored_chunks_of_one_utterance_do_not_overlap():
    keys = [f"u{s}{copy}-{start}-100-{s}" for s in (0, 1) for copy in ("", "-reverb") for start in (0, 50, 100, 230)]
    index = Index.of_chunks(keys, np.repeat([0, 1], 8), np.full(16, 100))
    assert index.recording.tolist() == [0] * 8 + [1] * 8
    assert all(sorted(index.position[chunks.rows[:3]]) == [0, 100, 230] for chunks in episodes(index, 20))


def test_short_egs_adapt_or_are_refused():
    index = index_of((0, 0, 60), (1, 1, 80), (1, 2, 90))
    assert ChunkSampler(index, BatchConfig()).lengths[[0, -1]].tolist() == [80, 90]
    with pytest.raises(UserError, match="needs 100 frames"):
        ChunkSampler(index, BatchConfig(), context=100)
    with pytest.raises(UserError, match="fewer than two speakers"):
        GroupSampler(index, BatchConfig())


def test_the_support_fraction():
    assert [BatchConfig(chunks=chunks).supports for chunks in (2, 3, 10)] == [1, 2, 7]
