import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pyspk
from pyspk.egs.opening import open_egs
from pyspk.kaldi.tables import write_arrays
from tests.helpers import (
    ROOT,
    STANDARD_TDNN,
    TINY,
    assert_same_tables,
    kaldi_network,
    relative_error,
    score_column,
    table,
    write,
)

EXTENDED = [
    (20, [-2, -1, 0, 1, 2]),
    (20, [0]),
    (22, [-2, 0, 2]),
    (20, [0]),
    (20, [-3, 0, 3]),
    (20, [0]),
    (20, [-4, 0, 4]),
    (36, [0]),
]
UNEVEN = [(18, [-1, 0, 1, 2]), (22, [-4, 0, 2]), (20, [-3, 3]), (30, [0])]


@pytest.fixture
def egs(cli, experiment):
    cli(
        "get-egs",
        "--format",
        "ark",
        "--set",
        "egs={chunk_frames: [60, 60], repeats: 1}",
        experiment / "data/train",
        "egs",
    )
    return "egs"


@pytest.fixture
def features(experiment):
    """Prepared features: shorter than the context, of middle length, and several chunks with a short rest."""
    egs = open_egs(experiment / "egs")
    frames = np.concatenate([egs.read_row(row, 20, 9) for row in range(len(egs.index))])
    lengths = [1, 12, 24, 77, 79, 150, 310, 451]
    write_arrays("ark,scp:f.ark,data/feats.scp", [(f"u{n:03d}", frames[:n]) for n in lengths])
    return "data"


def assert_same_embeddings(kaldi, cli, nnet, model):
    kaldi(f"""nnet3-xvector-compute --use-gpu=no --min-chunk-size=$(cat {nnet}/min_chunk_size) \
        --chunk-size=$(cat {nnet}/max_chunk_size) \
        'nnet3-copy --nnet-config={nnet}/extract.config {nnet}/final.raw - |' \
        scp:data/feats.scp ark:kaldi.ark""")
    cli("extract", "--no-cmn", "--no-vad", model, "data", "ark:ours.ark")
    ours, theirs = table("ours.ark"), table("kaldi.ark")
    # One frame, repeated, has no variance; what Kaldi gives instead is the root of its float32 rounding error.
    assert relative_error(ours.pop("u001"), theirs.pop("u001")) < 2e-3
    assert_same_tables(ours, theirs, 1e-4)


@pytest.mark.parametrize(
    ("layers", "binary", "embedding"),
    [(STANDARD_TDNN, "true", "embedding"), (EXTENDED, "false", "embedding"), (UNEVEN, "true", "second")],
    ids=["standard", "extended", "uneven"],
)
def test_import(kaldi, cli, egs, features, layers, binary, embedding):
    nnet = kaldi_network(kaldi, egs, 11, "nnet", layers)
    kaldi(f"nnet3-copy --binary={binary} nnet/final.raw nnet/final.raw")
    write(nnet / "extract.config", f"output-node name=output input={embedding}.affine\n")
    write(nnet / "min_chunk_size", "25\n")
    write(nnet / "max_chunk_size", "150\n")
    cli("import-kaldi", nnet, "model")
    assert_same_embeddings(kaldi, cli, nnet, "model")


@pytest.mark.parametrize(
    "network",
    [
        "{}",
        "{normalise_input: true, output: normalised, embedding_layer: 1}",
        "{layers: [[16, 5, 1], [16, 5, 2], [16, 7, 3], [16, 2, 1]], embedding_layer: -1}",
    ],
)
def test_export_and_back(kaldi, cli, experiment, features, network):
    cli(
        "train-xvector",
        "--config",
        TINY,
        "--set",
        "train.steps=60",
        "--set",
        f"train.network={network}",
        experiment / "egs",
        "model",
    )
    card = json.loads(Path("model/model.json").read_text())
    write("model/model.json", json.dumps(card | {"max_chunk": 150}))
    cli("export", "--format", "kaldi", "model", "nnet")
    assert_same_embeddings(kaldi, cli, "nnet", "model")
    cli("import-kaldi", "nnet", "again")
    assert_same_embeddings(kaldi, cli, "nnet", "again")


