"""Opening an ONNX graph for use in a long-lived process. Nothing else imports onnxruntime."""

import os
from typing import Any


def open_session(graph: bytes) -> Any:
    """It has no threads of its own, which a fork would lose. Several threads may call it at once."""
    # By default it reports its use to Microsoft, from a thread that also crashes a forked process at its exit.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for every input length ever seen.
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
