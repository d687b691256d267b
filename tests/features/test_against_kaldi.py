from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from pyspk.features.frontend import sliding_cmn
from pyspk.kaldi.tables import write_arrays
from tests.helpers import ROOT, data_dir, run_script, speech_like, table, wav, write

VOXCELEB = "--low-freq=20 --high-freq=-400 --num-mel-bins=30"


def compare(kaldi, cli, kind, options):
    write("f.conf", "\n".join(["--dither=0", *options.split()]))
    cli(f"make-{kind}", f"--{kind}-config", "f.conf", "--compress", "false", "data")
    kaldi(f"compute-{kind}-feats --config=f.conf scp:data/wav.scp ark:kaldi.ark")
    ours, theirs = table("data/feats.scp"), table("kaldi.ark")
    assert {key: value.shape for key, value in ours.items()} == {key: value.shape for key, value in theirs.items()}
    for key in theirs:
        assert np.quantile(np.abs(ours[key] - theirs[key]), 0.99) < 2e-3


def recordings(rate):
    lengths = {"long": 4.517, "short": 0.031, "odd": 0.0913}
    files = {key: wav(f"{key}.wav", speech_like(seconds, rate), rate) for key, seconds in sorted(lengths.items())}
    return data_dir("data", wav_scp=files)


@pytest.mark.parametrize("kind", ["mfcc", "fbank"])
@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("snip", ["true", "false"])
def test_features(kaldi, cli, kind, rate, snip):
    recordings(rate)
    cepstra = "--num-ceps=30" if kind == "mfcc" else ""
    compare(kaldi, cli, kind, f"{VOXCELEB} {cepstra} --sample-frequency={rate} --snip-edges={snip}")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mfcc", "--use-energy=false --cepstral-lifter=0 --window-type=hamming"),
        ("mfcc", "--htk-compat=true --use-energy=false --window-type=blackman"),
        ("mfcc", "--htk-compat=true --raw-energy=false --window-type=rectangular"),
        ("mfcc", "--energy-floor=100000 --remove-dc-offset=false --preemphasis-coefficient=0.5"),
        ("fbank", "--use-energy=true --use-power=false --window-type=hanning --round-to-power-of-two=false"),
        ("fbank", "--use-energy=true --htk-compat=true --frame-length=20 --frame-shift=25 --snip-edges=false"),
    ],
)
def test_other_options(kaldi, cli, kind, options):
    recordings(16000)
    compare(kaldi, cli, kind, options)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_real_speech_features_and_vad(kaldi, cli, libri7, rate):
    files = sorted(libri7.glob("dev/*/*/*.ogg"))[::80]
    audio = {p.stem: wav(f"{p.stem}.wav", soxr.resample(soundfile.read(p)[0], 16000, rate), rate) for p in files}
    data_dir("data", wav_scp=dict(sorted(audio.items())))
    compare(kaldi, cli, "mfcc", f"{VOXCELEB} --num-ceps=30 --snip-edges=false --sample-frequency={rate}")
    cli("compute-vad", "data")
    kaldi(f"compute-vad --config={ROOT}/conf/vad.conf ark:kaldi.ark ark:vad.ark")
    assert all(np.array_equal(value, table("data/vad.scp")[key]) for key, value in table("vad.ark").items())


def test_the_steps_give_kaldis_vad(kaldi):
    recordings(16000)
    run_script("steps/make_mfcc.sh", "--nj", 2, "data", "log", "mfcc")
    run_script("steps/compute_vad_decision.sh", "data", "log", "mfcc")
    kaldi(f"compute-vad --config={ROOT}/conf/vad.conf scp:data/feats.scp ark:vad.ark")
    ours, theirs = table("data/vad.scp"), table("vad.ark")
    assert 0.3 < theirs["long"].mean() < 0.95 and all(np.array_equal(ours[key], theirs[key]) for key in theirs)
    assert kaldi("feat-to-len scp:data/feats.scp ark,t:-").split() == Path("data/utt2num_frames").read_text().split()


@pytest.mark.parametrize("frames", [1, 299, 300, 301, 1000, 20000])
def test_sliding_cmn(kaldi, frames):
    features = np.random.default_rng(0).normal(15, 10, (frames, 5)).astype(np.float32)
    write_arrays("in.ark", [("a", features)])
    kaldi("apply-cmvn-sliding --norm-vars=false --center=true --cmn-window=300 ark:in.ark ark:out.ark")
    assert np.abs(sliding_cmn(features, 300) - table("out.ark")["a"]).max() < 1e-4


def test_segments(kaldi, cli):
    stereo = wav("r.wav", np.column_stack([speech_like(3), speech_like(3, seed=1)]))
    data_dir("data", wav_scp={"r": stereo}, segments="a r 0.10003 1.23457 1\nb r 1.5 -1 0\nc r 2 3.2 0\n")
    write("f.conf", "--dither=0")
    cli("make-mfcc", "--mfcc-config", "f.conf", "--compress", "false", "data")
    kaldi("extract-segments scp:data/wav.scp data/segments ark:- | compute-mfcc-feats --dither=0 ark:- ark:k.ark")
    assert all(np.abs(value - table("data/feats.scp")[key]).max() < 0.02 for key, value in table("k.ark").items())
    assert len(table("k.ark")) == 3


def test_dither_has_kaldis_strength(kaldi, cli):
    data_dir("data", wav_scp={"a": wav("a.wav", np.zeros(160000, np.int16))})
    cli("make-fbank", "data")
    kaldi(f"compute-fbank-feats --config={ROOT}/conf/fbank.conf scp:data/wav.scp ark:k.ark")
    assert np.abs(table("data/feats.scp")["a"].mean(axis=0) - table("k.ark")["a"].mean(axis=0)).max() < 0.25
