"""What the loop optimises: each objective draws its own batches and turns one into a loss."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from pyspk.egs.samplers import ChunkSampler, GroupSampler
from pyspk.egs.store import Chunks
from pyspk.nn import metric
from pyspk.nn.devices import autocast, choose_dtype
from pyspk.nn.losses import HardTriplet
from pyspk.nn.network import Network
from pyspk.nn.tdnn import Tdnn
from pyspk.training.config import LoopConfig
from pyspk.training.feeder import Feeder, Loaded
from pyspk.training.objective_config import LOSS_ALONE
from pyspk.training.rates import PartRates
from pyspk.util.errors import UserError
from pyspk.util.registry import build_own

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    """`labels` (chunks,) number the speakers of the egs. A group's chunks are adjacent, with its supports first."""

    chunks: Chunks
    loaded: Loaded
    labels: Tensor
    rng: np.random.Generator


class Objective(nn.Module):
    """The config's loss. A subclass overrides `forward`, and its own parameters learn along with the network's."""

    sampler: ChunkSampler | GroupSampler
    chunks_per_batch: float

    def __init__(self, network: Network, feeder: Feeder, config: LoopConfig) -> None:
        super().__init__()
        self.network, self.feeder, self.config = network, feeder, config
        self.dtype = choose_dtype(config.precision, feeder.device)
        if isinstance(network.encoder, Tdnn):
            network.encoder.frame_step = config.frame_step
        elif config.frame_step > 1:  # The config could not know: this network comes from another model.
            log.info("frame_step is for TDNN encoders, so %s trains on every frame", network.config.encoder)
        index, batch, context = feeder.egs.index, config.batch, network.context + feeder.extra_frames
        if config.draws_groups:
            self.sampler = GroupSampler(index, batch, context)
            self.chunks_per_batch = batch.chunks * min(sum(batch.speakers) / 2, len(index.speakers))
        else:
            self.sampler, self.chunks_per_batch = ChunkSampler(index, batch, context), batch.size
        self.output_dim, self._loss = network.config.dense[-1], config.loss.entry
        self.classifier = self._loss.classifier(config.loss.name, self.output_dim, len(index.speakers))
        self.compare = self._loss.comparison(config.loss.name, self.output_dim, network.relation)
        self.rates: dict[nn.Parameter, float] = {}
        self._frozen_modules: list[nn.Module] = []

    def assign_rates(self) -> None:
        """Give each parameter its peak learning rate, or freeze it. This follows a subclass's `__init__`."""
        part_rates = PartRates(self.network, self.config)
        self.rates = part_rates.apply(self)
        self._frozen_modules = part_rates.frozen_modules()

    def train(self, mode: bool = True) -> "Objective":
        super().train(mode)
        for module in self._frozen_modules:
            module.eval()
        return self

    def draw(self, rng: np.random.Generator, frames: int) -> Batch:
        if isinstance(self.sampler, ChunkSampler):
            chunks = self.sampler.draw(rng, self.config.batch.size, frames)
        else:
            chunks = self.sampler.draw(rng, frames)
        labels = self.feeder.host_tensor(self.feeder.egs.index.speaker[chunks.rows].astype(np.int64))
        return Batch(chunks, self.feeder.load(chunks, rng), labels, rng)

    def outputs(self, loaded: Loaded, augmented: bool = True) -> Tensor:
        """The network's last layer: (chunks, output_dim), in float32. Each call augments the features afresh."""
        features = self.feeder.features(loaded, augmented)
        with autocast(self.feeder.device, self.dtype):
            return self.network(features)

    def classify(self, outputs: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        assert self.classifier is not None
        return self.classifier(outputs, labels.to(outputs.device, non_blocking=True), progress)

    def configured_loss(self, outputs: Tensor, batch: Batch, progress: float) -> tuple[Tensor, Tensor]:
        """The loss and the accuracy that the config's `loss` gives. Both are 0 for the loss `none`."""
        loss = accuracy = outputs.new_zeros(())
        if self.classifier is not None:
            loss, accuracy = self.classify(outputs, batch.labels, progress)
        if self.compare is not None:
            groups = outputs.unflatten(0, (-1, self.config.batch.chunks))
            of_episode, accuracy = self._loss.of_groups(groups, self.config.batch.supports, self.compare, progress)
            loss = of_episode + loss
        return loss, accuracy

    def forward(self, batch: Batch, progress: float) -> tuple[Tensor, Tensor]:
        """The loss and the accuracy, as scalars. `progress` runs from 0 to 1 over training."""
        return self.configured_loss(self.outputs(batch.loaded), batch, progress)

    def check_health(self) -> None:
        """Raise if training has gone wrong in a way that the loss does not show."""


class HardTriplets(Objective):
    """Deep Speaker's mining. The ring remembers where its chunks are, and their embeddings as they were then."""

    embeddings: Tensor
    places: Tensor
    turn: Tensor
    COLLAPSED_COSINE = 0.999

    def __init__(self, network: Network, feeder: Feeder, config: LoopConfig) -> None:
        fixed = config.batch.model_copy(update={"chunk_frames": (config.batch.chunk_frames[0],) * 2})
        super().__init__(network, feeder, config.model_copy(update={"batch": fixed}))
        self._mining = cast(HardTriplet, config.loss.entry)
        shape = (self._mining.history, config.batch.speakers[1] * config.batch.chunks)
        self.register_buffer("embeddings", torch.zeros(*shape, network.config.dense[-1]))
        self.register_buffer("places", torch.full((*shape, 4), -1))  # Speaker, recording, row, first frame.
        self.register_buffer("turn", torch.tensor(0))

    def _remember(self, batch: Batch) -> Tensor:
        """Put the candidates into the ring, and return their positions in it."""
        self.eval()
        with torch.no_grad():
            embeddings = nn.functional.normalize(self.outputs(batch.loaded, augmented=False), dim=1)
        self.train()
        index, rows, slot = self.feeder.egs.index, batch.chunks.rows, int(self.turn) % len(self.places)
        places = np.column_stack([index.speaker[rows], index.recording[rows], rows, batch.chunks.starts])
        self.places[slot] = -1
        self.places[slot, : len(rows)], self.embeddings[slot, : len(rows)] = torch.from_numpy(places), embeddings
        self.turn += 1
        return slot * self.places.shape[1] + torch.arange(len(rows), device=embeddings.device)

    def forward(self, batch: Batch, progress: float) -> tuple[Tensor, Tensor]:
        loss = self._mining
        anchors = self._remember(batch)[:: self.config.batch.chunks][: loss.anchors]
        speakers, recordings, rows, starts = self.places.flatten(0, 1).T
        triplets = metric.mine_triplets(
            self.embeddings.flatten(0, 1), speakers, recordings, anchors, loss.triplets_per_anchor
        )
        used, positions = (triplets if len(triplets) else anchors).unique(return_inverse=True)
        chunks = dataclasses.replace(batch.chunks, rows=rows[used].cpu().numpy(), starts=starts[used].cpu().numpy())
        outputs = self.outputs(self.feeder.load(chunks, batch.rng))
        if not len(triplets):
            return 0 * outputs.sum(), outputs.new_zeros(())
        anchor, positive, negative = outputs[positions.T]
        return metric.triplet_loss(anchor, positive, negative, loss.margin)

    def check_health(self) -> None:
        slot = (int(self.turn) - 1) % len(self.places)
        latest = self.embeddings[slot][self.places[slot, :, 0] >= 0]
        if int(self.turn) > len(self.places) and float(latest.mean(dim=0).square().sum()) > self.COLLAPSED_COSINE:
            raise UserError(
                "the embeddings have collapsed: all are alike. Pre-train for longer, or lower the learning rate."
            )


def build_objective(network: Network, feeder: Feeder, config: LoopConfig) -> Objective:
    name, entry = config.objective.name, config.objective.entry
    if name == LOSS_ALONE:
        objective = (HardTriplets if isinstance(config.loss.entry, HardTriplet) else Objective)(network, feeder, config)
    else:
        objective = build_own(entry.class_path or name, Objective, network, feeder, config, **entry.class_options())
    objective.to(feeder.device).assign_rates()
    return objective
