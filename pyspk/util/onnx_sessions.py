"""Opening an ONNX graph for use in a long-lived process. Nothing else imports onnxruntime."""

import os
from pathlib import Path
from typing import Any

from pyspk.util.errors import UserError


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]


def _names_a_file(message: Any) -> bool:
    """Tensors also lie in attributes, subgraphs and functions, so every part of the protobuf is visited."""
    kind = message.DESCRIPTOR.name
    if kind == "TensorProto":
        return bool(message.external_data) or message.data_location == message.EXTERNAL
    if kind == "NodeProto" and message.op_type == "EPContext":  # It stands for a compiled model in another file.
        return True
    parts = (value for field, value in message.ListFields() if field.message_type)
    return any(any(map(_names_a_file, [part] if hasattr(part, "ListFields") else part)) for part in parts)


def read_graph(path: Path) -> bytes:
    """An ONNX file from anyone, which must not make ONNX Runtime read other files."""
    import onnx

    graph = path.read_bytes()
    try:
        model = onnx.load_from_string(graph)
    except Exception:  # protobuf's, which depends on its implementation.
        model = onnx.ModelProto()
    if not model.graph.node:
        raise UserError(f"{path.name} is not a complete ONNX file. Download or copy it again.")
    if _names_a_file(model):
        raise UserError(
            f"the ONNX graph {path.name} keeps weights in other files, which pyspk does not read. "
            "If you trust it, make one file of it in Python: onnx.save(onnx.load(OLD), NEW)."
        )
    return graph


def open_session(graph: bytes) -> Any:
    """It has no threads of its own, which a fork would lose. Several threads may call it at once."""
    # By default it reports its use to Microsoft, from a thread that also crashes a forked process at its exit.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for every input length ever seen.
    options.log_severity_level = 4  # Its errors are raised too.
    # Even a graph that did not pass `read_graph` finds no external data.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
