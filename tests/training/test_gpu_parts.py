"""The parts of the CUDA path that a CPU can run."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter

from benchmarks import inputs
from benchmarks.training import time_config
from pyspk.data.audio import AudioLoader
from pyspk.egs.opening import open_egs
from pyspk.egs.store import Chunks, Subset
from pyspk.features.augment import Augmenter
from pyspk.features.augment_config import AugmentConfig
from pyspk.features.clips import Clips
from pyspk.features.frontend import PREPARED
from pyspk.inference import extractor
from pyspk.nn import devices
from pyspk.nn.config import NetworkConfig
from pyspk.nn.corruptions import BatchCorruption
from pyspk.nn.dropout import ScheduledDropout
from pyspk.nn.network import Network
from pyspk.training import ranks, schedules
from pyspk.training.config import LoopConfig
from pyspk.training.feeder import Feeder
from pyspk.training.objectives import build_objective
from pyspk.training.validation import closed_set_accuracy
from pyspk.util.errors import UserError
from tests.helpers import ROOT, SMALL_NETWORKS, relative_error, speech_like, wav, write


@pytest.mark.parametrize("peak_normalise", [False, True])
def test_a_batch_is_corrupted_as_its_crops_are_one_by_one(peak_normalise):
    chances = dict.fromkeys(["reverb", "additive", "smoothing", "coloured_noise", "gain"], 0.5)
    augmenter, rng = Augmenter(AugmentConfig(**chances, peak_normalise=peak_normalise), 16000), np.random.default_rng(0)
    waves = np.stack([speech_like(0.5, seed=seed) for seed in range(16)], dtype=np.float32)
    drawn = [augmenter.draw(waves.shape[1], rng) for _ in waves]
    found = BatchCorruption(drawn, torch.from_numpy)(torch.from_numpy(waves)).numpy()
    assert max(map(relative_error, found, (each.apply(wave) for each, wave in zip(drawn, waves, strict=True)))) < 1e-5


def test_only_the_needed_part_of_a_long_noise_is_read(monkeypatch):
    noise = np.random.default_rng(0).integers(-9000, 9000, 16000 * 12).astype(np.int16)
    path = Path(wav("long.wav", noise))
    monkeypatch.setattr(AudioLoader, "load", lambda *_: pytest.fail("the whole file was decoded"))
    start = np.random.default_rng(1).integers(len(noise) - 500 + 1)
    assert np.array_equal(Clips(16000).excerpt(path, 500, np.random.default_rng(1)), noise[start : start + 500])
    assert Clips(22050).excerpt(path, 500, np.random.default_rng(1)).shape == (500,)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int16"])
def test_readers_stay_out_of_h5py(dtype, monkeypatch):
    inputs.noise_egs(Path("egs"), 2, 120, PREPARED, 7, dtype)
    with h5py.File("egs/egs.hdf5") as file:
        stored = file["frames"][:].reshape(120, 800, 7)
    egs = Subset(open_egs(Path("egs")), np.arange(1, 120))
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *_: pytest.fail("this takes h5py's lock"))
    batch = egs.read(Chunks(np.arange(119), np.full(119, 100), 700))
    assert batch.dtype == dtype and np.array_equal(batch, stored[1:, 100:])
    assert np.array_equal(egs.read_row(118, 5, 795), stored[119, 5:])


def test_egs_that_another_tool_compressed_are_still_read():
    inputs.noise_egs(Path("egs"), 2, 3, PREPARED, 7, "float32")
    with h5py.File("egs/egs.hdf5", "r+") as file:
        stored = file.pop("frames")[:]
        file.create_dataset("frames", data=stored, chunks=(100, 7), compression="gzip")
    assert np.array_equal(open_egs(Path("egs")).read(Chunks(np.array([2]), np.array([3]), 9)), stored[None, 1603:1612])


COMPILED = SMALL_NETWORKS | {"campplus": {"encoder": "campplus", "head_channels": 8, "channels": 16, "blocks": [1]}}


@pytest.mark.parametrize(
    "name", [name if name == "xvector" else pytest.param(name, marks=pytest.mark.slow) for name in COMPILED]
)
def test_a_network_compiles_to_one_graph_whatever_the_dropout(name):
    torch.compiler.reset()
    network, counter = Network(NetworkConfig(**COMPILED[name]), 30), CompileCounter()
    network.compile(backend=counter, fullgraph=True, dynamic=False)
    for probability in (0, 0.1, 0.2):
        network.set_dropout(probability)
        network(torch.randn(4, 60, 30)).sum().backward()
    assert counter.frame_count == 1


def test_compiled_dropout_follows_the_schedule():
    dropout = ScheduledDropout()
    compiled = torch.compile(dropout, backend="eager")
    for probability in (0.5, 0.2):
        dropout.set_probability(probability)
        values = compiled(torch.ones(100_000))
        assert float((values == 0).float().mean()) == pytest.approx(probability, abs=0.01)
        assert float(values.mean()) == pytest.approx(1, abs=0.02)


def test_sgd_recovers_from_an_overflow_in_its_first_step(monkeypatch):
    monkeypatch.setattr(torch, "empty_like", lambda like: torch.full_like(like, torch.nan))  # What memory may hold.
    weight, scaler = torch.nn.Parameter(torch.ones(4)), torch.amp.GradScaler("cpu")
    optimiser = schedules.build_optimiser({weight: 0.5}, LoopConfig(optimiser="sgd"))
    for slope in (torch.inf, 1):
        scaler.scale(slope * weight.sum()).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
    assert weight.tolist() == [0.5] * 4


def test_a_failing_rank_does_not_wait_for_the_others(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "run", "RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    calls = []
    for name in ("init_process_group", "new_group", "get_rank", "get_world_size", "destroy_process_group"):
        monkeypatch.setattr(ranks.distributed, name, lambda *_, name=name, **__: calls.append(name))
    with pytest.raises(UserError), ranks.joined_ranks(torch.device("cpu")):
        raise UserError("NaN")
    assert "init_process_group" in calls and "destroy_process_group" not in calls


def test_ranks_wait_for_the_leader_outside_nccl(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "run", "RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    for name, result in {
        "init_process_group": None,
        "get_rank": 1,
        "get_world_size": 2,
        "destroy_process_group": None,
    }.items():
        monkeypatch.setattr(ranks.distributed, name, lambda *_, result=result: result)
    monkeypatch.setattr(ranks.distributed, "new_group", dict)
    groups = []
    monkeypatch.setattr(ranks.distributed, "all_gather_object", lambda _, __, group=None: groups.append(group))
    with ranks.joined_ranks(torch.device("cpu")) as joined:
        joined.gather(None)
    assert groups[0]["backend"] == "gloo" and groups[0]["timeout"].total_seconds() > 3600


def test_validation_on_egs_is_not_compiled(toy_egs):
    egs, counter = open_egs(toy_egs), CompileCounter()
    config = LoopConfig(batch={"chunk_frames": [20, 20]}, precision="fp32")
    feeder = Feeder(egs, torch.device("cpu"), config.augment, AugmentConfig())
    objective = build_objective(Network(NetworkConfig(layers=[[8, 1, 1]], dense=[8]), 5), feeder, config).eval()
    objective.network.compile(backend=counter, dynamic=False)
    assert closed_set_accuracy(objective, egs) is not None and counter.frame_count == 0


def test_jobs_spread_over_the_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch, "ones", lambda *_, device: torch.zeros(1))
    chosen = []
    for job in range(1, 6):
        monkeypatch.setenv("PYSPK_JOB", str(job))
        chosen.append(devices.choose_device("cuda").index)
    assert chosen == [0, 1, 2, 0, 1] and devices.choose_device("cuda:0").index == 0


def test_an_unusable_gpu_stops_training_but_not_embedding(monkeypatch, caplog):
    def start_cuda():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    monkeypatch.setattr(torch.cuda, "init", start_cuda)
    for module in (devices, extractor):
        monkeypatch.setattr(module, "has_nvidia_gpu", lambda: True)
    with pytest.raises(UserError, match="driver on your system is too old.*CUDA_VISIBLE_DEVICES"):
        devices.choose_device("auto")
    assert devices.choose_device("cpu").type == extractor._chosen_device("auto") == "cpu"


@pytest.mark.parametrize(
    ("gpus", "build"),
    [
        ("550.54.15, 9.0", "cu126"),
        ("580.65.06, 8.6\n580.65.06, 7.0", "cu126"),
        ("575.51.03, 12.0", "cu129"),
        ("580.65.06, 9.0", ""),
        ("NVIDIA-SMI has failed", ""),
    ],
)
def test_the_torch_that_fits_the_driver_is_installed(gpus, build):
    write("bin/nvidia-smi", f"#!/bin/sh\necho '{gpus}'\n").chmod(0o755)
    write("bin/python", '#!/bin/sh\n[ "$1" = -m ] && echo "$*"\n').chmod(0o755)
    folder = Path("bin").absolute()
    environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "PYSPK_PYTHON": str(folder / "python")}
    script = '. "$0/path.sh"; pyspk_pip_install "$PYSPK_PYTHON" .'
    installs = subprocess.check_output(["bash", "-euo", "pipefail", "-c", script, ROOT], env=environment, text=True)
    *torch_alone, rest = installs.splitlines()
    assert [line.rpartition("/")[2] for line in torch_alone] == ([f"{build} torch"] if build else [])
    assert rest.endswith("-e .")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conf/gpu.yaml", "egs/voxceleb/conf/xvector.yaml", "egs/voxceleb/conf/ecapa.yaml"])
def test_the_gpu_benchmark_runs_the_shipped_configs(name, capsys):
    time_config(name, "train.batch.size=2", speakers=3, steps=1)
    assert "chunks/s" in capsys.readouterr().out
