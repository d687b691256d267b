"""One ONNX graph from audio to an embedding."""

import numpy as np
import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from pyspk.convert.onnx_frontend import energy_speech, frames_of
from pyspk.convert.onnx_graph import TOLERANCE, Embedding, ExportError, exporting, trace
from pyspk.convert.onnx_silero import SileroInputs, silero_speech
from pyspk.data.audio import AudioLoader
from pyspk.data.demo import RATE, example_speech
from pyspk.data.recording import INT16_SCALE
from pyspk.features import silero
from pyspk.features.frontend import WHOLE_UTTERANCE
from pyspk.features.options import VadOptions
from pyspk.features.silero import SileroOptions
from pyspk.features.silero_network import packaged_file
from pyspk.model.card import ModelCard
from pyspk.nn.embedder import Embedder
from pyspk.nn.frontend import frame_features, sliding_cmn
from pyspk.nn.network import Network
from pyspk.util.arrays import Array
from pyspk.util.onnx_sessions import open_session


class _AudioEmbedding(nn.Module):
    def __init__(self, network: Network, card: ModelCard) -> None:
        super().__init__()
        self._frontend, self._options = card.frontend, card.frontend.audio_options()
        self._min_frames = max(card.min_chunk, network.context)
        self.embedding = Embedding(network, None)
        if (features := frame_features(self._options)) is None:
            raise ExportError("its kind of features is your own")
        self.features = features

    def _speech(self, energy: Tensor, probabilities: Tensor) -> Tensor:
        detector, options = self._frontend.vad, self._options
        if detector is None:
            return torch.ones_like(energy, dtype=torch.bool)
        if isinstance(detector, VadOptions):
            return energy_speech(detector, energy)
        if isinstance(detector, SileroOptions) and options.rate == silero.RATE:
            return silero_speech(detector, options.rate / options.shift_samples, probabilities, energy)
        raise ExportError("its speech detector is your own, or needs the audio resampled")

    def _normalised(self, features: Tensor, voiced: Tensor) -> Tensor:
        window = self._frontend.cmn_window
        if window == WHOLE_UTTERANCE:
            weights = voiced.double()[:, None]
            return features - ((features.double() * weights).sum(dim=0) / weights.sum().clamp_min(1)).float()
        return sliding_cmn(features[None], window)[0] if window else features

    def forward(self, audio: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """(samples,) in ±1, and Silero's output (windows,) if the model uses it -> (size,), and the frames of speech"""
        frames, count = frames_of(self._options, audio * INT16_SCALE)
        features, energy = (batch[0] for batch in self.features(frames[None]))
        voiced = self._speech(energy, probabilities) & (count > 0)
        speech_frames = voiced.long().sum()
        # Short speech is padded by its edges. Without any, the last entry stands in for it.
        positions = torch.cat([voiced.nonzero()[:, 0], torch.zeros(1).long()])
        padded_frames = speech_frames.clamp_min(self._min_frames)
        left_padding = (padded_frames - speech_frames) // 2
        order = torch.arange(padded_frames) - left_padding  # type: ignore[call-overload]
        chosen = positions[torch.minimum(order, speech_frames - 1).clamp_min(0)]
        embedding = self.embedding(self._normalised(features, voiced)[chosen][None])[0]
        return torch.where(speech_frames > 0, embedding, torch.nan), speech_frames


def _put_silero_first(model: onnx.ModelProto, audio: Tensor) -> None:
    """Compute the graph's input `silero_speech_probs` from its input `audio`."""
    before = trace(
        SileroInputs(), {"audio": audio}, ["silero_input", "silero_h", "silero_c"], {"audio": {0: "samples"}}
    )
    parts = [
        compose.add_prefix_graph(before.graph, "before_", rename_inputs=False, rename_outputs=False),
        compose.add_prefix_graph(onnx.load(packaged_file("silero_vad_16k_sequence.onnx")).graph, "silero_"),
        model.graph,
    ]
    nodes = [node for part in parts for node in part.node]
    weights = [tensor for part in parts for tensor in part.initializer]
    model.graph.CopyFrom(helper.make_graph(nodes, "audio", model.graph.input[:1], model.graph.output, weights))


def _largest_error(model: onnx.ModelProto, network: Network, card: ModelCard, waves: list[Array]) -> float:
    session, embedder = open_session(model.SerializeToString()), Embedder(network, card.min_chunk)
    errors = [0.0]
    for wave in waves:
        features = card.frontend.from_audio([wave])
        found, speech_frames = session.run(None, {"audio": wave / np.float32(INT16_SCALE)})
        if speech_frames != len(features):
            raise ExportError(f"its graph finds {speech_frames} frames of speech in an example, not {len(features)}")
        if len(features):
            [(_, expected)] = embedder([("", features)])
            errors.append(float(np.linalg.norm(found - expected) / np.linalg.norm(expected)))
    return float(np.max(errors))


def audio_graph(network: Network, card: ModelCard) -> tuple[onnx.ModelProto, float]:
    """`audio` (samples,) -> `embedding` (size,) and `speech_frames`, and the largest relative error found."""
    module, loader = _AudioEmbedding(network, card).eval(), AudioLoader(card.frontend.audio_options().rate)
    traced, *checked = (loader.resample(wave, RATE) for wave in example_speech(4))
    inputs = {"audio": torch.from_numpy(traced / INT16_SCALE), "silero_speech_probs": torch.ones(100)}
    axes = {"audio": {0: "samples"}, "silero_speech_probs": {0: "windows"}}
    with exporting():
        model = trace(module, inputs, ["embedding", "speech_frames"], axes)
        if isinstance(card.frontend.vad, SileroOptions):
            _put_silero_first(model, inputs["audio"])
        error = _largest_error(model, network, card, checked)
    if not error <= TOLERANCE:
        raise ExportError(f"its graph is off by {error:.1e}")
    return model, error
