"""The training loop."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from pyspk.jobs.ranks import usable_cores
from pyspk.training import schedules
from pyspk.training.checkpoints import BEST_CHECKPOINT, LAST_CHECKPOINT, read_checkpoint, write_checkpoint
from pyspk.training.config import RuntimeConfig
from pyspk.training.core_sharing import CoreSharing
from pyspk.training.feeder import prefetched
from pyspk.training.objectives import Batch, Objective
from pyspk.training.progress import ProgressLog, ProgressRow
from pyspk.training.ranks import Ranks
from pyspk.util.errors import UserError, missing_extra

log = logging.getLogger(__name__)
# Reading the loss makes the host wait for the GPU, so it is done only this often. Each reading is logged.
_STEPS_PER_READING = 20
_GPU_READERS = (4, 8)
Figures = dict[str, Any]


def planned_steps(objective: Objective, ranks: Ranks) -> int:
    """An epoch is as many frames as the egs hold."""
    config = objective.config
    per_step = objective.chunks_per_batch * objective.sampler.lengths.mean() * config.accumulate * ranks.size
    steps = int(np.ceil(config.epochs * objective.feeder.egs.index.length.sum() / per_step))
    return steps if config.steps is None else min(steps, config.steps)


def _summary_writer(directory: Path, first_step: int) -> Any:
    """TensorBoard hides what a stopped run logged from `first_step` on."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise missing_extra("TensorBoard logging", "tensorboard") from None
    return SummaryWriter(str(directory), purge_step=first_step, flush_secs=10)


def _compile(objective: Objective) -> None:
    """What the loss sees becomes one graph for each chunk length. Validation, whose lengths are many, stays eager."""
    torch.compiler.reset()  # Earlier trainings of this process would count towards the limit of graphs.
    objective.network.compile(dynamic=None if objective.config.draws_groups else False)


