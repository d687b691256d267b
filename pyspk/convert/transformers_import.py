"""A new network whose front end has the published weights of a model in the transformers layout."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyspk.features.frontend import Frontend
from pyspk.nn.config import NetworkConfig, PretrainedConfig
from pyspk.nn.network import Network
from pyspk.nn.pretrained import Family, family_of
from pyspk.util.errors import UserError
from pyspk.util.files import read_json
from pyspk.util.hub import HUB_PREFIX, download

_CONFIG_FILE = "config.json"
_SAFETENSORS = ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors")
_RATE, _SHIFT_SAMPLES = 16_000, 160


def _folder(source: str) -> Path:
    if not source.startswith(HUB_PREFIX):
        if not Path(source, _CONFIG_FILE).is_file():
            raise UserError(f"{source} is no folder with a {_CONFIG_FILE}. A hub model is written hf://OWNER/NAME.")
        return Path(source)
    folder = download(source, [_CONFIG_FILE, *_SAFETENSORS])
    return folder if any(folder.glob("*.safetensors")) else download(source, ["pytorch_model.bin"])


def _check_input(config: PretrainedConfig, family: Family, bins: int | None, frontend: Frontend) -> None:
    options, wanted = frontend.features, f"features: {{kind: {family.feature_kind}, cmn_window: 0}}"
    if options is None or options.kind != family.feature_kind or frontend.cmn_window:
        raise UserError(f"{config.model} takes other features than these egs have. Make them with {wanted}.")
    if (options.rate, options.shift_samples) != (_RATE, _SHIFT_SAMPLES) or bins not in (None, options.dim):
        raise UserError(f"{config.model} needs a features.conf with --num-mel-bins={bins} and no other option.")


def _published_weights(folder: Path, family: Family, model_config: Any, source: str) -> dict[str, Tensor]:
    from transformers.utils import logging

    logging.set_verbosity_error()  # It would list the decoder and every other weight that goes unused.
    logging.disable_progress_bar()
    try:
        model, report = family.classes()[0].from_pretrained(
            folder,
            config=model_config,
            key_mapping=family.key_mapping,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except Exception as error:  # Each file format has errors of its own.
        raise UserError(f"cannot read the weights of {source}: {' '.join(str(error).split())[:200]}") from None
    if unloaded := [*report["missing_keys"], *(name for name, _, _ in report["mismatched_keys"])]:
        raise UserError(f"{source} lacks weights that fit its {_CONFIG_FILE}, such as {min(unloaded)}.")
    return model.state_dict()


def pretrained_network(config: NetworkConfig, frontend: Frontend, feature_dim: int) -> Network:
    """Its config holds the front end's architecture, so a saved model needs the source no more."""
    wanted = config.pretrained
    assert wanted is not None
    folder = _folder(wanted.model)
    published = read_json(folder / _CONFIG_FILE)
    family = family_of(published.get("model_type"))
    defaults = family.classes()[1]()
    architecture = {key: published.get(key, getattr(defaults, key)) for key in ("model_type", *family.keys)}
    _check_input(wanted, family, architecture.get("num_mel_bins"), frontend)
    available = architecture[family.layers_key]
    if (layers := wanted.layers or available) > available:
        raise UserError(f"{wanted.model} has {available} layers, so pretrained.layers cannot be {layers}.")

    complete = wanted.as_json() | {"layers": layers, "architecture": architecture}
    network = Network(NetworkConfig.parse(config.as_json() | {"pretrained": complete}, wanted.model), feature_dim)
    assert network.pretrained is not None
    model = network.pretrained.model
    weights = _published_weights(folder, family, family.config(architecture, layers), wanted.model)
    # Of Whisper's table of positions, only the first rows are used.
    model.load_state_dict({name: weights[name][: len(own)] for name, own in model.state_dict().items()})
    return network
