"""CAM++ as its publisher serves it: `python publisher.py GRAPH FEATURES.ark EMBEDDINGS.ark`, on one thread."""

import os
import sys

import kaldiio


def main(graph: str, features: str, embeddings: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    found = {
        key: session.run(None, {"features": matrix[None]})[0].ravel() for key, matrix in kaldiio.load_ark(features)
    }
    kaldiio.save_ark(embeddings, found)


if __name__ == "__main__":
    main(*sys.argv[1:])