def _reader_count(runtime: RuntimeConfig, device: torch.device, ranks: Ranks) -> int:
    """Reading from a disk mostly waits, so a GPU gets several readers even on few cores."""
    if runtime.workers or device.type != "cuda":
        return runtime.workers or 1
    return int(np.clip(usable_cores() // ranks.size, *_GPU_READERS))


class Trainer:
    """All randomness of a step derives from the seed and the step's number, so a resumed run repeats exactly."""

    def __init__(
        self,
        objective: Objective,
        validate: Callable[[], Figures],
        directory: Path,
        runtime: RuntimeConfig,
        ranks: Ranks,
        keep_checkpoint: Callable[[int], None] | None = None,
    ) -> None:
        """`keep_checkpoint` is called with the step of each validation."""
        self._keep_checkpoint = keep_checkpoint
        self.objective, self.config, self._validate = objective, objective.config, validate
        self._runtime, self._ranks, self._device = runtime, ranks, objective.feeder.device
        self._last, self._best = directory / LAST_CHECKPOINT, directory / BEST_CHECKPOINT
        self._optimiser = schedules.build_optimiser(objective.rates, self.config)
        self._rate_factors = [group["lr"] / self.config.learning_rate for group in self._optimiser.param_groups]
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=objective.dtype == torch.float16)
        if runtime.compile:
            _compile(objective)
        self._model = DistributedDataParallel(objective) if ranks.size > 1 else objective
        self._directory = directory
        self._progress: ProgressLog | None = None  # Only the leader keeps logs.
        self._board: Any = None
        self.steps, self.step = planned_steps(objective, ranks), 0
        self.history: list[Figures] = []
        self.waited_seconds = 0.0
        self.core_sharing = CoreSharing(self._device)
        self._is_warm = False  # The first step also builds kernels.
        self._sums = torch.zeros(3, device=self._device)  # Loss, accuracy and batches since the last validation.
        self._recent_sums = torch.zeros(3, device=self._device)  # The same since the last reading.
        self._weight_sums: dict[str, Tensor] = {}

    def batches(self) -> Iterator[Batch]:
        config, lengths = self.config, self.objective.sampler.lengths

        def draw(number: int) -> Batch:
            # Ranks share the chunk length, so that none waits for another.
            frames = int(np.random.default_rng([config.seed, number]).choice(lengths))
            return self.objective.draw(np.random.default_rng([config.seed, number, 1 + self._ranks.rank]), frames)

        numbers = range(self.step * config.accumulate, self.steps * config.accumulate)
        return prefetched(draw, numbers, _reader_count(self._runtime, self._device, self._ranks))

    def update(self, batches: Iterator[Batch]) -> None:
        config, progress = self.config, self.step / self.steps
        started, waited_before, frames = time.perf_counter(), self.waited_seconds, 0
        torch.manual_seed(int(np.random.SeedSequence([config.seed, self.step, self._ranks.rank]).generate_state(1)[0]))
        for group, factor in zip(self._optimiser.param_groups, self._rate_factors, strict=True):
            group["lr"] = factor * schedules.learning_rate(config, self.step, self.steps)
        if config.dropout:
            self.objective.network.set_dropout(schedules.dropout(config, progress))
        for remaining in reversed(range(config.accumulate)):
            asked = time.perf_counter()
            batch = next(batches)
            self.waited_seconds += time.perf_counter() - asked
            frames += len(batch.chunks.rows) * batch.chunks.frames
            model = self._model
            with model.no_sync() if remaining and isinstance(model, DistributedDataParallel) else nullcontext():
                loss, accuracy = model(batch, progress)
                self._scaler.scale(loss / config.accumulate).backward()
            of_batch = torch.stack([loss.detach(), accuracy, torch.ones_like(accuracy)])
            self._sums += of_batch
            self._recent_sums += of_batch
        if config.max_gradient_norm:
            self._scaler.unscale_(self._optimiser)
            torch.nn.utils.clip_grad_norm_(self.objective.parameters(), config.max_gradient_norm)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        self.step += 1
        if self._is_warm:
            self.core_sharing.add_step(time.perf_counter() - started - (self.waited_seconds - waited_before), frames)
        self._is_warm = True

    def _checked_means(self) -> Figures:
        loss, accuracy, batches = self._sums.tolist()
        weights = torch.stack([tensor.isfinite().all() for tensor in self.objective.state_dict().values()]).all()
        if not all(self._ranks.gather(bool(np.isfinite(loss) and weights))):
            kept = f"The last good checkpoint, {self._last}, is intact. " if self._last.exists() else ""
            raise UserError(f"the loss or the weights became NaN by step {self.step}. {kept}Lower the learning rate.")
        self.objective.check_health()
        return {"loss": loss / batches, "accuracy": accuracy / batches}

    def _log_progress(self) -> None:
        loss, accuracy, batches = self._recent_sums.tolist()
        self._recent_sums.zero_()
        learning_rate = schedules.learning_rate(self.config, self.step - 1, self.steps)
        figures = {"loss": loss / batches, "accuracy": accuracy / batches, "learning_rate": learning_rate}
        if self._progress:
            self._progress.add(self.step, **figures)
        if self._board:
            for name, value in figures.items():
                self._board.add_scalar(f"progress/{name}", value, self.step)

    def _validate_and_keep(self, figures: Figures) -> None:
        """Validate, and keep the weights if they are the best so far, or within `tolerance` of the best."""
        self._ranks.share_buffers(self.objective)
        self.objective.eval()
        figures = {"step": self.step, **figures, **self._validate()}
        self.objective.train()
        lowest = min((earlier.get("valid_eer", 0) for earlier in self.history), default=np.inf)
        figures["kept"] = bool(figures.get("valid_eer", 0) <= lowest * (1 + self.config.tolerance))
        self.history.append(figures)
        if not self._ranks.leads:
            return
        if figures["kept"]:
            write_checkpoint(self._best, {"objective": self.objective.state_dict()})
        shown = {"loss": "loss {:.3f}", "accuracy": "accuracy {:.1%}", "valid_accuracy": "closed-set {:.1%}"}
        shown |= {
            "valid_eer": "validation EER {:.2f}%",
            "valid_min_dcf": "minDCF {:.3f}",
            "averaged": "mean of last {}",
        }
        parts = (text.format(figures[name]) for name, text in shown.items() if name in figures)
        log.info("step %d/%d: %s", self.step, self.steps, ", ".join(parts))
        if self._board:
            for name in figures.keys() - {"step", "kept"}:
                self._board.add_scalar(name, figures[name], self.step)

    def _save(self) -> None:
        if self._progress is None:
            return
        if self._board:
            self._board.flush()  # A resumed run will not log these steps again.
        state = {
            "step": self.step,
            "history": self.history,
            "progress": [dataclasses.astuple(row) for row in self._progress.rows],
            "sums": self._sums,
            "weight_sums": self._weight_sums,
            "objective": self.objective.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "scaler": self._scaler.state_dict(),
        }
        write_checkpoint(self._last, state)

    def _resume(self) -> list[ProgressRow]:
        """Load the last checkpoint, and return the progress up to it."""
        state = read_checkpoint(self._last)
        self.objective.load_state_dict(state["objective"])
        self._optimiser.load_state_dict(state["optimiser"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self.step, self.history, self._weight_sums = state["step"], state["history"], state["weight_sums"]
        self._sums.copy_(state["sums"])
        log.info("Resuming from step %d of %d", self.step, self.steps)
        return [ProgressRow(*row) for row in state.get("progress", [])]

    def _add_to_average(self) -> None:
        for name, tensor in self.objective.state_dict().items():
            if tensor.is_floating_point():
                self._weight_sums[name] = self._weight_sums.get(name, 0) + tensor.cpu().double()

    def run(self) -> None:
        """Train, and leave the chosen checkpoint's weights in the leader's objective."""
        earlier_rows = self._resume() if self._last.is_file() else []
        if self._ranks.leads:
            self._progress = ProgressLog(self._directory, earlier_rows)
            if self._runtime.tensorboard:
                self._board = _summary_writer(self._directory / "tensorboard", self.step + 1)
        validations = sorted(set(np.linspace(0, self.steps, self.config.validations + 1).round().astype(int)) - {0})
        averaged = validations[-self.config.average :]
        self.objective.train()
        batches, saved_at = self.batches(), time.monotonic()
        hidden = None if self._ranks.leads else True
        with tqdm(total=self.steps, initial=self.step, unit="step", disable=hidden, leave=False) as bar:
            while self.step < self.steps:
                self.update(batches)
                bar.update()
                if self.step not in validations and self.step % _STEPS_PER_READING:
                    continue
                means = self._checked_means()
                self._log_progress()
                bar.set_postfix(means, refresh=False)
                if self.step in validations:
                    bar.clear()
                    self._validate_and_keep(means)
                    self._sums.zero_()
                    if self._keep_checkpoint:
                        self._keep_checkpoint(self.step)
                if len(averaged) > 1 and self.step in averaged:
                    self._add_to_average()
                if self.step in validations or time.monotonic() - saved_at >= self._runtime.checkpoint_seconds:
                    self._save()
                    saved_at = time.monotonic()
        if self._weight_sums:
            mean = {name: total / len(averaged) for name, total in self._weight_sums.items()}
            self.objective.load_state_dict(self.objective.state_dict() | mean)
            self._validate_and_keep({"averaged": len(averaged)})
        if self._board:
            self._board.close()
        if self.history and self._ranks.leads:
            self.objective.load_state_dict(read_checkpoint(self._best)["objective"])
