"""Ids in either Unicode spelling are one id."""

from pathlib import Path
from unicodedata import normalize

import pytest

import pyspk
from pyspk.kaldi.text_tables import read_table
from tests.helpers import data_dir, wav, write

TYPED, FROM_MACOS = normalize("NFC", "José"), normalize("NFD", "José")


def test_tables_in_two_spellings_agree_and_fixing_drops_nothing(cli):
    audio = {f"{FROM_MACOS}-{n}": wav(f"{FROM_MACOS}/{n}.wav") for n in (1, 2)}
    data_dir("d", wav_scp=audio, utt2spk={f"{TYPED}-1": TYPED, f"{TYPED}-2": FROM_MACOS}, spk2utt={TYPED: "x"})
    expected = {f"{TYPED}-1": TYPED, f"{TYPED}-2": TYPED}
    assert pyspk.read_data("d").table("utt2spk") == expected
    cli.refuses("validate-data-dir", "--no-feats", "d", saying="Unicode")
    cli("fix-data-dir", "d")
    cli("validate-data-dir", "--no-feats", "d")
    assert read_table(Path("d/wav.scp")) == dict(zip(expected, map(str, audio.values()), strict=True))
    write("d/utt2spk", f"{TYPED}-1 a\n{FROM_MACOS}-1 a\n")
    cli.refuses("fix-data-dir", "d", saying="twice")


def test_two_folders_of_one_name_are_one_speaker_and_one_spelling_keeps_its_bytes():
    wav(f"f/{FROM_MACOS}/1.wav")
    assert set(pyspk.read_data("f").table("utt2spk").values()) == {FROM_MACOS}
    wav(f"f/{TYPED}/2.wav")
    assert set(pyspk.read_data("f").table("utt2spk").values()) == {TYPED}


@pytest.mark.parametrize(("listed", "stored"), [(TYPED, FROM_MACOS), (FROM_MACOS, TYPED)])
def test_trials_find_embeddings_and_scores(listed, stored):
    trials = pyspk.read_trials(write("trials", f"{listed}/a.wav {listed}-b target\n{stored}/a.wav c nontarget\n"))
    embeddings = {f"{stored}-a": [1, 0], f"{stored}-b": [4, 3], "c": [0, 1]}
    assert pyspk.score_trials(trials, embeddings, embeddings) == pytest.approx([0.8, 0])
    scores = write("scores", f"{stored}-a {stored}-b 2\n{stored}-a c 1\n")
    assert pyspk.read_scores(scores, trials).tolist() == [2, 1]
