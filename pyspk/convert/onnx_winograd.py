"""Rewriting a TDNN's convolutions as matrix products, those of three taps with half the multiplications.

That is Winograd's F(4, 3) (Lavin and Gray, 2016): a tile of 4 outputs comes from 6 products instead of 12. ONNX
Runtime's own convolutions already run near the processor's peak, so only less arithmetic makes them faster.
"""

import numpy as np
import onnx

from pyspk.convert.onnx_editing import Nodes, attributes_of, replace_nodes, weights_of
from pyspk.util.arrays import Array

_TILE, _TAPS = 4, 3
_POINTS = np.array([0, 1, -1, 2, -0.5])  # And infinity. Small points keep the rounding errors small.
# With fewer input channels, the transforms cost more than they save.
_FEWEST_CHANNELS = 256


def _evaluation(terms: int) -> Array:
    """(6, terms): it evaluates a polynomial at each point. At infinity that is its highest coefficient."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_KERNEL = _evaluation(_TAPS)
_OF_INPUT = np.linalg.inv(_evaluation(_TILE + _TAPS - 1)).T.astype(np.float32)
_OF_OUTPUT = _evaluation(_TILE).T.astype(np.float32)


def _winograd(add: Nodes, frames: str, kernel: Array, dilation: int) -> str:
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
    products = [add("MatMul", part, matrix) for part, matrix in zip(parts, matrices, strict=True)]
    stacked = add("Reshape", add("Concat", *products, axis=1), [0, points, -1])
    by_place = add("Reshape", add("MatMul", _OF_OUTPUT, stacked), [0, -1, outputs])

    frame = add("Range", 0, output_time, 1)
    place = add("Div", add("Mod", frame, block), dilation)
    tile = add("Add", add("Mul", add("Div", frame, block), dilation), add("Mod", frame, dilation))
    return add("Gather", by_place, add("Add", add("Mul", place, tiles), tile), axis=1)


def speed_up_tdnn(model: onnx.ModelProto) -> None:
    """Its convolutions take images (batch, channels, 1, time), and have no padding or stride."""
    weights, add = weights_of(model.graph), Nodes("winograd_")
    for node in model.graph.node:
        kernel = weights[node.input[1]] if node.op_type == "Conv" else None
        if kernel is None or kernel.shape[1] < _FEWEST_CHANNELS or kernel.shape[2:] not in ((1, 1), (1, _TAPS)):
            add.nodes.append(node)
            continue
        # ONNX Runtime cancels these transpositions against those around the convolution.
        frames = add("Squeeze", add("Transpose", node.input[0], perm=[0, 2, 3, 1]), [1])
        if kernel.shape[3] == 1:
            result = add("MatMul", frames, kernel[:, :, 0, 0].T)
        else:
            result = _winograd(add, frames, kernel[:, :, 0], attributes_of(node)["dilations"][1])
        result = add("Unsqueeze", add("Add", result, weights[node.input[2]]), [1])
        add.rename(add("Transpose", result, perm=[0, 3, 1, 2]), node.output[0])
    replace_nodes(model.graph, add)
