"""Optimisers, and what changes over training."""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch

from pyspk.training.config import LoopConfig

_ONE_CYCLE_START = 0.2


def build_optimiser(rates: Mapping[torch.nn.Parameter, float], config: LoopConfig) -> torch.optim.Optimizer:
    """With a group for each peak learning rate and weight decay."""
    members = defaultdict(list)
    for parameter, rate in rates.items():
        is_norm_or_bias = parameter.ndim < 2
        members[rate, 0 if is_norm_or_bias and not config.decay_norms else config.weight_decay].append(parameter)
    groups = [{"params": own, "lr": rate, "weight_decay": decay} for (rate, decay), own in members.items()]
    fused = next(iter(rates)).device.type in ("cpu", "cuda")
    if config.optimiser == "sgd":
        optimiser = torch.optim.SGD(groups, momentum=config.momentum, fused=fused)
        # Fused SGD leaves its momentum uninitialised if fp16 overflows in the first step, which it usually does.
        for parameter in rates if config.momentum else ():
            optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimiser
    kind = torch.optim.AdamW if config.optimiser == "adamw" else torch.optim.Adam
    return kind(groups, fused=fused)


def _half_cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def learning_rate(config: LoopConfig, step: int, steps: int) -> float:
    """For the update after `step` earlier ones. Every schedule follows the warm-up."""
    warmup = config.warmup * steps
    if step < warmup:
        one_cycle = config.schedule == "one-cycle"
        factor = _half_cosine(_ONE_CYCLE_START, 1, step / warmup) if one_cycle else min((step + 1) / warmup, 1)
    elif config.schedule in ("one-cycle", "cosine"):
        factor = _half_cosine(1, 0, (step - warmup) / (steps - warmup))
    else:
        periods = (step - warmup) / config.decay_steps
        factor = config.decay ** (math.floor(periods) if config.schedule == "step" else periods)
    return config.learning_rate * factor


def dropout(config: LoopConfig, progress: float) -> float:
    """Up from 0 to the peak at half way, and down again."""
    return config.dropout * (1 - abs(2 * progress - 1))
