"""A speaker network: an optional pretrained front end, a frame encoder, pooling and dense layers."""

import operator
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyspk.nn.config import POOLING_LAYER, NetworkConfig
from pyspk.nn.dropout import ScheduledDropout
from pyspk.nn.encoders import MAX_WEIGHTS
from pyspk.nn.padding import MaskedModule, run_masked, subsampled
from pyspk.nn.plugins import OwnHead
from pyspk.nn.pretrained import PretrainedFrontEnd
from pyspk.nn.relation import build_relation
from pyspk.nn.tdnn import Tdnn, TdnnLayer, kaldi_batch_norm
from pyspk.util.errors import UserError

MAX_FEATURE_DIM = 16_384


class Dense(nn.Module):
    """An affine layer. By `kind`, ReLU and batch norm follow, or nothing, or batch norm, or scaling to unit length."""

    def __init__(self, inputs: int, width: int, kind: str) -> None:
        super().__init__()
        self.kind, self.affine = kind, nn.Linear(inputs, width)
        self.norm = kaldi_batch_norm(width) if kind in ("hidden", "normalised") else nn.Identity()
        self.dropout = ScheduledDropout()

    def embed(self, vectors: Tensor) -> Tensor:
        """What this layer gives as an embedding: its output or, in a hidden layer, the input of its ReLU."""
        return self.affine(vectors) if self.kind == "hidden" else self(vectors)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = self.affine(vectors)
        if self.kind == "hidden":
            return self.dropout(self.norm(torch.relu(vectors)))
        return functional.normalize(vectors, dim=1) if self.kind == "unit" else self.norm(vectors)


class Network(nn.Module):
    """`context` is the fewest frames that it takes.

    >>> network = Network(NetworkConfig(encoder="xvector-small"), feature_dim=30).eval()
    >>> network.embed(torch.zeros(2, 200, 30)).shape
    torch.Size([2, 128])
    """

    def __init__(self, config: NetworkConfig, feature_dim: int) -> None:
        super().__init__()
        if not 0 < feature_dim <= MAX_FEATURE_DIM:
            raise UserError(f"a network takes 1 to {MAX_FEATURE_DIM:,} feature dimensions, not {feature_dim}.")
        self.config, self.feature_dim = config, feature_dim
        self.pretrained = PretrainedFrontEnd(config.pretrained, feature_dim) if config.pretrained else None
        input_dim = self.pretrained.output_dim if self.pretrained else feature_dim
        self.input_norm = kaldi_batch_norm(input_dim) if config.normalise_input else None
        self.encoder: nn.Module = config.chosen("encoder").build(config.encoder, input_dim)
        self.context: int = getattr(self.encoder, "context", 1)
        if self.pretrained:
            if self.pretrained.steps < self.context:
                raise UserError(
                    f"the encoder needs {self.context} frames, but a window gives {self.pretrained.steps}. "
                    "Raise pretrained.window."
                )
            self.context = 1  # Short input is repeated to fill a window.
        self.pooling: nn.Module = config.chosen("pooling").build(config.pooling, self.encoder.output_dim)
        inputs = [cast(int, self.pooling.output_dim), *config.dense[:-1]]
        if sum(map(operator.mul, inputs, config.dense)) > MAX_WEIGHTS:
            raise UserError(f"the dense layers would have over {MAX_WEIGHTS:,} weights, which is the limit.")
        kinds = ["hidden"] * (len(config.dense) - 1) + [config.output]
        self.dense = nn.Sequential(*map(Dense, inputs, config.dense, kinds))
        if config.head:
            self.dense[-1] = OwnHead(config.head, inputs[-1], config.dense[-1], config.head_options)
        self.relation = (
            build_relation(config.dense[-1], config.relation_width, config.relation, config.relation_options)
            if config.relation
            else None
        )
        for module in self._kaldi_style_modules():
            if isinstance(module, nn.BatchNorm1d):
                module.eps = config.norm_epsilon

    def _kaldi_style_modules(self) -> Iterator[nn.Module]:
        """Those that `norm_epsilon` and dropout concern."""
        dense = self.dense[:-1] if self.config.head else self.dense
        for part in (self.input_norm, self.encoder if isinstance(self.encoder, Tdnn) else None, dense):
            if part is not None:
                yield from part.modules()

    def _deferred_norm(self) -> nn.Module | None:
        """A TDNN's last batch norm, if nothing stands between it and statistics pooling."""
        if not isinstance(self.encoder, Tdnn) or self.config.pooling != "statistics":
            return None
        last = cast(TdnnLayer, self.encoder[-1])
        return None if self.training and (self.config.pooling_noise or last.dropout.is_used) else last.norm

    @property
    def takes_padding(self) -> bool:
        """Whether a batch may hold unequal lengths."""
        return self.pretrained is None and isinstance(self.encoder, Tdnn | MaskedModule)

    def pool(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, time, features) -> (batch, pooled). `lengths` are the real frames, if it `takes_padding`."""
        batch = features.shape[0]
        if self.pretrained:
            features = self.pretrained(features)
        if self.config.level_range:
            # Each frame's bands as shares of its energy, which no change of level affects.
            features = features.log_softmax(dim=2).clamp_min(-self.config.level_range)
        if self.input_norm is not None:
            features = self.input_norm(features.flatten(0, 1)).view(features.shape)
        deferred = self._deferred_norm()
        mask = None if lengths is None else torch.arange(features.shape[1], device=features.device) < lengths[:, None]
        if isinstance(self.encoder, Tdnn):
            frames = self.encoder(features, normalised=deferred is None)
            mask = None if mask is None else mask[:, self.context - 1 :, None]
        else:
            frames = run_masked(self.encoder, features, mask)
            mask = None if mask is None else subsampled(mask, frames.shape[1]).unsqueeze(2)
        if self.pretrained:  # The encoder has seen each window alone, as in training. They are pooled together.
            frames = frames.reshape(batch, -1, frames.shape[2])
        if self.training and self.config.pooling_noise:
            frames = frames + self.config.pooling_noise * torch.randn_like(frames)
        return self.pooling(frames, mask) if deferred is None else self.pooling(frames, mask, deferred)

    def forward(self, features: Tensor) -> Tensor:
        """What the loss sees: (batch, time, features) -> (batch, last dense width), in float32."""
        return self.dense(self.pool(features)).float()

    def embed(self, features: Tensor, lengths: Tensor | None = None, layer: int | None = None) -> Tensor:
        """(batch, time, features) -> (batch, width of that layer)"""
        layer = self.config.embedding_layer if layer is None else layer
        pooled = self.pool(features, lengths)
        if layer == POOLING_LAYER:
            return pooled.float()
        return cast(Dense, self.dense[layer]).embed(self.dense[:layer](pooled)).float()

    def set_dropout(self, probability: float) -> None:
        for module in self._kaldi_style_modules():
            if isinstance(module, ScheduledDropout):
                module.set_probability(probability)
