"""One training, from egs to a model directory."""

import dataclasses
import logging
import platform
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from pyspk.egs.audio import SpeedPerturbed
from pyspk.egs.opening import open_diagnostic_egs, open_egs
from pyspk.egs.store import Egs, Padded, with_copies, without_speakers_of
from pyspk.features.augment_config import AugmentConfig
from pyspk.features.frontend import PREPARED, Frontend
from pyspk.jobs.outputs import Outputs
from pyspk.jobs.ranks import usable_cores
from pyspk.model.card import CLASSIFIER_FILE, ModelCard, model_identity
from pyspk.model.own_classes import SOURCES_KEY
from pyspk.model.weights import save_model, write_tensors
from pyspk.nn.devices import choose_device
from pyspk.nn.embedder import KALDI_MAX_CHUNK, KALDI_MIN_CHUNK
from pyspk.nn.network import Network
from pyspk.training import starting
from pyspk.training.checkpoints import LAST_CHECKPOINT, keep_as_model
from pyspk.training.chunks import augmented_chunks
from pyspk.training.config import LoopConfig, MetaConfig, RuntimeConfig, TrainConfig
from pyspk.training.directory import claim_directory, note_history
from pyspk.training.feeder import Feeder
from pyspk.training.loop import Figures, Trainer
from pyspk.training.objectives import Objective, build_objective
from pyspk.training.projection import with_projection
from pyspk.training.ranks import Ranks, joined_ranks
from pyspk.training.validation import OpenSetValidator, closed_set_accuracy
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest, digest
from pyspk.util.own_code import source_digests
from pyspk.util.version import __version__

log = logging.getLogger(__name__)


