"""3D-Speaker's CAM++."""

from pyspk.convert.publishers.checkpoints import Converted, Weights
from pyspk.convert.publishers.shared_layers import CAMPPLUS_MIN_FRAMES, move_campplus
from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.features.options import UnitFbankOptions


def convert(weights: Weights) -> Converted:
    settings, feature_dim = move_campplus(weights)
    network = weights.network(settings, feature_dim)
    frontend = Frontend(UnitFbankOptions(num_mel_bins=feature_dim), None, WHOLE_UTTERANCE)
    return Converted("3D-Speaker CAM++", "Apache-2.0", network, frontend, CAMPPLUS_MIN_FRAMES)
