"""Telling whose model a file holds."""

from pyspk.convert.frontend_choice import SPEAKER3D, SPEECHBRAIN, WESPEAKER
from pyspk.convert.locating import HYPERPARAMS_FILE, SPEECHBRAIN_WEIGHTS, SUPPORTED, Located
from pyspk.convert.onnx_import import REPACKED_DIM
from pyspk.convert.publishers import pyannote, pytorch_xvectors, speaker3d, speechbrain, wespeaker
from pyspk.convert.publishers.checkpoints import Converted, Weights, read_checkpoint
from pyspk.convert.publishers.shared_layers import campplus_dim, is_campplus
from pyspk.convert.toolkit_configs import Speaker3dConfig, WeSpeakerConfig, read_config
from pyspk.util.errors import UserError, first_few

_WRAPPERS = ("model_state_dict", "encoder_state_dict", "state_dict", "model")
# The start of a tensor's name, and the architecture that it gives away.
_UNSUPPORTED = {"fuse_mode": "ERes2Net", "fuse34": "ERes2NetV2", "wavlm.": "WavLM", "wav2vec2.": "wav2vec 2.0"}
Config = WeSpeakerConfig | Speaker3dConfig | None


def _unsupported(architecture: str) -> UserError:
    return UserError(f"this is {architecture}, which is not supported in torch's format. {SUPPORTED}")


def _campplus(weights: Weights, file_name: str, config: Config, publisher: str | None) -> Converted:
    """WeSpeaker's and 3D-Speaker's have the same tensors and different front ends."""
    of_wespeaker = config if isinstance(config, WeSpeakerConfig) and config.model == "CAMPPlus" else None
    of_speaker3d = config if isinstance(config, Speaker3dConfig) else None
    if publisher == WESPEAKER or (publisher != SPEAKER3D and weights.has("projection.")):  # WeSpeaker's classifier.
        return wespeaker.convert(weights, of_wespeaker)
    if publisher == SPEAKER3D or of_speaker3d:
        weights.drop("projection.")
        return speaker3d.convert(weights, of_speaker3d)
    if of_wespeaker or file_name.startswith("avg_model"):
        if campplus_dim(weights) != REPACKED_DIM:
            return wespeaker.convert(weights, of_wespeaker)
        reason = f"a CAM++ with {REPACKED_DIM} outputs and no classifier is the one that WeSpeaker repacks"
        return speaker3d.convert(weights, None, reason)
    is_published = file_name.startswith("campplus_")
    return speaker3d.convert(weights, None, None if is_published else "nothing marks this CAM++ as WeSpeaker's")


def _ecapa(weights: Weights, located: Located, config: Config, publisher: str | None) -> Converted:
    """SpeechBrain's and 3D-Speaker's have the same tensors and different front ends."""
    of_speaker3d = config if isinstance(config, Speaker3dConfig) else None
    if publisher == SPEAKER3D or (of_speaker3d and publisher != SPEECHBRAIN):
        return speaker3d.convert(weights, of_speaker3d)
    if publisher == SPEECHBRAIN or located.hyperparams or located.weights.name == SPEECHBRAIN_WEIGHTS:
        return speechbrain.convert(weights, located.hyperparams)
    raise UserError(
        f"this ECAPA is SpeechBrain's or 3D-Speaker's, whose front ends differ. Put its {HYPERPARAMS_FILE} or "
        f"config.yaml beside it, or give pyspk import-model --frontend {SPEECHBRAIN} or {SPEAKER3D}"
    )


def convert(located: Located, publisher: str | None) -> Converted:
    """`publisher` is the one whose front end the user has named."""
    checkpoint = read_checkpoint(located.weights)
    state = next((checkpoint[key] for key in _WRAPPERS if isinstance(checkpoint.get(key), dict)), checkpoint)
    weights = Weights(state)
    if pytorch_xvectors.matches(weights):
        relation = Weights(checkpoint["relation_state_dict"]) if "relation_state_dict" in checkpoint else None
        return pytorch_xvectors.convert(weights, relation, located.backend_files)
    if pyannote.matches(weights):
        return pyannote.convert(weights, checkpoint.get("hyper_parameters") or {})
    if speechbrain.is_xvector(weights):
        return speechbrain.convert(weights, located.hyperparams)

    config = read_config(located.config)
    if speechbrain.is_ecapa(weights):
        return _ecapa(weights, located, config, publisher)
    is_another_models = isinstance(config, WeSpeakerConfig) and is_campplus(weights) and config.model != "CAMPPlus"
    if isinstance(config, WeSpeakerConfig) and not is_another_models:
        if config.unsupported:
            raise _unsupported(config.unsupported)
        config.frontend()  # A front end that is not supported would otherwise show only as unknown tensors.
    if is_campplus(weights):
        return _campplus(weights, located.weights.name, config, publisher)
    if isinstance(config, Speaker3dConfig):
        raise _unsupported(f"3D-Speaker's {config.module('embedding_model')[0]}")
    if name := next((name for prefix, name in _UNSUPPORTED.items() if weights.has(prefix)), None):
        raise _unsupported(name)
    if wespeaker.matches(weights):
        return wespeaker.convert(weights, config)
    if located.hyperparams and located.weights.name == SPEECHBRAIN_WEIGHTS:
        return speechbrain.convert(weights, located.hyperparams)  # It refuses the class by name.
    raise _unsupported(f"an unknown architecture, with the tensors {first_few(weights.names()) or 'missing'}")
