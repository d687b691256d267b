"""One training, from egs to a model directory."""

import dataclasses
import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from pyspk.egs.audio import SpeedPerturbed
from pyspk.egs.opening import open_diagnostic_egs, open_egs
from pyspk.egs.store import Egs, without_speakers_of
from pyspk.features.augment_config import AugmentConfig
from pyspk.features.frontend import PREPARED, Frontend
from pyspk.model.card import CARD_FILE, CLASSIFIER_FILE, TRAINING_FILE, ModelCard, model_identity
from pyspk.model.weights import save_model, write_tensors
from pyspk.nn.devices import choose_device
from pyspk.nn.embedder import KALDI_MAX_CHUNK, KALDI_MIN_CHUNK
from pyspk.nn.network import Network
from pyspk.training import starting
from pyspk.training.config import LoopConfig, MetaConfig, RuntimeConfig, TrainConfig
from pyspk.training.feeder import Feeder
from pyspk.training.loop import Figures, Trainer
from pyspk.training.objectives import build_objective
from pyspk.training.ranks import Ranks, joined_ranks
from pyspk.training.validation import OpenSetValidator, closed_set_accuracy
from pyspk.util.errors import UserError
from pyspk.util.files import digest, move_aside, read_json, write_json
from pyspk.util.version import __version__

log = logging.getLogger(__name__)


@dataclass
class Training:
    """The data and processes that one or more models are trained with."""

    egs: Egs
    diagnostic_egs: Egs | None
    validator: OpenSetValidator | None
    waveform_augment: AugmentConfig
    runtime: RuntimeConfig
    device: torch.device
    ranks: Ranks

    @property
    def feature_dim(self) -> int:
        return _feature_dim(self.egs)

    def train_encoder(self, config: TrainConfig, target: Path) -> None:
        torch.manual_seed(config.seed)
        if config.init is None:
            network = Network(config.network, self.feature_dim)
        else:
            network = starting.load_initial(config.init, self.feature_dim, config.network.encoder)
        self._train(network, config, config.init, target)

    def train_head(self, head: str, config: MetaConfig, init: Path, target: Path, trusted: str = "") -> None:
        torch.manual_seed(config.seed)
        network = starting.meta_network(starting.load_initial(init, self.feature_dim, trusted), head, config)
        if head == "relation":
            config = config.model_copy(update={"loss": config.loss.model_copy(update={"name": "relation"})})
        self._train(network, config, init, target)

    def _frontend(self, init: Path | None) -> Frontend:
        """The egs' own, with the initial model's feature settings if the egs do not know theirs."""
        frontend = self.egs.frontend
        initial = ModelCard.read(init).frontend if init else frontend
        if frontend.features is None:
            return dataclasses.replace(frontend, features=initial.features) if frontend.vad else frontend
        if initial.features not in (None, frontend.features) or initial.cmn_window != frontend.cmn_window:
            log.warning("%s was trained with other feature or CMN settings than these egs have", init)
        return frontend

    def _claim(self, target: Path, record: Figures, config: LoopConfig) -> bool:
        """Make `target` this training's directory, keeping what an earlier run of it left. True if that finished."""
        earlier = read_json(target / TRAINING_FILE) if (target / TRAINING_FILE).is_file() else {}
        if earlier.get("fingerprint") == record["fingerprint"] and _same_settings(config, earlier["config"], target):
            return (target / CARD_FILE).is_file()
        if (target / CARD_FILE).is_file() or (earlier and (target / "checkpoints").exists()):
            move_aside(target)
        elif not earlier and target.is_dir() and any(not path.name.startswith(".") for path in target.iterdir()):
            raise UserError(f"{target} already holds other files. Choose a new or empty directory for the model.")
        write_json(target / TRAINING_FILE, record)
        return False

    def _train(self, network: Network, config: LoopConfig, init: Path | None, target: Path) -> None:
        if init is not None and target.resolve() in (init.resolve(), *init.resolve().parents):
            raise UserError(f"{target} holds the initial model. Choose another directory for the new one.")
        egs, ranks, settings = self.egs, self.ranks, config.as_json()
        feeder = Feeder(egs, self.device, config.augment, self.waveform_augment, self.runtime.resident)
        objective = build_objective(network, feeder, config)
        if init is not None and objective.classifier is not None:
            starting.inherit_classifier(objective.classifier, init, egs.index.speakers)
        fingerprint = digest(
            init and model_identity(init),
            [egs.identity, egs.frontend.as_json(), self.validator and self.validator.identity, ranks.size],
            egs.is_waveform and self.waveform_augment.as_json(),
        )
        versions = {"pyspk": __version__, "torch": torch.__version__, "python": platform.python_version()}
        hardware = {"device": self.device.type, "dtype": str(objective.dtype), "ranks": ranks.size}
        record = {"fingerprint": fingerprint, "config": settings, "environment": versions | hardware}
        if ranks.gather(ranks.leads and self._claim(target, record, config))[0]:
            log.info("%s is already trained with these settings and data", target)
            return

        def validate() -> Figures:
            accuracy = closed_set_accuracy(objective, self.diagnostic_egs) if self.diagnostic_egs else None
            figures = self.validator(network, ranks) if self.validator else {}
            return figures if accuracy is None else figures | {"valid_accuracy": accuracy}

        trainer = Trainer(objective, validate, target, self.runtime, ranks)
        log.info(
            "Training %s (%s, %.2f M parameters) with %s on %d speakers: %d steps on %s in %s",
            *(target.name, network.config.encoder, sum(p.numel() for p in network.parameters()) / 1e6),
            *(config.loss.name, len(egs.index.speakers), trainer.steps, self.device, objective.dtype),
        )
        trainer.run()
        if ranks.leads:
            write_json(target / TRAINING_FILE, record | {"history": trainer.history})
            if objective.classifier is not None:
                write_tensors(target / CLASSIFIER_FILE, objective.classifier.state_dict())
            chunk_sizes = max(KALDI_MIN_CHUNK, network.context), KALDI_MAX_CHUNK
            card = ModelCard(network.config, self.feature_dim, self._frontend(init), *chunk_sizes, egs.index.speakers)
            save_model(target, card, network.state_dict())
        ranks.gather(None)


