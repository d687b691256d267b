"""Telling whose model a file holds."""

from pyspk.convert.locating import HYPERPARAMS_FILE, SPEECHBRAIN_WEIGHTS, SUPPORTED, Located
from pyspk.convert.publishers import pytorch_xvectors, speaker3d, speechbrain, wespeaker
from pyspk.convert.publishers.checkpoints import Converted, Weights, read_checkpoint
from pyspk.convert.publishers.shared_layers import is_campplus
from pyspk.util.errors import UserError, first_few

_WRAPPERS = ("model_state_dict", "encoder_state_dict", "state_dict", "model")
# The start of a tensor's name, and the architecture that it gives away.
_UNSUPPORTED = {
    "fuse_mode": "ERes2Net",
    "fuse34": "ERes2NetV2",
    "wavlm.": "WavLM",
    "wav2vec2.": "wav2vec 2.0",
    "layer1.0.conv3.": "a ResNet of bottleneck blocks, such as ResNet50 to ResNet293",
    "layer4.0.conv2.": "a ResNet other than WeSpeaker's ResNet34",
}


def _unsupported(weights: Weights) -> UserError:
    name = next((name for prefix, name in _UNSUPPORTED.items() if weights.has(prefix)), None)
    unknown = f"an unknown architecture, with the tensors {first_few(weights.names()) or 'missing'}"
    return UserError(f"this is {name or unknown}, which is not supported. {SUPPORTED}")


def _convert(located: Located) -> Converted:
    checkpoint = read_checkpoint(located.weights)
    state = next((checkpoint[key] for key in _WRAPPERS if isinstance(checkpoint.get(key), dict)), checkpoint)
    weights, file_name = Weights(state), located.weights.name
    if pytorch_xvectors.matches(weights):
        relation = Weights(checkpoint["relation_state_dict"]) if "relation_state_dict" in checkpoint else None
        return pytorch_xvectors.convert(weights, relation, located.backend_files)

    if speechbrain.is_ecapa(weights) or speechbrain.is_xvector(weights) or file_name == SPEECHBRAIN_WEIGHTS:
        if located.hyperparams is None and file_name != SPEECHBRAIN_WEIGHTS and speechbrain.is_ecapa(weights):
            raise UserError(
                "this ECAPA is SpeechBrain's, or 3D-Speaker's, which has another front end and is not supported. "
                f"If it is SpeechBrain's, put its {HYPERPARAMS_FILE} beside it"
            )
        return speechbrain.convert(weights, located.hyperparams)

    # Two publishers' CAM++ have the same tensors and different front ends.
    marked_as_wespeaker = weights.has("projection.") or file_name.startswith("avg_model")
    config = wespeaker.read_config(located.config) if located.config else None
    if is_campplus(weights) and not marked_as_wespeaker and (config or {}).get("model") != "CAMPPlus":
        return speaker3d.convert(weights)
    if config is None and wespeaker.architecture_of(weights) is None:
        raise _unsupported(weights)
    return wespeaker.convert(weights, config)


def convert(located: Located) -> Converted:
    try:
        return _convert(located)
    except UserError as error:
        raise UserError(f"{located.title}: {str(error).removesuffix('.')}.") from None
    except (KeyError, ValueError, TypeError, IndexError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise UserError(
            f"{located.title}: its tensors and settings do not fit together ({str(error)[:200]})."
        ) from None
