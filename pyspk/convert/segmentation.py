"""Reading the weights of pyannote's segmentation network out of its ONNX graph."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx
import torch

from pyspk.convert.onnx_editing import weights_of
from pyspk.nn.devices import choose_device, leaving_no_trace
from pyspk.nn.segmentation import Segmentation
from pyspk.util.arrays import Array

# ONNX has the gates as input, output, forget, cell, and torch as input, forget, cell, output.
_TORCH_GATES = [0, 2, 3, 1]


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The first convolution stands in both branches of an `If`."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.name == "then_branch":
                yield from _all_nodes(attribute.g)


def _weights_by_operator(graph: onnx.GraphProto) -> dict[str, list[list[Array]]]:
    """For each node that has weights, in the order of the graph."""
    weights, found = weights_of(graph), defaultdict(list)
    for node in _all_nodes(graph):
        if own := [weights[name] for name in node.input if name in weights]:
            found[node.op_type].append(own)
    return found


def _lstm_weights(layer: int, of_input: Array, of_hidden: Array, biases: Array) -> Iterator[tuple[str, Array]]:
    for direction, suffix in enumerate(("", "_reverse")):
        arrays = [of_input[direction], of_hidden[direction], *np.split(biases[direction], 2)]
        for name, array in zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), arrays, strict=True):
            gates = np.split(array, len(_TORCH_GATES))
            yield f"lstm.{name}_l{layer}{suffix}", np.concatenate([gates[gate] for gate in _TORCH_GATES])


def _rebuilt(graph: onnx.GraphProto) -> Segmentation:
    found = _weights_by_operator(graph)
    dense = [[matrix.T, bias] for [matrix], [bias] in zip(found["MatMul"], found["Add"], strict=True)]
    layers = {"norms": found["InstanceNormalization"], "convolutions": found["Conv"], "dense": dense}
    state = {
        f"{kind}.{number}.{name}": array
        for kind, own in layers.items()
        for number, arrays in enumerate(own)
        for name, array in zip(("weight", "bias"), arrays, strict=False)
    }
    for layer, arrays in enumerate(found["LSTM"]):
        state.update(_lstm_weights(layer, *arrays))
    kernels, lstm_width = [kernel.shape for kernel, *_ in found["Conv"]], found["LSTM"][0][1].shape[-1]
    network = Segmentation(kernels, lstm_width, len(found["LSTM"]), [len(bias) for _, bias in dense])
    network.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    return network


def segmentation_on(device: str, graph: bytes) -> Segmentation | None:
    """None for a graph of another architecture. The caller must check that both compute the same."""
    try:
        with leaving_no_trace():
            network = _rebuilt(onnx.load_from_string(graph).graph)
    except (ValueError, IndexError, TypeError, RuntimeError):
        return None
    return network.eval().to(choose_device(device))
