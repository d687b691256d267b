"""Training steps on a CPU and on a GPU."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks import inputs
from benchmarks.measure import PYSPK, compare, measure, report
from benchmarks.shared import Shared, quoted
from pyspk.config.files import shipped_root
from pyspk.config.loading import parse_override
from pyspk.nn.devices import choose_device, choose_dtype
from pyspk.nn.network import Network
from pyspk.training.feeder import Feeder
from pyspk.training.frontends import configured_frontend
from pyspk.training.loop import Trainer
from pyspk.training.objectives import build_objective
from pyspk.training.recipe_config import Config, load_config
from pyspk.training.run import open_training
from pyspk.util.files import write_lines

_VOXCELEB_SPEAKERS = 7323
_XVECTOR, _COMPILED = "egs/voxceleb/conf/xvector.yaml", "runtime.compile=true"
_ONE_LARGE_BATCH = "train={batch: {size: 128}, accumulate: 1}"
# Shipped configs, and changes to them. VoxCeleb's egs are too large to be resident.
_GPU_RUNS = [
    (_XVECTOR, "runtime.resident=false"),
    (_XVECTOR, "runtime.resident=false", _ONE_LARGE_BATCH),
    ("conf/gpu.yaml",),
    ("egs/voxceleb/conf/ecapa.yaml",),
]


def _seconds_of(step: Callable[[], None], count: int, device: torch.device) -> float:
    """On a GPU by the clock, and otherwise in CPU time."""
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    started = clock()
    for _ in range(count):
        step()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return clock() - started


def _pyspk_step(egs: Path, config: Config, steps: int) -> tuple[float, float]:
    """Seconds a step in the real loop once it is warm, and the share of them spent waiting for data."""
    with open_training(egs, None, config.augment, config.runtime) as opened:
        feeder = Feeder(
            opened.egs(config.train), opened.device, config.train.augment, config.augment, config.runtime.resident
        )
        endless = config.train.model_copy(update={"epochs": 1e6, "steps": 10 * steps})
        objective = build_objective(Network(endless.network, opened.feature_dim), feeder, endless)
        trainer = Trainer(objective, dict, Path("unused"), config.runtime, opened.ranks)
        batches = trainer.batches()
        _seconds_of(lambda: trainer.update(batches), max(steps // 3, 2), opened.device)
        trainer.waited_seconds = 0
        seconds = _seconds_of(lambda: trainer.update(batches), steps, opened.device)
    return seconds / steps, trainer.waited_seconds / seconds


def _kaldi_step(network: Path) -> float:
    """Seconds a step of 32 chunks of 200 frames, without start-up."""
    measure(f"{PYSPK} convert-egs --set 'egs={{chunk_frames: [200, 200], repeats: 0.2}}' {quoted(network / 'egs')} ark")
    write_lines(
        Path("head"),
        [
            "component name=o type=NaturalGradientAffineComponent input-dim=512 output-dim=300",
            "component-node name=o component=o input=tdnn7.batchnorm",
            "component name=l type=LogSoftmaxComponent dim=300",
            "component-node name=l component=l input=o",
            "output-node name=output input=l",
        ],
    )
    measure(f"nnet3-init {quoted(network / 'nnet/final.raw')} head 0.raw")
    command = "head -{} ark/egs.1.scp | nnet3-merge-egs --minibatch-size=32 scp:- ark:- |"
    command += " nnet3-train --use-gpu=no 0.raw ark:- 1.raw"
    short, long = (measure(command.format(32 * count)).cpu for count in (2, 8))
    return (long - short) / 6


def training(shared: Shared) -> None:
    kaldi, batch = _kaldi_step(shared.kaldi_network), {"size": 32, "chunk_frames": (200, 200)}
    works = {"fp32": "a training step of `xvector-kaldi`, 32 chunks of 200 frames"}
    if choose_dtype("auto", torch.device("cpu")) == torch.bfloat16:
        works["bf16"] = "the same in bf16"
    for precision, work in works.items():
        train = {"network": {"encoder": "xvector-kaldi"}, "batch": batch, "precision": precision}
        config = Config.parse({"train": train, "runtime": {"device": "cpu"}}, "")
        compare(work, "Kaldi", kaldi, _pyspk_step(shared.kaldi_network / "egs", config, 6)[0])


def time_config(name: str, *settings: str, speakers: int = _VOXCELEB_SPEAKERS, steps: int = 300) -> None:
    """On generated egs of the kind that the config packs."""
    config = load_config(shipped_root() / name, [parse_override(setting) for setting in settings])
    frontend = configured_frontend(config)
    options = frontend.audio_options()
    layout = (options.dim, config.egs.dtype) if config.egs.source == "features" else (options.shift_samples, "int16")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        inputs.noise_egs(Path(folder, "egs"), speakers, 2 * speakers, frontend, *layout)
        seconds, waiting = _pyspk_step(Path(folder, "egs"), config, steps)
    speed = config.train.batch.size * config.train.accumulate / seconds
    work = ", ".join(f"`{words}`" for words in (name, *settings))
    report(work, "", f"{speed:,.0f} chunks/s", f"{waiting:.0%} waiting for data")


def gpu(shared: Shared) -> None:
    report(torch.cuda.get_device_name(choose_device("cuda")), "", f"torch {torch.__version__}")
    for run in _GPU_RUNS:
        time_config(*run)
    for run in _GPU_RUNS:  # These come last, since compiling may take minutes.
        time_config(*run, _COMPILED)
