import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from pyspk.data.opening import open_data
from pyspk.egs.audio import SpeedPerturbed
from pyspk.egs.opening import open_egs
from pyspk.kaldi.text_tables import read_table
from tests.helpers import TINY, data_dir, history, kaldi_network, relative_error, speech_like, table, wav, write

BRIEF = ["--config", TINY, "--set", "train.steps=40", "--set", "protonet.steps=3"]


def rows(egs):
    return {egs.index.utterances[r]: egs.read_row(r, 0, egs.index.length[r]) for r in range(len(egs.index))}


def prepared_by_kaldi(kaldi, data):
    kaldi(f"""apply-cmvn-sliding --center=true --cmn-window=300 scp:{data}/feats.scp ark:- |
        select-voiced-frames ark:- scp:{data}/vad.scp ark,scp:$PWD/prepared.ark,prepared.scp""")
    return table("prepared.ark")


def test_hdf5_holds_what_kaldi_would_prepare(kaldi, experiment):
    expected, packed = prepared_by_kaldi(kaldi, experiment / "data/train"), rows(open_egs(experiment / "egs"))
    assert list(packed) == list(expected) and all(np.abs(packed[k] - expected[k]).max() < 1e-3 for k in expected)


def test_nnet3_train_learns_from_our_ark_egs(kaldi, cli, experiment):
    data = experiment / "data/train"
    cli("get-egs", "--format", "ark", "--set", "egs={chunk_frames: [60, 80], repeats: 6}", data, "egs")
    speakers = list(read_table(data / "spk2utt"))
    kaldi_network(kaldi, "egs", len(speakers), "nnet", passes=3)
    log = kaldi("""nnet3-compute-prob nnet/final.raw \
        'ark:nnet3-merge-egs --minibatch-size=1:64 scp:egs/train_diagnostic_egs.scp ark:- |' 2>&1""")
    assert float(log.split("Overall accuracy for 'output' is ")[1].split()[0]) > 3 / len(speakers)
    keys = {
        name: [line.split()[0].rsplit("-", 3) for line in Path(f"egs/{name}.scp").read_text().splitlines()]
        for name in ("egs.1", "egs.2", "valid_egs.1")
    }
    assert all(utterance.startswith(speakers[int(label)]) for utterance, *_, label in keys["egs.1"])
    assert {key[2] for key in keys["egs.1"]} == {"60"} and {key[2] for key in keys["egs.2"]} == {"80"}
    assert {key[0] for key in keys["valid_egs.1"]}.isdisjoint(key[0] for key in keys["egs.1"] + keys["egs.2"])
    assert sum(map(int, Path("egs/pdf2num").read_text().split())) == len(keys["egs.1"]) + len(keys["egs.2"])
    assert Path("egs/info/feat_dim").read_text() == "30\n" and Path("egs/info/num_archives").read_text() == "2\n"


@pytest.fixture
def kaldi_egs(kaldi, experiment):
    """Made by nnet3-xvector-get-egs, from the training and the validation speakers."""
    both = Path("both")
    for name in ("feats.scp", "vad.scp"):
        write(
            both / name,
            "".join(sorted(line for p in ("train", "valid") for line in (experiment / "data" / p / name).open())),
        )
    prepared = prepared_by_kaldi(kaldi, both)
    speakers = sorted({key.split("-")[0] for key in prepared})
    Path("egs").mkdir()
    plan = [(0, 0, 70), (0, 70, 70), (1, 30, 90), (2, 100, 60)]
    write(
        "ranges",
        "".join(
            f"{key} {a} {a + 1} {start} {n} {speakers.index(key.split('-')[0])}\n"
            for key in prepared
            for a, start, n in plan
        ),
    )
    kaldi(f"""nnet3-xvector-get-egs --num-pdfs={len(speakers)} ranges scp:prepared.scp \
        ark:egs/egs.1.ark ark:egs/egs.2.ark ark:egs/valid_egs.1.ark""")
    return prepared


def test_reads_kaldis_egs(kaldi_egs):
    egs = open_egs(Path("egs"))
    assert len(egs.index) == 3 * len(kaldi_egs) and len(egs.index.speakers) == 16
    for row in range(0, len(egs.index), 7):
        source = kaldi_egs[egs.index.utterances[egs.index.utterance[row]]]
        assert relative_error(egs.read_row(row, 5, 60), source[egs.index.position[row] + 5 :][:60]) < 0.02


def test_trains_on_kaldis_egs_without_the_validation_speakers(cli, kaldi_egs, experiment, corpus):
    valid = ["--valid-data", experiment / "data/valid"]
    cli("train-xvector", *BRIEF, *valid, "egs", "model")
    assert "Left 5 validation speakers out" in cli.log and history("model")[-1]["valid_accuracy"] > 0.25
    cli("train-meta", "--head", "protonet", *BRIEF, *valid, "egs", "model", "protonet")
    audio = next(corpus.rglob("*.wav"))
    cli.refuses("verify", "protonet", audio, audio, saying="set-features")
    cli("set-features", "--mfcc-config", TINY.parent.parent / "conf/mfcc.conf", "protonet")
    assert json.loads(cli("verify", "--json", "protonet", audio, audio))["score"] == pytest.approx(1)


