"""Silero's network in NumPy, from the weights in the silero-vad package.

Its convolutions span four columns at most, so each is one matrix product over all the windows. The package's own
ONNX graph takes twice as long, which would make features, extraction and verification a third to a half slower.
"""

import importlib.util
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file

from pyspk.features.fourier import magnitudes
from pyspk.util.arrays import Array

STATE_SIZE = 128
_FFT_SIZE, _HOP, _MIRRORED, _COLUMNS = 256, 128, 64, 4
_STRIDES = (1, 2, 2, 1)
_BLOCK_WINDOWS = 128


def packaged_file(name: str) -> Path:
    """Importing silero_vad would import torch, and set it to one thread."""
    package = importlib.util.find_spec("silero_vad")
    assert package is not None and package.origin is not None
    return Path(package.origin).parent / "data" / name


def _as_matrix(kernel: Array, columns: int, stride: int) -> Array:
    """A padded convolution (outputs, inputs, 3) as a map from flat (columns, inputs) to flat (columns, outputs)."""
    outputs, inputs, taps = kernel.shape
    starts = range(0, columns, stride)
    matrix = np.zeros((columns + 2, inputs, len(starts), outputs), np.float32)
    for number, start in enumerate(starts):
        matrix[start : start + taps, :, number] = kernel.T
    return matrix[1:-1].reshape(columns * inputs, -1)


class SileroNetwork:
    def __init__(self) -> None:
        weights = load_file(packaged_file("silero_vad_16k.safetensors"))
        self._taper = weights["stft_conv.weight"][0, 0]
        self._layers: list[tuple[Array, Array]] = []
        columns = _COLUMNS
        for number, stride in enumerate(_STRIDES, 1):
            matrix = _as_matrix(weights[f"conv{number}.weight"], columns, stride)
            columns = -(-columns // stride)
            self._layers.append((matrix, np.tile(weights[f"conv{number}.bias"], columns)))
        # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one tanh serves the input, forget, candidate and output gates.
        self._gate_scales = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), STATE_SIZE)
        self._from_input = weights["lstm_cell.weight_ih"].T * self._gate_scales
        self._from_hidden = np.ascontiguousarray(weights["lstm_cell.weight_hh"].T * self._gate_scales)
        self._gate_bias = (weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"]) * self._gate_scales
        self._output_weights, self._output_bias = weights["final_conv.weight"].ravel(), weights["final_conv.bias"]

    def _encode(self, windows: Array) -> Array:
        """(windows, samples) -> each one's part of the LSTM's gates, (windows, 4 * STATE_SIZE)"""
        padded = np.hstack([windows, windows[:, -2 : -2 - _MIRRORED : -1]])
        columns = sliding_window_view(padded, _FFT_SIZE, axis=1)[:, ::_HOP] * self._taper
        hidden = magnitudes(columns.reshape(-1, _FFT_SIZE), _FFT_SIZE).reshape(len(windows), -1)
        for matrix, bias in self._layers:
            hidden = np.maximum(hidden @ matrix + bias, 0)
        return hidden @ self._from_input + self._gate_bias

    def _recur(self, gate_inputs: Array, state: Array) -> Array:
        """The LSTM's outputs, (windows, STATE_SIZE). Steps are so small that allocating would double their time."""
        outputs = np.empty((len(gate_inputs), STATE_SIZE), np.float32)
        gates, scales, offsets = np.empty_like(self._gate_bias), self._gate_scales, 1 - self._gate_scales
        input_gate, forget_gate, candidate, output_gate = gates.reshape(4, STATE_SIZE)
        hidden, cell = state
        for gate_input, output in zip(gate_inputs, outputs, strict=True):
            np.dot(hidden, self._from_hidden, out=gates)
            gates += gate_input
            np.tanh(gates, out=gates)
            gates *= scales
            gates += offsets
            cell *= forget_gate
            candidate *= input_gate
            cell += candidate
            hidden = np.tanh(cell, out=output)
            hidden *= output_gate
        state[0] = hidden
        return outputs

    def __call__(self, windows: Array, state: Array) -> Array:
        """Consecutive (windows, 576) in ±1 -> the probability of speech in each. `state` (2, STATE_SIZE) is updated."""
        blocks = np.split(windows, range(_BLOCK_WINDOWS, len(windows), _BLOCK_WINDOWS))
        outputs = np.concatenate([self._recur(self._encode(block), state) for block in blocks])
        logits = np.maximum(outputs, 0) @ self._output_weights + self._output_bias
        return np.tanh(logits / 2) / 2 + 0.5


@cache
def silero_network() -> SileroNetwork:
    return SileroNetwork()
