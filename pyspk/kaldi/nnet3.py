"""Raw nnet3 models: a text graph, then a list of components."""

import re
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pyspk.kaldi.reader import Reader
from pyspk.kaldi.streams import open_input
from pyspk.kaldi.writer import BINARY_MARK, encode
from pyspk.util.arrays import Array
from pyspk.util.files import write_bytes

Value = bool | int | float | Array

AFFINE_KINDS = ("NaturalGradientAffineComponent", "AffineComponent", "FixedAffineComponent")
IDENTITY_KINDS = ("NoOpComponent", "DropoutComponent", "GeneralDropoutComponent")
_READABLE_KINDS = {
    *AFFINE_KINDS,
    *IDENTITY_KINDS,
    "RectifiedLinearComponent",
    "BatchNormComponent",
    "StatisticsExtractionComponent",
    "StatisticsPoolingComponent",
    "LogSoftmaxComponent",
}
# A binary int and a binary float look alike; these are the ints that a network's function depends on.
_INTEGER_FIELDS = {
    "Dim",
    "BlockDim",
    "InputDim",
    "InputPeriod",
    "OutputPeriod",
    "LeftContext",
    "RightContext",
    "NumLogCountFeatures",
}


@dataclass
class Component:
    kind: str
    fields: dict[str, Value] = field(default_factory=dict)


@dataclass
class Nnet3:
    config: list[str]
    components: dict[str, Component]


def parse_config_line(line: str) -> tuple[str, dict[str, str]]:
    """`output-node name=output input=Append(a, b)` gives ("output-node", {"name": ..., "input": ...})."""
    kind, *parts = re.split(r"\s+([\w-]+)=", line.partition("#")[0].strip())
    return kind, dict(zip(parts[::2], parts[1::2], strict=True))


def _read_value(reader: Reader, name: str) -> Value:
    while not reader.binary and reader.peek().isspace():
        reader.stream.read(1)
    first = reader.peek()
    if first == b"<":  # A flag that is true by being there.
        return True
    if not reader.binary:
        if first == b"[":
            return reader.array()
        word = reader.token()
        try:
            return word == "T" if word in ("T", "F") else float(word)
        except ValueError:
            raise reader.error(f"<{name}> is '{word[:40]}', not a number") from None
    if first == b"\4":
        return struct.unpack("<xi" if name in _INTEGER_FIELDS else "<xf", reader.exactly(5))[0]
    if first == b"\10":
        return struct.unpack("<xd", reader.exactly(9))[0]
    if first == b"T" or _is_false(reader):
        return reader.exactly(1) == b"T"
    return reader.array()


def _is_false(reader: Reader) -> bool:
    """Tell the boolean `F` from the start of `FM` or `FV`."""
    ahead = reader.stream.read(2)
    reader.stream.seek(-len(ahead), 1)
    return ahead == b"F<"


def _read_component(reader: Reader, name: str) -> Component:
    kind = reader.token().strip("<>")
    if kind not in _READABLE_KINDS:
        raise reader.error(f"component '{name}' is a {kind}, which pyspk does not support in an x-vector network")
    component = Component(kind)
    while (token := reader.token()) != f"</{kind}>":
        component.fields[token.strip("<>")] = _read_value(reader, token.strip("<>"))
    return component


def read_nnet3(path: Path) -> Nnet3:
    with open_input(path) as stream, np.errstate(all="ignore"):
        reader = Reader(stream, path)
        reader.begin_object()
        reader.expect("<Nnet3>")
        config: list[str] = []
        while (line := reader.line()) and (line.strip() or not config):
            if line.strip():
                config.append(line.decode(errors="replace").strip())
        reader.expect("<NumComponents>")
        _read_value(reader, "NumComponents")
        components = {}
        while (token := reader.token()) == "<ComponentName>":
            name = reader.token()
            components[name] = _read_component(reader, name)
        if token != "</Nnet3>":
            raise reader.error(f"expected </Nnet3>, found '{token[:40]}'")
    return Nnet3(config, components)


def write_nnet3(path: Path, network: Nnet3) -> None:
    parts = [BINARY_MARK, encode("<Nnet3>"), "\n".join(["", *network.config, "", ""]).encode()]
    parts.append(encode("<NumComponents>", len(network.components)))
    for name, component in network.components.items():
        parts.append(encode("<ComponentName>", name, f"<{component.kind}>"))
        parts += [encode(f"<{key}>", value) for key, value in component.fields.items()]
        parts.append(encode(f"</{component.kind}>"))
    write_bytes(path, b"".join([*parts, encode("</Nnet3>")]))
