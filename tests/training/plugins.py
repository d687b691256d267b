"""Parts as a user would write them."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch

from pyspk.features.options import FeatureOptions, SpeechDetector
from pyspk.training.objectives import Objective


class Encoder(torch.nn.Module):
    def __init__(self, feature_dim, width):
        super().__init__()
        self.output_dim, self.linear = width, torch.nn.Linear(feature_dim, width)

    def forward(self, features):
        return self.linear(features).relu()


class Loss(torch.nn.Module):
    """It gives NaN from `nan_from` of the way through training."""

    def __init__(self, dim, speakers, nan_from=2.0):
        super().__init__()
        self.linear, self.nan_from = torch.nn.Linear(dim, speakers), nan_from

    def forward(self, outputs, labels, progress):
        logits = self.linear(outputs) * (torch.nan if progress >= self.nan_from else 1)
        return torch.nn.functional.cross_entropy(logits, labels), (logits.argmax(dim=1) == labels).float().mean()


class MaxPooling(torch.nn.Module):
    def __init__(self, channels, repeats=1):
        super().__init__()
        self.output_dim, self.repeats = channels * repeats, repeats

    def forward(self, frames, mask):
        return (frames if mask is None else frames.masked_fill(~mask, -torch.inf)).amax(dim=1).repeat(1, self.repeats)


@dataclass(frozen=True)
class Peaks(FeatureOptions):
    """The largest sample of each part of a frame."""

    parts: int = 2

    @property
    def dim(self):
        return self.parts

    def extractor(self):
        def extract(blocks):
            samples = np.concatenate(list(blocks))
            peaks = samples[: len(samples) // 160 * 160].reshape(-1, self.parts, 160 // self.parts).max(axis=2)
            return peaks, np.zeros(len(peaks))

        return extract


@dataclass(frozen=True)
class Positive(SpeechDetector):
    """Speech is where a frame starts above `level`."""

    level: float = 0.0

    def listener(self, features):
        heard = []

        def decide(log_energy):
            return np.concatenate(heard)[:: features.shift_samples][: len(log_energy)] > self.level

        return SimpleNamespace(hear=heard.append, decide=decide)


class Nearest(torch.nn.Module):
    """An episodic loss, with a parameter of its own."""

    def __init__(self, dim, scale):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(float(scale)))

    def forward(self, supports, queries, progress):
        assert (supports.shape[1], queries.shape[1]) == (2, 1)
        logits, labels = -self.scale * torch.cdist(queries[:, 0], supports.mean(dim=1)), torch.arange(len(queries))
        return torch.nn.functional.cross_entropy(logits, labels), (logits.argmax(dim=1) == labels).float().mean()


class Constant(Objective):
    """It pulls every output to `value`, and needs no labels."""

    def __init__(self, network, feeder, config, value):
        super().__init__(network, feeder, config)
        self.value = value

    def forward(self, batch, progress):
        outputs = self.outputs(batch.loaded)
        loss, accuracy = self.configured_loss(outputs, batch, progress)
        return loss + (outputs - self.value).square().mean(), accuracy


class TooNarrow(torch.nn.Linear):
    def __init__(self, inputs, width):
        super().__init__(inputs, width - 1)
