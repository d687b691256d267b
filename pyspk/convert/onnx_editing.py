"""Writing the nodes of an ONNX graph as plain calls."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pyspk.util.arrays import Array

ONNX_RUNTIME_DOMAIN = "com.microsoft"


class Nodes:
    """A list of nodes under construction. A tensor is known by its name; any other input becomes a constant."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = (f"{prefix}{number}" for number in count())

    def _tensor(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name

    def several(self, outputs: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        names = [next(self._names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, [self._tensor(value) for value in inputs], names, **attributes))
        return names

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def rename(self, tensor: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def weights_of(graph: onnx.GraphProto) -> dict[str, Array]:
    """The stored tensors by name, with the aliases that the exporter gives to equal ones."""
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
    return weights


def replace_nodes(graph: onnx.GraphProto, new: Nodes) -> None:
    """Give the graph these nodes, less those and the weights that no output depends on."""
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(new.nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    constants = [tensor for tensor in (*graph.initializer, *new.constants) if tensor.name in needed]
    graph.CopyFrom(helper.make_graph(kept[::-1], graph.name, graph.input, graph.output, constants))