@dataclass
class Training:
    """The data and processes that one or more models are trained with."""

    stored_egs: Egs
    diagnostic_egs: Egs | None
    validator: OpenSetValidator | None
    augment: AugmentConfig
    runtime: RuntimeConfig
    device: torch.device
    ranks: Ranks

    @property
    def feature_dim(self) -> int:
        return _feature_dim(self.stored_egs)

    def egs(self, config: LoopConfig) -> Egs:
        """As this training sees them: with its speeds and copies, and padded if it asks for that."""
        egs, augment, changes = self.stored_egs, config.own_augment(self.augment), config.audio_augment
        if not egs.is_waveform:
            speeds = augment.all_speeds if "speeds" in changes else None
            egs = with_copies(egs, speeds, augment.copies if "copies" in changes else None)
        elif len(augment.all_speeds) > 1:
            egs = SpeedPerturbed(egs, augment.all_speeds)
        return Padded(egs, config.batch.chunk_frames[1]) if config.batch.pad else egs

    def chunks(self, config: LoopConfig, count: int, frames: int, seed: int) -> Iterator[tuple[str, Array]]:
        """Yield (speaker, features (frames, dim)), augmented as in that training. No utterance is padded."""
        unpadded = config.model_copy(update={"batch": config.batch.model_copy(update={"pad": False})})
        audio_augment = config.own_augment(self.augment)
        return augmented_chunks(self.egs(unpadded), config.augment, audio_augment, count, frames, seed)

    def train_encoder(self, config: TrainConfig, target: Path) -> None:
        torch.manual_seed(config.seed)
        if config.init is None:
            network = starting.new_network(config.network, self.stored_egs.frontend, self.feature_dim)
        else:
            network = starting.load_initial(config.init, self.feature_dim, ",".join(config.network.import_paths))
        self._train(network, config, config.init, target)

    def train_head(self, head: str, config: MetaConfig, init: Path, target: Path, trusted: str = "") -> None:
        torch.manual_seed(config.seed)
        network = starting.meta_network(starting.load_initial(init, self.feature_dim, trusted), head, config)
        self._train(network, config, init, target)

    def _frontend(self, init: Path | None) -> Frontend:
        """The egs' own, with the initial model's feature settings if the egs do not know theirs."""
        frontend = self.stored_egs.frontend
        if init is None:
            return frontend
        initial = ModelCard.read(init).frontend
        if frontend.features is None:
            return dataclasses.replace(frontend, features=initial.features) if frontend.vad else frontend
        other_features = initial.features not in (None, frontend.features)
        other_cmn = initial != PREPARED and initial.cmn_window != frontend.cmn_window
        if other_features or other_cmn:
            raise UserError(
                f"{init} was trained with other feature or CMN settings than these egs have. "
                f"Pack egs for it: steps/get_egs.sh --set train.init={init} DATA EGS."
            )
        return frontend

    def _record(self, config: LoopConfig, init: Path | None, objective: Objective) -> Figures:
        """What training.json says before training. Its fingerprint covers all that is not in `config`."""
        egs, validator, files = objective.feeder.egs, self.validator, config.files()
        fingerprint = digest(
            init and model_identity(init),
            [egs.identity, egs.frontend.as_json(), validator and validator.identity, self.ranks.size],
            egs.is_waveform and config.own_augment(self.augment).fingerprint(),
            *map(content_digest, files),
        )
        versions = {"pyspk": __version__, "torch": torch.__version__, "python": platform.python_version()}
        hardware = {"device": self.device.type, "dtype": str(objective.dtype), "ranks": self.ranks.size}
        record = {"fingerprint": fingerprint, "config": config.as_json(), "environment": versions | hardware}
        sources = source_digests([config.as_json(), objective.network.config.as_json(), egs.frontend.as_json()])
        return record | {SOURCES_KEY: sources} if sources else record

    def _validate(self, objective: Objective) -> Figures:
        figures = self.validator(objective.network, self.ranks) if self.validator else {}
        accuracy = closed_set_accuracy(objective, self.diagnostic_egs) if self.diagnostic_egs else None
        return figures if accuracy is None else figures | {"valid_accuracy": accuracy}

    def _embedding_network(self, objective: Objective) -> Network:
        """The trained network, with a projection for its last layer if the config asks for one."""
        config = objective.config
        if not isinstance(config, TrainConfig) or config.projection is None:
            return objective.network
        chunks = self.chunks(config, config.projection.chunks, config.projection.chunk_frames, config.seed)
        return with_projection(objective.network, chunks, config.projection, objective.dtype)

    def _card(self, network: Network, speakers: list[str], frontend: Frontend, init: Path | None) -> ModelCard:
        min_chunk = ModelCard.read(init).min_chunk if init else max(KALDI_MIN_CHUNK, network.context)
        return ModelCard(network.config, self.feature_dim, frontend, min_chunk, KALDI_MAX_CHUNK, speakers)

    def _save(self, objective: Objective, card: ModelCard, target: Path) -> None:
        network = self._embedding_network(objective)
        with Outputs(target, "model").writing() as folder:
            if objective.classifier is not None and network is objective.network:
                write_tensors(folder / CLASSIFIER_FILE, objective.classifier.state_dict())
            save_model(folder, dataclasses.replace(card, network=network.config), network.state_dict())

    def _train(self, network: Network, config: LoopConfig, init: Path | None, target: Path) -> None:
        egs = self.egs(config)
        speakers = egs.index.speakers
        card = self._card(network, speakers, self._frontend(init), init)
        feeder = Feeder(egs, self.device, config.augment, config.own_augment(self.augment), self.runtime.resident)
        objective = build_objective(network, feeder, config)
        record = self._record(config, init, objective)
        finished = self.ranks.from_leader(lambda: claim_directory(target, record, config))
        if finished:
            log.info("%s is already trained with these settings and data", target)
            return

        if init is not None and objective.classifier is not None and not (target / LAST_CHECKPOINT).is_file():
            is_inherited = starting.inherit_classifier(objective.classifier, init, speakers)
            if not is_inherited and config.steps != 0:
                starting.centre_classifier(objective)
        keeps = self.runtime.keep_checkpoints and self.ranks.leads
        keep = partial(keep_as_model, target, card, network) if keeps else None
        trainer = Trainer(objective, partial(self._validate, objective), target, self.runtime, self.ranks, keep)
        millions = sum(parameter.numel() for parameter in network.parameters()) / 1e6
        log.info(
            f"Training {target.name} ({network.config.encoder}, {millions:.2f} M parameters) with {config.loss.name} "
            f"on {len(speakers)} speakers: {trainer.steps} steps on {self.device} in {objective.dtype}"
        )
        with closing(trainer.core_sharing):
            trainer.run()
            if self.ranks.leads:
                note_history(target, trainer.history)
                self._save(objective, card, target)
        self.ranks.gather(None)


def _feature_dim(egs: Egs) -> int:
    return egs.frontend.audio_options().dim if egs.is_waveform else egs.dim


@contextmanager
def open_training(
    egs_dir: Path, valid_data: Path | None, augment: AugmentConfig, runtime: RuntimeConfig, prepared: bool = False
) -> Iterator[Training]:
    """`prepared` says that the validation features, and all later ones, need no CMN or VAD."""
    device = choose_device(runtime.device)
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))  # torch ignores a container's CPU quota.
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
        yield Training(egs, open_diagnostic_egs(egs_dir), validator, augment, runtime, device, ranks)
