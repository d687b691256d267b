"""Embedding a data directory, in float32 and in int8."""

import json
import runpy
import shlex
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch

from benchmarks.inputs import random_segmentation
from benchmarks.measure import PYSPK, compare, measure, report
from benchmarks.shared import Shared, quoted
from pyspk.data.opening import open_data
from pyspk.data.skipped import Skipped
from pyspk.features.inputs import network_inputs
from pyspk.inference.extractor import Extractor
from pyspk.inference.local_speakers import SegmentationNetwork
from pyspk.kaldi.tables import write_arrays
from pyspk.model.card import ModelCard
from pyspk.nn.config import NetworkConfig
from pyspk.nn.devices import choose_device
from pyspk.nn.embedder import Embedder
from pyspk.nn.network import Network
from pyspk.scoring.vectors import Vectors
from pyspk.util.arrays import unit_length


def _extraction_seconds(model: Path, precision: str, data: str, options: str = "") -> float:
    """With the graph already cached. The embeddings go to the folder named `precision`."""
    Extractor(model, "cpu", precision)
    return measure(
        f"{PYSPK} extract --device cpu --precision {precision} {options} {quoted(model)} {data} {precision}"
    ).cpu


def _cosines(first: str, second: str) -> np.ndarray:
    one, other = Vectors.read(first), Vectors.read(second)
    return np.vecdot(unit_length(one.values), unit_length(other.values[[other.rows[key] for key in one.keys]]))


def _check_same(ours: str, theirs: str) -> None:
    if (cosine := _cosines(ours, theirs).min()) < 0.999:
        sys.exit(f"The peer computed something else: {theirs} has a cosine of {cosine:.4f} with {ours}.")


def xvector(shared: Shared) -> None:
    hours, nnet = shared.copy_pcm("dev", "dev"), shared.kaldi_network / "nnet"
    Path("nnet").symlink_to(nnet)
    measure(f"{PYSPK} make-mfcc dev; {PYSPK} compute-vad dev")
    kaldi = measure(
        "apply-cmvn-sliding --center=true --cmn-window=300 scp:dev/feats.scp ark:- |"
        " select-voiced-frames ark:- scp:dev/vad.scp ark:- |"
        " nnet3-xvector-compute --min-chunk-size=25 --chunk-size=10000"
        " 'nnet3-copy --nnet-config=nnet/extract.config nnet/final.raw - |' ark:- ark:k.ark"
    ).cpu
    model = shared.kaldi_network / "model"
    compare(f"Kaldi's x-vector network on {hours:.1f} h", "Kaldi", kaldi, _extraction_seconds(model, "fp32", "dev"))
    _check_same("fp32/xvector.ark", "k.ark")
    compare("the same in int8", "Kaldi", kaldi, _extraction_seconds(model, "int8", "dev"))


def _export_publishers_class(shared: Shared, target: str) -> None:
    network = runpy.run_path(str(shared.senko / "camplusplus.py"))["CAMPPlus"](80, 192).eval()
    network.load_state_dict(torch.load(shared.campplus_weights, "cpu", weights_only=True))
    network.xvector.dense.nonlinear.relu = torch.nn.Identity()  # senko's own addition.
    free_axes = {"features": {0: "batch", 1: "frames"}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 345, 80),)
        torch.onnx.export(
            network, example, target, dynamo=False, opset_version=11, input_names=["features"], dynamic_axes=free_axes
        )


def _eer(trials: Path, embeddings: str) -> float:
    measure(f"{PYSPK} score {quoted(trials)} {embeddings} {embeddings} scores")
    measure(f"{PYSPK} eval --json {quoted(trials)} scores >figures.json")
    return json.loads(Path("figures.json").read_text())["eer"]


def campplus(shared: Shared) -> None:
    """Both sides read the same stored features, which have been through the model's speech detector."""
    hours, card = shared.copy_pcm("dev", "dev"), ModelCard.read(shared.campplus)
    Path("prepared").mkdir()
    features = network_inputs(open_data(Path("dev")), card.frontend, card.feature_dim, Skipped())
    write_arrays("ark,scp:prepared/feats.ark,prepared/feats.scp", features)
    _export_publishers_class(shared, "publisher.onnx")
    script = quoted(Path(__file__).with_name("publisher.py"))
    theirs = measure(f"{shlex.quote(sys.executable)} -P {script} publisher.onnx prepared/feats.ark publisher.ark").cpu
    for work, precision in ((f"CAM++ on {hours:.1f} h", "fp32"), ("the same in int8", "int8")):
        ours = _extraction_seconds(shared.campplus, precision, "prepared", "--no-cmn --no-vad")
        compare(work, "its publisher's class in ONNX Runtime", theirs, ours)
    _check_same("fp32/xvector.ark", "publisher.ark")
    exact, rounded = (_eer(shared.corpus / "dev.trials", f"{precision}/xvector.ark") for precision in ("fp32", "int8"))
    result = f"{rounded - exact:+.2f}; mean cosine {_cosines('fp32/xvector.ark', 'int8/xvector.ark').mean():.4f}"
    report("its cosine EER", f"float32 {exact:.2f}%", f"{rounded:.2f}%", result)


def gpu_extraction(shared: Shared) -> None:
    """Random networks on 1,000 utterances of 4 to 20 s, by the clock."""
    device, rng = choose_device("cuda"), np.random.default_rng(0)
    features = rng.standard_normal((2000, 72), np.float32)
    utterances = [(str(number), features[:frames]) for number, frames in enumerate(rng.integers(400, 2000, 1000))]
    for encoder in ("xvector", "ecapa", "resnet34", "campplus", "redimnet"):
        embedder, seconds = Embedder(Network(NetworkConfig(encoder=encoder), 72).eval().to(device)), []
        list(embedder(utterances[:10]))
        for padding in (0.0, embedder.max_padding):
            embedder.max_padding, started = padding, time.perf_counter()
            list(embedder(utterances))
            seconds.append(time.perf_counter() - started)
        compare(f"`{encoder}` extraction on the GPU", "batches of equal lengths only", *seconds)


def gpu_segmentation(shared: Shared) -> None:
    graph, seconds = random_segmentation(Path("segmentation.onnx")), []
    chunks = [np.random.default_rng(0).standard_normal(160_000, np.float32)] * 120
    for network in (SegmentationNetwork(graph), SegmentationNetwork(graph, "cuda")):
        started = time.perf_counter()
        network(chunks)
        seconds.append(time.perf_counter() - started)
    compare("the segmentation of 10 minutes on the GPU", "one core", *seconds)
