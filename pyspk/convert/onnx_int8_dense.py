"""Densely connected layers, such as CAM++'s, in 8-bit arithmetic.

Each layer takes all the earlier outputs through a batch norm and a ReLU of its own. Here an output is rounded once.
A layer's ReLU is then a maximum with a threshold for each channel, and its batch norm goes into its weights.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import onnx

from pyspk.convert.onnx_editing import Nodes, attributes_of
from pyspk.util.arrays import Array

_TOP = np.uint8(255)
# The levels reach this many deviations to each side of a channel's mean in training.
_DEVIATIONS = 8
_NORMAL_SAMPLE = np.array([[NormalDist().inv_cdf((number + 0.5) / 100)] for number in range(100)])


@dataclass(frozen=True)
class _Rounded:
    """`name` is a uint8 tensor (batch, time, channels). Level 0 stands for `low`, and each further one adds `step`."""

    name: str
    low: Array
    step: Array

    @classmethod
    def of(cls, add: Nodes, tensor: str, mean: Array, deviation: Array) -> Self:
        """From floats (batch, channels, time)."""
        low, step = mean - _DEVIATIONS * deviation, 2 * _DEVIATIONS * deviation / _TOP
        levels = add("Mul", add("Sub", add("Transpose", tensor, perm=[0, 2, 1]), low), 1 / step)
        return cls(add("QuantizeLinear", levels, 1.0, np.uint8(0)), low, step)


@dataclass(frozen=True)
class Activations:
    """`name` is a uint8 tensor (batch, time, channels). `mean_level` stands for `mean`, and each level adds `slope`."""

    name: str
    mean_level: Array
    mean: Array
    slope: Array


class DenseInputs:
    """Finds the convolutions that follow a batch norm and a ReLU, and writes their inputs."""

    def __init__(self, graph: onnx.GraphProto, weights: dict[str, Array], add: Nodes) -> None:
        self._makers = {node.output[0]: node for node in graph.node}
        self._weights, self._add = weights, add
        self._rounded: dict[str, _Rounded] = {}

    def _maker(self, tensor: str, operator: str) -> onnx.NodeProto | None:
        node = self._makers.get(tensor)
        return node if node and node.op_type == operator else None

    def _round(self, tensor: str, mean: Array, deviation: Array) -> _Rounded:
        """Of what an earlier layer has seen and one more output, only the new channels are rounded."""
        joining = self._maker(tensor, "Concat")
        if joining and len(joining.input) == 2 and (earlier := self._rounded.get(joining.input[0])):
            new = _Rounded.of(self._add, joining.input[1], mean[len(earlier.low) :], deviation[len(earlier.low) :])
            name = self._add("Concat", earlier.name, new.name, axis=2)
            return _Rounded(name, np.hstack([earlier.low, new.low]), np.hstack([earlier.step, new.step]))
        return _Rounded.of(self._add, tensor, mean, deviation)

    def of(self, convolution: onnx.NodeProto) -> Activations | None:
        relu = self._maker(convolution.input[0], "Relu")
        norm = relu and self._maker(relu.input[0], "BatchNormalization")
        if not norm or self._weights[convolution.input[1]].shape[2:] != (1,):
            return None
        scale, shift, mean, variance = (self._weights[name] for name in norm.input[1:])
        deviation = np.sqrt(variance + np.float32(attributes_of(norm)["epsilon"]))
        rounded = self._rounded[norm.input[0]] = self._round(norm.input[0], mean, deviation)

        slope, at_zero = scale / deviation * rounded.step, scale / deviation * (rounded.low - mean) + shift
        crossing = np.divide(-at_zero, slope, out=np.zeros_like(slope), where=slope != 0)
        threshold = np.rint(crossing).clip(0, _TOP).astype(np.uint8)
        lowest, highest = np.where(slope >= 0, threshold, np.uint8(0)), np.where(slope >= 0, _TOP, threshold)
        name = self._add("Max", rounded.name, lowest)
        if (slope < 0).any():
            name = self._add("Min", name, highest)
        usual_levels = (mean + deviation * _NORMAL_SAMPLE - rounded.low) / rounded.step
        mean_activation = np.maximum(at_zero + slope * usual_levels, 0).mean(axis=0)
        return Activations(name, usual_levels.clip(lowest, highest).mean(axis=0), mean_activation, slope)
