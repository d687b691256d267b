"""The steps that train an x-vector or a meta-learned head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyspk.data.entries import data_digest
from pyspk.data.opening import open_data
from pyspk.egs.opening import egs_files
from pyspk.features.augment import sound_files
from pyspk.jobs.ranks import restart_under_torchrun
from pyspk.jobs.records import Step
from pyspk.model.card import model_identity
from pyspk.training.config import LoopConfig
from pyspk.training.directory import earlier_ranks, has_model
from pyspk.training.recipe_config import PRETRAIN_SUFFIX, Config
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest, stat_digest

if TYPE_CHECKING:
    from pyspk.training.run import Training


@dataclass(frozen=True)
class TrainingData:
    egs: Path
    valid: Path | None = None

    def digests(self, config: Config) -> dict[str, Any]:
        valid = self.valid and [data_digest(open_data(self.valid)), content_digest(self.valid / "trials")]
        augmentation = [config.augment.as_json(), stat_digest(sound_files(config.augment))]
        egs = [stat_digest(egs_files(self.egs.resolve())), config.features.prepared]
        return {"egs": egs, "validation data": valid, "augmentation": augmentation}


def _files_digest(phase: LoopConfig, config: Config) -> list[str]:
    """Of what the phase's own objective and augmentation read."""
    sounds = sound_files(phase.own_augment(config.augment)) if phase.audio_augment else []
    return [content_digest(*phase.files()), stat_digest(sounds)]


def _train_unless_done(
    config: Config,
    data: TrainingData,
    init: Path | None,
    model: Path,
    phases: Sequence[LoopConfig],
    processes: int,
    train: Callable[["Training"], None],
    earlier_phases: Sequence[Path] = (),
) -> None:
    """The record saves importing torch. Training then compares the data by content, and may still keep the model."""
    for needed in filter(None, (data.egs, data.valid, init)):
        if needed.resolve().is_relative_to(model.resolve()):
            raise UserError(f"{model} holds {needed}, which training reads. Choose another directory for the model.")
    inputs = data.digests(config) | {
        "settings": [[phase.as_json() for phase in phases], processes],
        "initial model": init and model_identity(init),
        "other files": [_files_digest(phase, config) for phase in phases],
    }
    step = Step(model, "train", inputs=inputs)
    if all(map(has_model, (*earlier_phases, model))) and step.skips():
        return
    restart_under_torchrun(processes)
    from pyspk.training.run import open_training

    with open_training(data.egs, data.valid, config.augment, config.runtime, config.features.prepared) as training:
        train(training)
    step.run(lambda _folder: None)


def train_xvector(config: Config, data: TrainingData, model: Path, gpus: int | None = None) -> None:
    """With a `finetune` section, the first phase goes to MODEL_pretrain. `gpus` is by default what it was before."""
    second_phase = config.finetune_phase()
    first_model = Path(f"{model.resolve()}{PRETRAIN_SUFFIX}") if second_phase else model
    projected = Path(f"{model.resolve()}{config.first_phase_suffix}")

    def train(training: "Training") -> None:
        if second_phase is None:
            training.train_encoder(config.train, model)
        else:
            training.train_encoder(config.train.model_copy(update={"projection": None}), first_model)
            if config.train.projection:  # For a fair comparison. The second phase needs the layers that this replaces.
                training.train_encoder(config.train.model_copy(update={"init": first_model, "steps": 0}), projected)
            training.train_encoder(second_phase.model_copy(update={"init": first_model}), model)

    phases = [config.train, *filter(None, [second_phase])]
    processes, earlier_phases = gpus or earlier_ranks(first_model), [first_model, projected] if second_phase else []
    _train_unless_done(config, data, config.train.init, model, phases, processes, train, earlier_phases)


def train_meta(config: Config, head: str, data: TrainingData, init: Path, model: Path, gpus: int | None = None) -> None:
    def train(training: "Training") -> None:
        training.train_head(head, config.head(head), init, model, trusted=",".join(config.import_paths))

    _train_unless_done(config, data, init, model, [config.head(head)], gpus or earlier_ranks(model), train)