def test_conversion_both_ways(kaldi, cli, kaldi_egs):
    cli("convert-egs", "egs", "hdf5")
    cli("convert-egs", "hdf5", "ark")
    kaldi("nnet3-copy-egs scp:ark/egs.1.scp ark:/dev/null")

    def chunks(path):
        egs = open_egs(Path(path))
        places = zip(egs.index.speaker, egs.index.utterance, egs.index.position, egs.index.length, strict=True)
        return {place: egs.read_row(row, 0, place[-1]) for row, place in enumerate(places)}

    original, as_hdf5, as_ark = chunks("egs"), chunks("hdf5"), chunks("ark")
    assert original.keys() == as_hdf5.keys() == as_ark.keys()
    assert all(np.array_equal(as_hdf5[k], v) and relative_error(as_ark[k], v) < 0.01 for k, v in original.items())
    cli.refuses("convert-egs", "hdf5", "egs", saying="pyspk did not write")


@pytest.fixture
def chunk_files():
    rng = np.random.default_rng(0)
    Path("old").mkdir()
    for name, frames, labels in (("a", 60, [3, 8, 11] * 6 + [20]), ("b", 80, [3, 8, 11] * 4)):
        with h5py.File(f"old/{name}.hdf5", "w") as file:
            file["feats"] = (rng.normal(size=(len(labels), frames, 30)) + np.eye(30)[labels][:, None]).astype("f")
            file["labels"] = np.array(labels)[:, None]
    return "old"


def test_feats_and_labels_files(cli, chunk_files):
    assert np.array_equal(open_egs(Path("old")).read_row(20, 3, 5), h5py.File("old/b.hdf5")["feats"][1, 3:8])
    cli("train-xvector", *BRIEF, "old", "model")
    cli("train-meta", "--head", "protonet", *BRIEF, "old", "model", "protonet")
    assert history("model")[-1]["accuracy"] > 0.9
    cli("convert-egs", "--min-chunks", 5, "old", "ark")
    assert (
        open_egs(Path("ark")).index.speakers == ["label3", "label8", "label11"]
        and len(open_egs(Path("ark")).index) == 30
    )


def test_truncated_egs_are_refused(cli, experiment):
    cli("convert-egs", experiment / "egs", "ark")
    shutil.copytree(experiment / "egs", "hdf5")
    for path in (Path("ark/egs.1.ark"), Path("hdf5/egs.hdf5")):
        write(path, path.read_bytes()[:-5000])
        cli.refuses("train-xvector", *BRIEF, path.parent, "model", saying=path.name)


def test_silence_and_short_utterances_are_skipped_and_counted(cli):
    audio = {"a-1": speech_like(2), "a-2": np.zeros(16000), "b-1": speech_like(2), "b-2": speech_like(0.2)}
    data_dir("d", wav_scp={k: wav(f"{k}.wav", v) for k, v in audio.items()}, utt2spk={key: key[0] for key in audio})
    cli("get-egs", "d", "egs")
    assert list(rows(open_egs(Path("egs")))) == ["a-1", "b-1"] and "Skipped 2 of 4" in cli.log
    assert list(read_table(Path("egs.skipped"))) == ["a-2", "b-2"]


@pytest.mark.parametrize("source", ["waveform", "audio"])
def test_waveform_egs_crop_and_pad(cli, source):
    audio = {"a": speech_like(2), "b": speech_like(0.4)}
    for key, samples in audio.items():
        wav(f"folder/{key}/{key}-1.wav", samples)
    cli("get-egs", "--set", f"egs={{source: {source}, max_seconds: 1, crop: start}}", "folder", "egs")
    egs = open_egs(Path("egs"))
    assert np.array_equal(rows(egs)["a-1"].ravel(), audio["a"][:16000])
    assert np.array_equal(rows(egs)["b-1"].ravel(), np.resize(audio["b"], 8000))
    fast = SpeedPerturbed(egs, [1.0, 1.25])
    assert fast.index.speakers[2] == "sp1.25-a" and fast.index.length.tolist() == [100, 50, 80, 40]
    assert np.corrcoef(fast.read_row(2, 8, 40).ravel()[::4], audio["a"][1600:9600:5])[0, 1] > 0.9


@pytest.mark.parametrize("settings", ["{dtype: float16}", "{source: waveform, max_seconds: 1}", "{source: audio}"])
def test_jobs_pack_the_same_egs(cli, settings):
    for number, key in enumerate(["a-1", "a-2", "b-1", "b-2", "c-1"]):
        wav(f"folder/{key[0]}/{key}.wav", np.zeros(16000) if key == "b-1" else speech_like(2, seed=number))
    for jobs in (1, 2):
        cli("get-egs", "--nj", jobs, "--set", f"egs={settings}", "folder", f"egs{jobs}")
    assert open_egs(Path("egs2")).identity == open_egs(Path("egs1")).identity
    assert list(read_table(Path("egs2.skipped"))) == ["b-1"] and Path("egs2/log/get_egs.2.log").is_file()
    assert not list(Path("egs2").rglob("*.rows"))


def test_validation_speakers_are_in_no_egs(experiment):
    valid = set(open_data(experiment / "data/valid")["utt2spk"].values())
    assert len(valid) == 5 and valid.isdisjoint(open_egs(experiment / "egs").index.speakers)