def _same_settings(config: LoopConfig, stored: Figures, target: Path) -> bool:
    """Parsing gives a default to any key that is newer than the stored run. `init` is compared by content elsewhere."""
    earlier = type(config).parse(stored, target / TRAINING_FILE)
    return earlier.as_json() | {"init": None} == config.as_json() | {"init": None}


def _feature_dim(egs: Egs) -> int:
    return egs.frontend.audio_options().dim if egs.is_waveform else egs.dim


@contextmanager
def open_training(
    egs_dir: Path, valid_data: Path | None, augment: AugmentConfig, runtime: RuntimeConfig, prepared: bool = False
) -> Iterator[Training]:
    """`prepared` says that the validation features, and all later ones, need no CMN or VAD."""
    device = choose_device(runtime.device)
    torch.backends.cudnn.benchmark = True  # Chunks have a few fixed lengths.
    with joined_ranks(device) as ranks:
        if not ranks.leads:
            logging.getLogger("pyspk").setLevel(logging.ERROR)
        egs, validator = open_egs(egs_dir), None
        if prepared:
            egs.frontend = PREPARED
        if valid_data is None:
            log.info("Without --valid-data there is no validation EER, and the last checkpoint is kept")
        else:
            validator = OpenSetValidator(valid_data, egs.frontend, _feature_dim(egs))
            before, egs = len(egs.index.speakers), without_speakers_of(egs, validator.data)
            if left_out := before - len(egs.index.speakers):
                log.info("Left %d validation speakers out of the egs", left_out)
            if not egs.index.utterances:
                log.warning("These egs have no ids, so validation speakers may be among them and flatter the EER")
        if len(egs.index.speakers) < 2:
            raise UserError(f"{egs_dir} has fewer than two speakers to train on, validation speakers apart.")
        if egs.is_waveform and len(augment.all_speeds) > 1:
            egs = SpeedPerturbed(egs, augment.all_speeds)
        yield Training(egs, open_diagnostic_egs(egs_dir), validator, augment, runtime, device, ranks)
