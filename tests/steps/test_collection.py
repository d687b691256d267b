"""Grouping recordings by voice, and auditing a corpus."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

import pyspk
from pyspk.inference import grouping, similarity
from pyspk.inference.grouping import group_by_voice
from pyspk.kaldi.text_tables import read_table
from pyspk.util.arrays import unit_length
from tests.helpers import ROOT, data_dir, speech_like, wav, write


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(similarity, "_BLOCK_VALUES", 3000)


@pytest.fixture
def uncalibrated():
    return Path(
        shutil.copytree(
            ROOT / "tests/formats/v1/model",
            "model",
            ignore=lambda _, names: [name for name in names if name not in ("model.json", "weights.safetensors")],
        )
    )


def voices(speakers, offset=0.0, seed=0, noise=0.65):
    """A unit vector for each of `speakers`, whose own cosines are near 0.7 before the offset."""
    centres = np.array([np.random.default_rng([speaker, 99]).normal(size=96) for speaker in speakers])
    return unit_length(np.random.default_rng(seed).normal(centres + offset, noise)).astype(np.float32)


def test_fine_levels_give_scipys_average_linkage(monkeypatch):
    monkeypatch.setattr(grouping, "_LEVELS", np.linspace(0.9, -0.1, 20_000))
    units = voices([*np.arange(60) % 9, 30, 31])
    tree, cuts = linkage(units, "average", "cosine"), list(grouping.average_linkage(units))
    assert len(cuts) > 55 and cuts[-1][1].max() == 0
    for cosine, labels in cuts:
        expected = fcluster(tree, 1 - cosine, "distance")
        assert np.array_equal(np.equal.outer(labels, labels), np.equal.outer(expected, expected))


def test_one_nearest_neighbour_of_all_does_not_make_the_work_cubic(monkeypatch):
    searched, search = [], grouping.nearest_other
    monkeypatch.setattr(grouping, "nearest_other", lambda *given: searched.append(len(given[0])) or search(*given))
    list(grouping.average_linkage(voices([0] * 1000, noise=np.linspace(0.2, 1, 1000)[:, None])))
    assert sum(searched) < 20_000


def test_men_and_women_are_not_two_voices():
    units = unit_length(voices(range(80)) + 0.47 * voices(100 + np.arange(80) % 2, noise=0))
    assert group_by_voice(units).labels.max() > 1


@pytest.mark.parametrize(
    ("speakers", "offset"),
    [
        *((speakers, 0) for speakers in ([0], [0, 0], [0, 1], [0, 0, 1], [0] * 60, range(60))),
        ([*range(50), *[50] * 40, 51, 51], 0),
        (np.arange(200) % 25, 0),
        (np.arange(200) % 25, 5),
    ],
)
def test_grouping_needs_no_threshold(speakers, offset):
    labels = group_by_voice(voices(speakers, offset)).labels
    assert np.array_equal(np.equal.outer(labels, labels), np.equal.outer(speakers, speakers))


def test_a_calibration_says_whether_similar_recordings_are_one_voice():
    speakers = np.arange(40) % 4
    shared_channel, short_clips = voices(speakers, offset=1.5), voices(speakers * 0, noise=1.3)
    assert group_by_voice(shared_channel).labels.max() == 0 and group_by_voice(short_clips).labels.max() > 0
    assert np.array_equal(group_by_voice(shared_channel, lambda a, b: speakers[a] == speakers[b]).labels, speakers)
    assert group_by_voice(short_clips, lambda a, b: True).labels.max() == 0


def corpus_of(name, labels, units):
    keys = [f"{name}{row:03d}" for row in range(len(labels))]
    pyspk.write_archive(f"{name}.ark", dict(zip(keys, units, strict=True)))
    audio = wav("a.wav")
    return data_dir(name, wav_scp=dict.fromkeys(keys, audio), utt2spk=dict(zip(keys, labels, strict=True)))


def test_group_writes_a_valid_data_directory(cli, uncalibrated):
    corpus_of("u", ["ignored"] * 7, voices([1, 0, 0, 1, 0, 2, 0]))
    write("u/spk2gender", "ignored f\n")
    cli("group", "--embeddings", "u.ark", uncalibrated, "u", "out")
    expected = {1: (1, 2, 4, 6), 2: (0, 3), 3: (5,)}
    assert read_table(Path("out/utt2spk")) == {f"voice{v}-u00{n}": f"voice{v}" for v in expected for n in expected[v]}
    cli("validate-data-dir", "--no-feats", "--no-text", "out")
    cli.refuses("group", uncalibrated, "u", "u", saying="also an input")


def test_both_commands_read_a_folder_of_audio(cli, uncalibrated):
    for seed, name in enumerate(["ann/1", "ann/2", "bob/1", "bob/2"]):
        wav(f"heap/{name}.wav", speech_like(1 + seed, seed=seed))
    wav("heap/bob/silent.wav", np.zeros(16000))
    shutil.copyfile("heap/ann/1.wav", "heap/bob/copy.wav")
    cli("group", uncalibrated, "heap", "out")
    assert len(read_table(Path("out/wav.scp"))) == 5 and "silent" in cli.log
    assert "copy: ann-1 and bob-copy\n" in cli("audit", uncalibrated, "heap")


@pytest.mark.parametrize("offset", [0, 5])
def test_audit_finds_each_planted_fault_and_no_other(cli, uncalibrated, offset):
    speakers = np.repeat(np.arange(30), 8)
    labels = [f"s{speaker}" for speaker in speakers]
    corpus_of("clean", labels, voices(speakers, offset))
    assert cli("audit", "--embeddings", "clean.ark", uncalibrated, "clean") == "0 findings in 240 utterances\n"

    labels[0], labels[16:20], speakers[24] = "s1", ["alias"] * 4, 99
    units = voices(speakers, offset)
    units[33] = units[32]
    corpus_of("u", labels, units)
    trained = np.repeat([5, *range(100, 120)], 4)
    training_units = np.concatenate([voices(trained, offset, seed=1), units[40:41]])
    corpus_of("t", [*(f"t{speaker}" for speaker in trained[:-4]), *["s7"] * 4, "t5"], training_units)
    command = ["audit", "--embeddings", "u.ark", "--train-data", "t", "--train-embeddings", "t.ark", uncalibrated, "u"]
    found = json.loads(cli(*command, "--json"))
    assert {each["utterance"]: each["sounds_like"] for each in found["wrong_labels"]} == {"u000": "s0", "u024": None}
    assert [each["speakers"] for each in found["same_voices"]] == [["alias", "s2"]]
    assert [each["utterances"] for each in found["copies"]] == [["u032", "u033"], ["u040", "t084"]]
    assert {each["speaker"]: each["training_speaker"] for each in found["training_speakers"]} == {
        "s5": "t5",
        "s7": "s7",
    }
    assert cli(*command).endswith("in training: s7 as s7 (by name)\n7 findings in 240 utterances\n")


@pytest.mark.parametrize("labels", [["a"], ["a", "a"], ["a", "b"], ["a", "b", "c", "d"], ["a", "a", "b", "b"]])
def test_a_tiny_corpus_has_no_findings(cli, uncalibrated, labels):
    corpus_of("u", labels, voices([ord(label) for label in labels]))
    assert cli("audit", "--embeddings", "u.ark", uncalibrated, "u").startswith("0 findings")
