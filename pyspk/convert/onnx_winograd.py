"""Rewriting a TDNN's convolutions as matrix products, those of three taps with half the multiplications.

That is Winograd's F(4, 3) (Lavin and Gray, 2016): a tile of 4 outputs comes from 6 products instead of 12. ONNX
Runtime's own convolutions already run near the processor's peak, so only less arithmetic makes them faster.
"""

from collections.abc import Callable

import numpy as np
import onnx

from pyspk.convert.onnx_editing import Nodes, attributes_of, replace_nodes, weights_of
from pyspk.util.arrays import Array

_TILE, _TAPS = 4, 3
_POINTS = np.array([0, 1, -1, 2, -0.5])  # And infinity. Small points keep the rounding errors small.
# With fewer input channels, the transforms cost more than they save.
_FEWEST_CHANNELS = 256

# It writes the product of frames (batch, time, inputs) and a matrix (inputs, outputs).
Product = Callable[[Nodes, str, Array], str]


def _evaluation(terms: int) -> Array:
    """(6, terms): it evaluates a polynomial at each point. At infinity that is its highest coefficient."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_KERNEL = _evaluation(_TAPS)
_OF_INPUT = np.linalg.inv(_evaluation(_TILE + _TAPS - 1)).T.astype(np.float32)
_OF_OUTPUT = _evaluation(_TILE).T.astype(np.float32)


def _float_product(add: Nodes, frames: str, matrix: Array) -> str:
    return add("MatMul", frames, matrix)


def _winograd(add: Nodes, frames: str, kernel: Array, dilation: int, product: Product) -> str:
    """(batch, time, inputs) -> (batch, time - 2 * dilation, outputs), for a `kernel` of (outputs, inputs, 3)

    A tile's outputs lie `dilation` apart, so that many tiles interleave in each block of 4 * dilation frames.
    """
    (outputs, inputs, _), points, block = kernel.shape, len(_OF_INPUT), _TILE * dilation
    time = add("Gather", add("Shape", frames), 1)
    output_time = add("Sub", time, (_TAPS - 1) * dilation)
    tiles = add("Mul", add("Div", add("Add", output_time, block - 1), block), dilation)

    tile = add("Range", 0, tiles, 1)
    starts = add("Add", add("Mul", add("Div", tile, dilation), block), add("Mod", tile, dilation))
    # Frames past the end affect only outputs that are dropped, so the last one stands in for them.
    positions = add("Min", add("Add", starts, dilation * np.arange(points)[:, None]), add("Sub", time, 1))
    tiled = add("Reshape", add("Gather", frames, positions, axis=1), [0, points, -1])
    parts = add.several(points, "Split", add("MatMul", _OF_INPUT, tiled), axis=1, num_outputs=points)

    matrices = np.einsum("pt,oit->pio", _OF_KERNEL, kernel).astype(np.float32)
    parts = [add("Reshape", part, [0, -1, inputs]) for part in parts]
    products = [product(add, part, matrix) for part, matrix in zip(parts, matrices, strict=True)]
    stacked = add("Reshape", add("Concat", *products, axis=1), [0, points, -1])
    by_place = add("Reshape", add("MatMul", _OF_OUTPUT, stacked), [0, -1, outputs])

    frame = add("Range", 0, output_time, 1)
    place = add("Div", add("Mod", frame, block), dilation)
    tile = add("Add", add("Mul", add("Div", frame, block), dilation), add("Mod", frame, dilation))
    return add("Gather", by_place, add("Add", add("Mul", place, tiles), tile), axis=1)


def is_wide_tdnn_layer(kernel: Array) -> bool:
    return kernel.shape[1] >= _FEWEST_CHANNELS and kernel.shape[2:] in ((1, 1), (1, _TAPS))


def as_products(add: Nodes, layer: onnx.NodeProto, kernel: Array, bias: Array, product: Product) -> str:
    """A wide TDNN layer's convolution, which takes images (batch, channels, 1, time) without padding or stride."""
    # ONNX Runtime cancels these transpositions against those around the convolution.
    frames = add("Squeeze", add("Transpose", layer.input[0], perm=[0, 2, 3, 1]), [1])
    if kernel.shape[3] == 1:
        result = product(add, frames, kernel[:, :, 0, 0].T)
    else:
        result = _winograd(add, frames, kernel[:, :, 0], attributes_of(layer)["dilations"][1], product)
    return add("Transpose", add("Unsqueeze", add("Add", result, bias), [1]), perm=[0, 3, 1, 2])


def speed_up_tdnn(model: onnx.ModelProto) -> None:
    weights, add = weights_of(model.graph), Nodes("winograd_")
    for node in model.graph.node:
        if node.op_type == "Conv" and is_wide_tdnn_layer(kernel := weights[node.input[1]]):
            add.rename(as_products(add, node, kernel, weights[node.input[2]], _float_product), node.output[0])
        else:
            add.nodes.append(node)
    replace_nodes(model.graph, add)
