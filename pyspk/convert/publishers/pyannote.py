"""pyannote's copies of WeSpeaker's ResNets."""

from typing import Any

from pyspk.convert.frontend_choice import LICENCES, WESPEAKER, FoundFrontend
from pyspk.convert.publishers.checkpoints import Converted, Weights
from pyspk.convert.publishers.wespeaker import RESNET_MIN_FRAMES, move_resnet
from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.features.options import FbankOptions
from pyspk.nn.encoders import PLAIN_DEVIATION
from pyspk.util.errors import UserError

# The hyperparameters that have Kaldi's names, and pyannote's defaults for them.
_FBANK_DEFAULTS: dict[str, Any] = {
    "num_mel_bins": 80,
    "frame_length": 25.0,
    "frame_shift": 10.0,
    "round_to_power_of_two": True,
    "snip_edges": True,
    "window_type": "hamming",
    "use_energy": False,
}


def matches(weights: Weights) -> bool:
    return weights.has("resnet.seg_1.")


def convert(weights: Weights, hyperparameters: dict[str, Any]) -> Converted:
    """Unlike WeSpeaker's, its pooling adds nothing to the variance."""
    if hyperparameters.get("fbank_centering_span"):
        raise UserError("pyannote's fbank_centering_span is not supported")
    fbank = {key: type(default)(hyperparameters.get(key, default)) for key, default in _FBANK_DEFAULTS.items()}
    features = FbankOptions(sample_frequency=float(hyperparameters.get("sample_rate", 16000)), dither=0.0, **fbank)
    weights.drop("loss_func.")
    weights.remove_prefix("resnet.")
    settings, feature_dim = move_resnet(weights)
    network = weights.network(settings | PLAIN_DEVIATION, feature_dim)
    found = FoundFrontend(WESPEAKER, Frontend(features, None, WHOLE_UTTERANCE))
    return Converted("pyannote's WeSpeaker ResNet", LICENCES[WESPEAKER], network, found, RESNET_MIN_FRAMES)
