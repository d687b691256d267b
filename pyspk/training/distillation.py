"""Distillation: the network learns to give, for a short augmented chunk, a teacher's embedding of the utterance."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyspk.data.skipped import MAX_LOST_SHARE
from pyspk.egs.store import Index
from pyspk.nn.network import Network
from pyspk.scoring.vectors import Vectors
from pyspk.training.config import LoopConfig
from pyspk.training.feeder import Feeder
from pyspk.training.objectives import Batch, Objective
from pyspk.util.arrays import Array, unit_length
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)
_NO_TARGET = -1


def _target_rows(index: Index, teacher: Vectors, path: Path) -> Array:
    """The teacher's row for each row of the egs. A corrupted copy takes that of the clean audio at its speed."""
    if not index.utterances:
        raise UserError("these egs have no utterance ids, so a teacher's embeddings cannot be matched to them.")
    keys = [own if own in teacher.rows else clean for own, clean in map(index.copy_ids, range(len(index)))]
    rows = np.array([teacher.rows.get(key, _NO_TARGET) for key in keys])
    missing = sorted(set(keys) - teacher.rows.keys())
    if (rows == _NO_TARGET).mean() > MAX_LOST_SHARE:
        raise UserError(
            f"{path} lacks {len(missing)} utterances of the egs: {first_few(missing)}. "
            "Each speed needs embeddings of its own; pyspk distil makes them."
        )
    if missing:
        log.warning("The teacher has no embedding of %d utterances: %s", len(missing), first_few(missing))
    return rows


def student_targets(embeddings: Array, dim: int) -> Array:
    """(n, size) -> (n, dim), of unit length, with the cosines of the centred embeddings.

    A narrower student gets their principal components. A fixed rotation spreads the variance over all its outputs.
    """
    centred = unit_length(embeddings)
    centred -= centred.mean(axis=0)
    axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))[1][:, ::-1][:, :dim]
    axes = axes * np.sign(axes.sum(axis=0))  # Their signs would depend on the machine that a training resumes on.
    rotation = np.linalg.qr(np.random.RandomState(0).standard_normal((dim, axes.shape[1])))[0]
    return unit_length(centred @ (axes @ rotation.T).astype(np.float32))


class Distillation(Objective):
    """`weight` times the cosine distance to the teacher, plus the config's loss.

    The accuracy is the share of chunks that are nearer to their own target than to any other of the batch.
    """

    def __init__(
        self, network: Network, feeder: Feeder, config: LoopConfig, embeddings: Path | None, weight: float
    ) -> None:
        super().__init__(network, feeder, config)
        if embeddings is None:
            raise UserError("distillation needs a teacher. Run pyspk distil, or set objective.embeddings.")
        teacher = Vectors.read(embeddings)
        if teacher.values.ndim != 2:
            raise UserError(f"{embeddings} must hold one vector an utterance, not matrices.")
        self._rows = _target_rows(feeder.egs.index, teacher, embeddings)
        self._targets, self._weight = student_targets(teacher.values, self.output_dim).astype(np.float16), weight

    def forward(self, batch: Batch, progress: float) -> tuple[Tensor, Tensor]:
        outputs, rows = self.outputs(batch.loaded), self._rows[batch.chunks.rows]
        targets = self.feeder.host_tensor(self._targets[rows] * (rows != _NO_TARGET)[:, None])
        cosines = functional.normalize(outputs, dim=1) @ targets.to(outputs.device, non_blocking=True).float().T
        distance = 1 - cosines.diagonal().mean()
        accuracy = (cosines.diagonal() >= cosines.amax(dim=1)).to(torch.float32).mean()
        return self._weight * distance + self.configured_loss(outputs, batch, progress)[0], accuracy
