"""Training steps and matrix products, timed inside one process."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from pyspk.egs.opening import open_egs
from pyspk.features.augment_config import AugmentConfig
from pyspk.nn.config import NetworkConfig
from pyspk.nn.network import Network
from pyspk.training.config import RuntimeConfig, TrainConfig
from pyspk.training.feeder import Feeder
from pyspk.training.loop import Trainer
from pyspk.training.objectives import build_objective
from pyspk.training.ranks import Ranks


def seconds_per_call(call: Callable[[], object], device: torch.device, calls: int) -> float:
    def run(count: int) -> float:
        for _ in range(count):
            call()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    started = run(max(calls // 4, 2))
    return (run(calls) - started) / calls


def matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second in the fastest library at hand: on some processors NumPy's is twice as fast as torch's."""
    size = 8192 if device.type == "cuda" else 1920
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    calls = [lambda: matrix @ matrix]
    if device.type == "cpu":
        calls.append(lambda: matrix.numpy() @ matrix.numpy())
    return 2 * size**3 / min(seconds_per_call(call, device, 8) for call in calls)


def forward_operations(config: NetworkConfig, frames: int) -> float:
    """Of the frame layers, for one utterance of 30-dimensional features."""
    operations, inputs = 0, 30
    for width, kernel, dilation in config.layers:
        frames -= (kernel - 1) * dilation
        operations, inputs = operations + 2 * max(frames, 1) * inputs * kernel * width, width
    return operations


def pyspk_step(
    egs: Path, config: TrainConfig, runtime: RuntimeConfig, device: torch.device, steps: int
) -> tuple[float, float]:
    """Seconds a step in the real loop, and the share of them spent waiting for data."""
    feeder = Feeder(open_egs(egs), device, config.augment, AugmentConfig(), runtime.resident)
    objective = build_objective(Network(config.network, 30), feeder, config)
    trainer = Trainer(objective, dict, Path("unused"), runtime, Ranks())
    batches = trainer.batches()
    trainer.update(batches)
    trainer.waited_seconds = 0
    seconds = seconds_per_call(lambda: trainer.update(batches), device, steps)
    return seconds, trainer.waited_seconds / (trainer.step - 1) / seconds


def plain_step(
    config: NetworkConfig, speakers: int, batch: int, frames: int, device: torch.device, steps: int
) -> float:
    """Seconds a step in a textbook float32 loop: Conv1d layers, a batch copied from the host, and the loss read."""
    layers: list[nn.Module] = []
    inputs = 30
    for width, kernel, dilation in config.layers:
        layers += [nn.Conv1d(inputs, width, kernel, dilation=dilation), nn.ReLU(), nn.BatchNorm1d(width, affine=False)]
        inputs = width
    body = nn.Sequential(*layers).to(device)
    head = nn.Sequential(
        nn.Linear(2 * inputs, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, speakers)
    ).to(device)
    optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()])
    features, labels = torch.randn(batch, 30, frames), torch.randint(speakers, (batch,))

    def step() -> float:
        hidden = body(features.to(device))
        loss = nn.functional.cross_entropy(
            head(torch.cat([hidden.mean(2), (hidden.var(2) + 1e-5).sqrt()], 1)), labels.to(device)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return seconds_per_call(step, device, steps)
