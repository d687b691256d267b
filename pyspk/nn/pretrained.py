"""Pretrained front ends: the layers of Whisper's encoder, wav2vec 2.0 or WavLM, in a learned sum or side by side."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyspk.nn.config import PretrainedConfig
from pyspk.nn.frontend import length_of
from pyspk.util.errors import UserError, missing_extra

MAX_PRETRAINED_WEIGHTS = 1_200_000_000
# Whisper takes log10 mel energies down to 8 below their peak, as (x + 4) / 4.
_WHISPER_RANGE, _WHISPER_SCALE = 8, 4
# The log10 of the mean mel energy that each window is brought to: that of speech at an ordinary level.
_WHISPER_LEVEL = -1.4


class Family:
    """A kind of model in transformers.

    `keys` are all that pyspk takes from a config.json: others can name code to download and run.
    """

    feature_kind: str
    keys: tuple[str, ...]
    layers_key: str
    key_mapping: dict[str, str] | None = None

    def classes(self) -> tuple[Any, Any]:
        """Of the model and of its config."""
        raise NotImplementedError

    def settings(self, window: int | None) -> dict[str, Any]:
        """What pyspk sets in the config. Without `window`, the published weights must fit."""
        raise NotImplementedError

    def drop_final_norm(self, model: Any) -> None:
        """It was trained for the last layer, which is seldom among those used."""
        raise NotImplementedError

    def model_input(self, windows: Tensor) -> Tensor:
        """From features (windows, frames, dim). Their level has no effect."""
        raise NotImplementedError

    def config(self, architecture: dict[str, Any], layers: int, window: int | None = None) -> Any:
        sizes = {key: architecture[key] for key in self.keys} | {self.layers_key: layers}
        return self.classes()[1](**sizes | self.settings(window))


class Whisper(Family):
    feature_kind, layers_key = "fbank-whisper", "encoder_layers"
    keys = ("encoder_layers", "d_model", "encoder_attention_heads", "encoder_ffn_dim", "num_mel_bins")
    key_mapping = {r"^(model\.)?encoder\.": ""}  # noqa: RUF012

    def classes(self) -> tuple[Any, Any]:
        from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

        return WhisperEncoder, WhisperConfig

    def settings(self, window: int | None) -> dict[str, Any]:
        return {"max_source_positions": window // 2} if window else {}

    def drop_final_norm(self, model: Any) -> None:
        model.layer_norm = nn.Identity()

    def model_input(self, windows: Tensor) -> Tensor:
        log_mean = windows.exp().mean(dim=(1, 2), keepdim=True).log()
        levels = (windows - log_mean) / math.log(10) + _WHISPER_LEVEL
        levels = levels.maximum(levels.amax(dim=(1, 2), keepdim=True) - _WHISPER_RANGE)
        return (levels / _WHISPER_SCALE + 1).transpose(1, 2)


class Wav2Vec2(Family):
    feature_kind, layers_key = "samples", "num_hidden_layers"
    keys: tuple[str, ...] = (
        *("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "layer_norm_eps"),
        *("conv_dim", "conv_kernel", "conv_stride", "conv_bias", "feat_extract_norm", "do_stable_layer_norm"),
        *("num_conv_pos_embeddings", "num_conv_pos_embedding_groups", "hidden_act", "feat_extract_activation"),
    )

    def classes(self) -> tuple[Any, Any]:
        from transformers import Wav2Vec2Config, Wav2Vec2Model

        return Wav2Vec2Model, Wav2Vec2Config

    def settings(self, window: int | None) -> dict[str, Any]:
        return {"mask_time_prob": 0.0}  # Masking would add a weight that nothing trains.

    def drop_final_norm(self, model: Any) -> None:
        if model.config.do_stable_layer_norm:  # Otherwise it comes before the layers.
            model.encoder.layer_norm = nn.Identity()

    def model_input(self, windows: Tensor) -> Tensor:
        samples = windows.flatten(1)
        centred = samples - samples.mean(dim=1, keepdim=True)
        return centred * (centred.square().mean(dim=1, keepdim=True) + 1e-3).rsqrt()


class WavLm(Wav2Vec2):
    keys = (*Wav2Vec2.keys, "num_buckets", "max_bucket_distance")

    def classes(self) -> tuple[Any, Any]:
        from transformers import WavLMConfig, WavLMModel

        return WavLMModel, WavLMConfig


FAMILIES: dict[str, Family] = {"whisper": Whisper(), "wav2vec2": Wav2Vec2(), "wavlm": WavLm()}


def family_of(model_type: object) -> Family:
    """It also checks that transformers is installed."""
    if (family := FAMILIES.get(str(model_type))) is None:
        raise UserError(f"a pretrained front end is one of {', '.join(FAMILIES)}, not '{model_type}'.")
    try:
        family.classes()
    except ImportError:
        raise missing_extra("a pretrained front end", "pretrained") from None
    return family


def cut_windows(features: Tensor, width: int) -> Tensor:
    """(batch, frames, dim) -> (batch * windows, width, dim): the fewest that cover all frames, evenly spaced.

    Fewer frames than `width` are repeated. The hidden states depend on the position in the window, so only windows of
    one length give statistics that can be compared.
    """
    frames = features.shape[1]
    count = (frames + width - 1) // width
    total, number = length_of(features[0, :, 0]), torch.arange(count, device=features.device)
    starts = number * (total - width).clamp_min(0) // (length_of(number) - 1).clamp_min(1)
    positions = (starts[:, None] + torch.arange(width, device=features.device)) % total
    return features[:, positions].flatten(0, 1)


class PretrainedFrontEnd(nn.Module):
    """`model` is frozen unless training gives it a rate, and its weights are random until they are loaded.

    `steps` is the number of outputs for a window.
    """

    def __init__(self, config: PretrainedConfig, feature_dim: int) -> None:
        super().__init__()
        architecture = config.architecture or {}
        self._family, self._window = family_of(architecture.get("model_type")), config.window
        model_class = self._family.classes()[0]
        try:
            model_config = self._family.config(architecture, config.layers or 0, config.window)
            with torch.device("meta"):
                weights = model_class(model_config).num_parameters()
        except Exception as error:  # transformers checks sizes with errors of many classes.
            raise UserError(f"the architecture of {config.model} is not valid ({error!r}).") from None
        if weights > MAX_PRETRAINED_WEIGHTS:
            raise UserError(f"{config.model} has over {MAX_PRETRAINED_WEIGHTS:,} weights, which is the limit.")
        self.model = model_class(model_config).eval().requires_grad_(False)
        self._family.drop_final_norm(self.model)
        with torch.no_grad():
            states = self.hidden_states(torch.zeros(1, config.window, feature_dim))
        _, self.steps, width = states[0].shape
        self.layer_weights = nn.Parameter(torch.zeros(len(states))) if config.combine == "sum" else None
        self.output_dim = width if config.combine == "sum" else width * len(states)

    def train(self, mode: bool = True) -> Self:
        """The model's dropout stays off, and no layer is skipped, even while it is fine-tuned."""
        super().train(mode)
        self.model.eval()
        return self

    def hidden_states(self, windows: Tensor) -> tuple[Tensor, ...]:
        """(windows, frames, dim) -> the input of the first layer and each layer's output, (windows, steps, width)"""
        return self.model(self._family.model_input(windows), output_hidden_states=True).hidden_states

    def forward(self, features: Tensor) -> Tensor:
        """(batch, frames, dim) -> (batch * windows, steps, output_dim)"""
        states = self.hidden_states(cut_windows(features, self._window))
        if self.layer_weights is None:
            return torch.cat(states, dim=2)
        shares = self.layer_weights.softmax(dim=0)
        # Later layers have larger values, which would otherwise decide the sum.
        scaled = [shares[layer] * functional.layer_norm(state, [self.output_dim]) for layer, state in enumerate(states)]
        return sum(scaled[1:], scaled[0])
