"""Checking that an ONNX file is a speaker embedder, and finding what it takes. This module does not import torch."""

import json
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyspk.convert.frontend_choice import (
    SPEAKER3D,
    TITLES,
    USUAL_MEL_BINS,
    WESPEAKER,
    FoundFrontend,
    GivenFrontend,
    published_frontend,
)
from pyspk.convert.locating import Located
from pyspk.convert.toolkit_configs import Speaker3dConfig, WeSpeakerConfig, read_config
from pyspk.features.frontend import Frontend
from pyspk.model.card import GraphNetwork, ModelCard
from pyspk.nn.chunks import KALDI_MAX_CHUNK
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.onnx_sessions import first_line, open_session, read_graph

# The names that each publisher's exporter gives the input and the output.
_LAYOUTS = {("feats", "embs"): WESPEAKER, ("feature", "embedding"): SPEAKER3D}
# WeSpeaker also distributes two of 3D-Speaker's models, which keep their own front end. Both have this many outputs.
REPACKED_DIM = 192
_REPACKED_MODELS, _REPACKED_LAYERS = ("CAMPPlus", "ERes2Net"), (b"cam_layer", b"fuse_mode")
_PROBE_FRAMES = 200


@dataclass(frozen=True)
class ImportedGraph:
    graph: bytes
    card: ModelCard
    publisher: str | None

    @property
    def family(self) -> str:
        return f"{TITLES[self.publisher]} ONNX" if self.publisher else "ONNX"


def _check_interface(session: Any) -> None:
    inputs, outputs = session.get_inputs(), session.get_outputs()
    if len(inputs) != 1 or len(outputs) != 1 or len(inputs[0].shape) != 3 or inputs[0].type != "tensor(float)":
        taken, given = (", ".join(f"{end.name} {end.shape}" for end in ends[:4]) for ends in (inputs, outputs))
        raise UserError(
            f"this ONNX graph takes {taken or 'nothing'} and gives {given}. pyspk imports embedders that take only "
            "float32 features (batch, frames, bins) and give only embeddings (batch, size)"
        )
    if isinstance(frames := inputs[0].shape[1], int):
        raise UserError(
            f"axis 1 of this ONNX graph's input is fixed at {frames}. "
            "Export it to take (batch, frames, bins), with any number of frames"
        )


def _from_sherpa(metadata: dict[str, str], bins: int) -> FoundFrontend:
    """sherpa-onnx names the publisher. Its own features are not quite those that the models were trained on."""
    publisher = metadata["framework"]
    usual = {"normalize_samples": "1" if publisher == SPEAKER3D else "0", "feature_normalize_type": "global-mean"}
    for key, value in usual.items():
        if (metadata.get(key) or value) != value:
            return FoundFrontend(publisher, None, f"its {key} is {metadata[key]}, unlike {TITLES[publisher]}'s models")
    if "sample_rate" not in metadata:
        return FoundFrontend.assumed(publisher, bins, "the graph's metadata has no sample_rate")
    return FoundFrontend(publisher, published_frontend(publisher, bins, float(metadata["sample_rate"])))


def _from_layout(session: Any, graph: bytes, located: Located, bins: int) -> FoundFrontend:
    names = session.get_inputs()[0].name, session.get_outputs()[0].name
    if (publisher := _LAYOUTS.get(names)) is None:
        return FoundFrontend(None, None, "this ONNX graph has neither metadata nor a known publisher's layout")
    config = read_config(located.config)
    if publisher == WESPEAKER and session.get_outputs()[0].shape[-1:] == [REPACKED_DIM]:
        is_named = isinstance(config, WeSpeakerConfig) and config.model.startswith(_REPACKED_MODELS)
        if is_named or any(layer in graph for layer in _REPACKED_LAYERS):
            return FoundFrontend(None, None, "WeSpeaker exported this ONNX graph, but 3D-Speaker may have trained it")
    if config and isinstance(config, WeSpeakerConfig if publisher == WESPEAKER else Speaker3dConfig):
        frontend = config.frontend()
        return FoundFrontend(publisher, frontend, None if frontend else "it was trained on stored features")
    if bins != USUAL_MEL_BINS:
        return FoundFrontend(publisher, None, f"this ONNX graph takes {bins} bins, and has no config.yaml beside it")
    reason = f"the graph has its layout, from '{names[0]}' to '{names[1]}', and no config.yaml lies beside it"
    return FoundFrontend.assumed(publisher, bins, reason)


