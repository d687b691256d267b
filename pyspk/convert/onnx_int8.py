"""Rewriting a graph's convolutions in 8-bit arithmetic.

A convolution over time becomes a matrix product whose input is scaled anew for each utterance. That needs no
calibration, and nor do densely connected layers, whose batch norms know their inputs. Convolutions over images are
fast only with fixed scales, which come from synthetic speech. So an embedding never depends on what else was embedded.
"""

import dataclasses
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import helper

from pyspk.convert.onnx_editing import ONNX_RUNTIME_DOMAIN, Nodes, attributes_of, replace_nodes, weights_of
from pyspk.convert.onnx_int8_dense import Activations, DenseInputs
from pyspk.convert.onnx_winograd import as_products, is_wide_tdnn_layer
from pyspk.data import demo
from pyspk.data.audio import AudioLoader
from pyspk.features.frontend import Frontend
from pyspk.util.arrays import Array
from pyspk.util.onnx_sessions import open_session

_END = np.iinfo(np.int64).max
_LARGEST_WEIGHT = 127
_EXAMPLES = 8
# Real speech may reach further than the examples do.
_HEADROOM = 1.25

Range = tuple[float, float]


def _channels_last(kernel: Array) -> Array:
    """(outputs, inputs, ...) -> (outputs, weights), in the order in which they are summed."""
    return np.moveaxis(kernel, 1, -1).reshape(len(kernel), -1)


def _quantised(kernel: Array) -> tuple[Array, Array]:
    """(outputs, inputs, ...) -> the same as int8, and each output's scale."""
    rows = _channels_last(kernel)
    # Processors without VNNI add two neighbouring products in 16 bits, so the sum of two weights must fit 8.
    largest = np.abs(np.hstack([rows, rows[:, 1:] + rows[:, :-1]])).max(axis=1)
    scales = np.maximum(largest, 1e-20) / _LARGEST_WEIGHT
    return np.rint(kernel.T / scales).T.astype(np.int8), scales


def _as_product(add: Nodes, convolution: onnx.NodeProto, kernel: Array, bias: Array) -> str:
    """A convolution along the last axis, with a `kernel` of (outputs, inputs, taps) or (outputs, inputs, 1, taps)."""
    settings, rank, taps = attributes_of(convolution), kernel.ndim, kernel.shape[-1]
    dilation, stride, padding = (settings[name][-1] for name in ("dilations", "strides", "pads"))
    source, time_axis = convolution.input[0], [rank - 2]
    # Where the layer before is a product too, the transpositions cancel.
    channels_last = add("Transpose", source, perm=[0, *range(2, rank), 1])
    frames, scale, zero = add.several(3, "DynamicQuantizeLinear", channels_last)
    if padding:
        frames = add("Pad", frames, [padding, padding], zero, time_axis)
    if taps > 1 or stride > 1:
        ends = [(tap + 1 - taps) * dilation or _END for tap in range(taps)]
        shifted = [add("Slice", frames, [tap * dilation], [end], time_axis, [stride]) for tap, end in enumerate(ends)]
        frames = add("Concat", *shifted, axis=-1)
    integers, scales = _quantised(kernel)
    inputs = frames, _channels_last(integers).T, scale, scales, zero, np.int8(0), bias
    product = add("MatMulIntegerToFloat", *inputs, domain=ONNX_RUNTIME_DOMAIN)
    return add("Transpose", product, perm=[0, rank - 1, *range(1, rank - 1)])


def _rounded_product(add: Nodes, frames: str, matrix: Array) -> str:
    integers, scales = _quantised(matrix.T)
    return add("DynamicQuantizeMatMul", frames, integers.T, scales, domain=ONNX_RUNTIME_DOMAIN)


def _of_activations(add: Nodes, inputs: Activations, kernel: Array, bias: Array) -> str:
    """A convolution with a `kernel` of (outputs, inputs, 1)."""
    integers, scales = _quantised(kernel[:, :, 0] * inputs.slope)
    # With the rounded weights, so that their errors cancel at the usual activations.
    bias = bias + kernel[:, :, 0] @ inputs.mean - scales * (integers @ inputs.mean_level)
    arguments = inputs.name, integers.T, 1.0, scales, np.uint8(0), np.int8(0), bias.astype(np.float32)
    return add("Transpose", add("MatMulIntegerToFloat", *arguments, domain=ONNX_RUNTIME_DOMAIN), perm=[0, 2, 1])


