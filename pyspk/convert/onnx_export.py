"""Writing a model as ONNX."""

import json
from pathlib import Path

from pyspk.convert.onnx_audio import audio_graph
from pyspk.convert.onnx_graph import ExportError, network_graph
from pyspk.jobs.outputs import check_outputs
from pyspk.model.card import ModelCard, model_files
from pyspk.model.weights import load_network
from pyspk.util.errors import UserError
from pyspk.util.files import write_bytes


def export_onnx(model: Path, target: Path, from_audio: bool = False) -> float:
    """The network alone, or with the front end before it. Returns the largest relative error found."""
    check_outputs([target], model_files(model))
    card = ModelCard.read(model)
    build = audio_graph if from_audio else network_graph
    try:
        graph, error = build(load_network(model, card), card)
    except ExportError as failure:
        raise UserError(f"{model} cannot be written as ONNX: {failure}.") from None
    settings = card.frontend.as_json() | {"min_frames": card.min_chunk, "max_frames": card.max_chunk}
    graph.metadata_props.add(key="pyspk", value=json.dumps(settings))
    if from_audio:
        graph.metadata_props.add(key="sample_rate", value=str(card.frontend.audio_options().rate))
    write_bytes(target, graph.SerializeToString())
    return error