def _embed(session: Any, features: Array) -> Array:
    try:
        [embeddings] = session.run(None, {session.get_inputs()[0].name: features})
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        raise UserError(f"this ONNX graph fails on features of shape {features.shape}: {first_line(error)}") from None
    if np.ndim(embeddings) != 2 or len(embeddings) != len(features) or embeddings.dtype != np.float32:
        raise UserError(f"this ONNX graph gives {np.shape(embeddings)} for {features.shape}, not float32 (batch, size)")
    if not np.isfinite(embeddings).all():
        raise UserError("this ONNX graph gives NaN or infinite values")
    return embeddings


def _probe(session: Any, feature_dim: int) -> tuple[int, bool]:
    """The fewest frames that the graph can embed, and whether it gives a batch the same as each of its rows."""
    features = np.random.default_rng(0).standard_normal((2, _PROBE_FRAMES + 37, feature_dim), np.float32)
    longer, shorter = _embed(session, features[:1]), _embed(session, features[:1, :_PROBE_FRAMES])
    if longer.shape != shorter.shape:
        raise UserError("the output of this ONNX graph grows with its input, so it is not an embedding")

    def attempt(batch: Array) -> Array | None:
        try:
            return _embed(session, batch)
        except UserError:
            return None

    lengths = range(1, _PROBE_FRAMES + 1)
    min_frames = lengths[bisect_left(lengths, True, key=lambda frames: attempt(features[:1, :frames]) is not None)]
    together = attempt(features)
    return min_frames, together is not None and np.allclose(together[0], longer[0], atol=1e-4 * np.abs(longer).max())


def _with_exact_averages(graph: bytes) -> bytes:
    """ONNX Runtime 1.23 divides a last, partial window by the full kernel if padding counts, which ruins CAM++.

    Where there is no padding, not counting it means the same, and every version gets that right.
    """
    import onnx

    model = onnx.load_from_string(graph)
    for node in model.graph.node:
        settings = {attribute.name: attribute for attribute in node.attribute} if node.op_type == "AveragePool" else {}
        is_padded = "auto_pad" in settings and settings["auto_pad"].s.startswith(b"SAME")
        if "count_include_pad" in settings and not (is_padded or ("pads" in settings and any(settings["pads"].ints))):
            settings["count_include_pad"].i = 0
    return model.SerializeToString()


def import_graph(located: Located, given: GivenFrontend) -> ImportedGraph:
    graph = _with_exact_averages(read_graph(located.weights))
    try:
        session = open_session(graph)
    except Exception as error:
        raise UserError(f"ONNX Runtime cannot load this graph: {first_line(error)}") from None
    _check_interface(session)
    metadata, last_axis = session.get_modelmeta().custom_metadata_map, session.get_inputs()[0].shape[2]
    feature_dim = last_axis if isinstance(last_axis, int) else None
    exported = json.loads(metadata.get("pyspk", "{}"))
    if exported:
        found = FoundFrontend(None, Frontend.from_json(exported))
    elif metadata.get("framework") in (WESPEAKER, SPEAKER3D):
        found = _from_sherpa(metadata, feature_dim or USUAL_MEL_BINS)
    else:
        found = _from_layout(session, graph, located, feature_dim or USUAL_MEL_BINS)
    frontend = given.over(found, feature_dim)
    if found.frontend and exported:  # It was trained with this detector, or with none.
        frontend = replace(frontend, vad=given.vad or found.frontend.vad, channel=found.frontend.channel)
    feature_dim = feature_dim or frontend.audio_options().dim
    min_frames, batched = _probe(session, feature_dim)
    chunks = max(min_frames, int(exported.get("min_frames", 0))), int(exported.get("max_frames", KALDI_MAX_CHUNK))
    card = ModelCard(GraphNetwork(batched), feature_dim, frontend, *chunks)
    return ImportedGraph(graph, card, given.publisher or found.publisher)
