"""Training steps on a CPU and on a GPU."""

import sys
from pathlib import Path

import torch

from benchmarks import inputs, steps
from benchmarks.measure import PYSPK, compare, measure, report
from benchmarks.shared import Shared, quoted
from pyspk.nn.config import NetworkConfig
from pyspk.nn.devices import choose_dtype
from pyspk.training.config import RuntimeConfig, TrainConfig
from pyspk.util.files import write_lines

CPU = torch.device("cpu")


def _training_config(encoder: str, batch: int, frames: int, precision: str) -> TrainConfig:
    batches = {"size": batch, "chunk_frames": (frames, frames)}
    return TrainConfig.parse(
        {"network": {"encoder": encoder}, "batch": batches, "precision": precision, "epochs": 1000}, ""
    )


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
    kaldi, dtype = _kaldi_step(shared.kaldi_network), choose_dtype("auto", CPU)
    works = {"fp32": "a training step of `xvector-kaldi`, 32 chunks of 200 frames"}
    if dtype != torch.float32:
        works["auto"] = "the same in bf16"
    for precision, work in works.items():
        config = _training_config("xvector-kaldi", 32, 200, precision)
        compare(
            work, "Kaldi", kaldi, steps.pyspk_step(shared.kaldi_network / "egs", config, RuntimeConfig(), CPU, 6)[0]
        )


def gpu(shared: Shared) -> None:
    if not torch.cuda.is_available():
        sys.exit("Error: torch sees no CUDA GPU.")
    device, torch.backends.cudnn.benchmark = torch.device("cuda"), True
    inputs.feature_egs(Path("egs"), 7323, 15000)
    rate = steps.matrix_rate(device, torch.bfloat16)
    plain = 32 / steps.plain_step(NetworkConfig(), 7323, 32, 300, device, 200)
    report(
        torch.cuda.get_device_name(), f"bf16 {rate / 1e12:.0f} TFLOPS", f"plain loop at batch 32: {plain:.0f} chunks/s"
    )
    for batch, resident, compiled in (
        (32, True, False),
        (128, True, False),
        (512, False, False),
        (512, True, False),
        (512, True, True),
    ):
        config, runtime = (
            _training_config("xvector", batch, 300, "auto"),
            RuntimeConfig(resident=resident, compile=compiled),
        )
        speed = batch / steps.pyspk_step(Path("egs"), config, runtime, device, 200)[0]
        share = 3 * steps.forward_operations(config.network, 300) * speed / rate
        report(
            f"batch {batch}, resident {resident}, compiled {compiled}",
            f"{speed:.0f} chunks/s",
            f"{speed / plain:.1f}x",
            f"{share:.0%} of the matrix rate",
        )