def _with_8_bit_weights(add: Nodes, convolution: onnx.NodeProto, kernel: Array, bias: Array, seen: Range) -> str:
    """ONNX Runtime fuses this with the quantisation of its input, whose range is `seen`, and of its output."""
    integers, scales = _quantised(kernel)
    weights = add("DequantizeLinear", integers, scales, np.zeros(len(kernel), np.int8), axis=0)
    bias_scales = scales * _scale_and_zero(seen)[0]
    integer_bias = np.rint(bias / bias_scales.astype(float)).clip(-(2**30), 2**30).astype(np.int32)
    biases = add("DequantizeLinear", integer_bias, bias_scales, axis=0)
    return add("Conv", convolution.input[0], weights, biases, **attributes_of(convolution))


def _scale_and_zero(seen: Range) -> tuple[np.float32, np.uint8]:
    """The scale and the zero point of 256 levels that cover a range."""
    low, high = min(seen[0], 0) * _HEADROOM, max(seen[1], 1e-6) * _HEADROOM
    step = (high - low) / 255
    return np.float32(step), np.uint8(round(-low / step))


def _image_tensors(graph: onnx.GraphProto, weights: dict[str, Array]) -> list[str]:
    """What passes between the layers of a two-dimensional encoder."""
    convolutions = [node for node in graph.node if node.op_type == "Conv" and weights[node.input[1]].ndim == 4]
    if all(weights[node.input[1]].shape[2] == 1 for node in convolutions):
        return []
    images = {node.output[0] for node in convolutions} | {node.input[0] for node in convolutions[1:]}
    for node in graph.node:
        if node.op_type in ("Add", "Relu", "Clip") and node.input[0] in images:
            images.add(node.output[0])
    before_activation = {node.input[0] for node in graph.node if node.op_type in ("Relu", "Clip")}
    return sorted(images - before_activation)


def _examples(frontend: Frontend) -> list[Array]:
    """With their pauses: a speech detector might find nothing in synthetic voices."""
    loader, frontend = AudioLoader(frontend.audio_options().rate), dataclasses.replace(frontend, vad=None)
    return [frontend.from_audio([loader.resample(wave, demo.RATE)]) for wave in demo.example_speech(_EXAMPLES)]


def _ranges(model: onnx.ModelProto, tensors: list[str], examples: Iterable[Array]) -> dict[str, Range]:
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in tensors)
    session, extremes = open_session(probe.SerializeToString()), []
    for features in examples:
        extremes.append([(values.min(), values.max()) for values in session.run(tensors, {"features": features[None]})])
    lows, highs = np.min(extremes, axis=0)[:, 0], np.max(extremes, axis=0)[:, 1]
    return dict(zip(tensors, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))


def quantise(model: onnx.ModelProto, frontend: Frontend) -> None:
    """Rewrite the graph, which must then be given one utterance at a time."""
    weights, add = weights_of(model.graph), Nodes("int8_")
    images, dense_inputs = _image_tensors(model.graph, weights), DenseInputs(model.graph, weights, add)
    ranges = _ranges(model, images, _examples(frontend)) if images else {}
    # The first layer is cheap, and the features that it sees differ too much in size.
    first = next(node for node in model.graph.node if node.op_type == "Conv")
    for node in model.graph.node:
        output = node.output[0]
        if node.op_type == "Conv" and node != first:
            kernel = weights[node.input[1]]
            bias = weights[node.input[2]] if len(node.input) > 2 else np.zeros(len(kernel), np.float32)
            if images and kernel.ndim == 4:
                result = _with_8_bit_weights(add, node, kernel, bias, ranges[node.input[0]])
            elif is_wide_tdnn_layer(kernel) and kernel.shape[3] > 1:
                result = as_products(add, node, kernel, bias, _rounded_product)
            elif activations := dense_inputs.of(node):
                result = _of_activations(add, activations, kernel, bias)
            else:
                result = _as_product(add, node, kernel, bias)
        elif output in ranges:
            result = add(node.op_type, *node.input, **attributes_of(node))
        else:
            add.nodes.append(node)
            continue
        if output in ranges:
            grid = _scale_and_zero(ranges[output])
            result = add("DequantizeLinear", add("QuantizeLinear", result, *grid), *grid)
        add.rename(result, output)
    replace_nodes(model.graph, add)
    model.opset_import.append(helper.make_opsetid(ONNX_RUNTIME_DOMAIN, 1))