def test_kaldi_reproduces_an_exported_protonet_from_audio_to_scores(kaldi, cli, experiment):
    cli("export", "--format", "kaldi", experiment / "protonet", "nnet")
    data, ours = experiment / "data/test", experiment / "protonet"
    kaldi(f"""mkdir own
        compute-mfcc-feats --config=nnet/mfcc.conf scp:{data}/wav.scp ark,scp:own/feats.ark,own/feats.scp
        compute-vad --config=nnet/vad.conf scp:own/feats.scp ark,scp:own/vad.ark,own/vad.scp
        nnet/extract_xvectors.sh own from_audio
        nnet/extract_xvectors.sh {data} from_our_features
        ivector-subtract-global-mean nnet/mean.vec scp:from_our_features/xvector.scp ark:- |
            transform-vec nnet/transform.mat ark:- ark:- | ivector-normalize-length ark:- ark:p.ark
        cut -d' ' -f1,2 {data}/trials | ivector-plda-scoring nnet/plda ark:p.ark ark:p.ark - scores
        ivector-mean ark:{data}/spk2utt scp:{ours}/xvectors_test/xvector.scp ark:spk.ark ark,t:counts""")
    expected = table(ours / "xvectors_test/xvector.scp")
    # Kaldi's own features differ by its random dither, and by the compression of ours.
    assert_same_tables(table("from_audio/xvector.scp"), expected, 0.03)
    assert_same_tables(table("own/vad.scp"), table(data / "vad.scp"), 0.12)
    assert_same_tables(table("from_our_features/xvector.scp"), expected, 1e-4)
    assert_same_tables(table(ours / "xvectors_test/spk_xvector.scp"), table("spk.ark"), 1e-5)
    assert (ours / "xvectors_test/num_utts.ark").read_text().split() == Path("counts").read_text().split()
    assert np.allclose(score_column("scores"), score_column(ours / "scores_plda"), atol=0.01, rtol=1e-3)


def test_an_imported_model_takes_audio_scores_and_trains_on(kaldi, cli, egs, experiment, corpus):
    nnet = kaldi_network(kaldi, egs, 11, "nnet")
    shutil.copy(ROOT / "conf/mfcc.conf", nnet)
    cli("import-kaldi", nnet, "bare")
    cli("extract", "bare", experiment / "data/train", "x")
    cli("train-backend", "x/xvector.scp", experiment / "data/train/utt2spk", nnet / "xvectors_train")
    cli("import-kaldi", nnet, "model")
    first, second = sorted((corpus / "test").rglob("*.wav"))[:2]
    assert relative_error(pyspk.load("model").embed(first), pyspk.load("bare").embed(first)) < 1e-6
    assert Path("model/plda").is_file() and "no calibration" in cli("verify", "model", first, second)
    brief = ["--config", TINY, "--set", "train.steps=3", "--set", "relation.steps=3"]
    cli("train-xvector", *brief, "--init", "model", experiment / "egs", "tuned")
    assert "the classifier is new" in cli.log
    cli("train-meta", "--head", "relation", *brief, experiment / "egs", "model", "relation")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (
            "sed 's/RectifiedLinearComponent dim=16.*/SigmoidComponent dim=16/' nnet/nnet.config"
            " | nnet3-init - nnet/final.raw",
            "SigmoidComponent",
        ),
        ("cp nnet/0.raw nnet/final.raw", "no statistics"),
        ("rm nnet/extract.config", "extract.config"),
        ("truncate -s 20000 nnet/final.raw", "truncated"),
        (
            "echo 'component-node name=tdnn4.affine component=tdnn4.affine "
            "input=Sum(tdnn3.batchnorm, tdnn2.batchnorm)' >> nnet/extract.config",
            "Sum(",
        ),
        (
            "nnet3-copy --binary=false nnet/final.raw - | sed 's/<BatchNormComponent> <Dim> 24 /"
            "<BatchNormComponent> <Dim> 1600000000 /' > text && mv text nnet/final.raw",
            "<Dim> 1600000000",
        ),
    ],
    ids=["component", "untrained", "no embedding", "truncated", "skip connection", "huge batch norm"],
)
def test_what_cannot_be_imported_is_refused(kaldi, cli, egs, edit, words):
    kaldi_network(kaldi, egs, 11, "nnet")
    kaldi(edit)
    cli.refuses("import-kaldi", "nnet", "model", saying=words)
    assert not Path("model").exists()
