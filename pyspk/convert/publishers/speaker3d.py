"""3D-Speaker's CAM++ and ECAPA."""

from pyspk.convert.frontend_choice import LICENCES, SPEAKER3D, FoundFrontend, published_frontend
from pyspk.convert.publishers.checkpoints import Converted, Weights
from pyspk.convert.publishers.shared_layers import CAMPPLUS_MIN_FRAMES, is_campplus, move_campplus
from pyspk.convert.publishers.speechbrain import move_ecapa
from pyspk.convert.toolkit_configs import Speaker3dConfig


def convert(weights: Weights, config: Speaker3dConfig | None, why_assumed: str | None = None) -> Converted:
    """Its ECAPA is SpeechBrain's, behind another front end. `why_assumed` is for weights that may be another's."""
    if is_campplus(weights):
        title, (settings, feature_dim) = "CAM++", move_campplus(weights)
    else:
        arguments = config.module("embedding_model")[1] if config else {}
        title, (settings, feature_dim) = "ECAPA", move_ecapa(weights, arguments)
    network = weights.network(settings, feature_dim)
    if why_assumed:
        found = FoundFrontend.assumed(SPEAKER3D, feature_dim, why_assumed)
    else:
        found = FoundFrontend(SPEAKER3D, config.frontend() if config else published_frontend(SPEAKER3D, feature_dim))
    min_frames = max(network.context, CAMPPLUS_MIN_FRAMES)
    return Converted(f"3D-Speaker {title}", LICENCES[SPEAKER3D], network, found, min_frames)
