"""The step that gives a model its back end, cohort, chosen system and calibration."""

import dataclasses
import logging
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyspk.data.datadir import AUDIO_TABLES, DataDir
from pyspk.data.entries import has_audio
from pyspk.data.held_out import speakers_of, without_named
from pyspk.data.opening import open_data
from pyspk.data.tools import combine
from pyspk.evaluation.selection import HeldOut, choose, embeddings_digest, embeddings_file
from pyspk.inference.calibrating import ScoredTrials, check_enough_speakers, fit_across_conditions, fit_on_trials
from pyspk.inference.degraded_speech import DegradedSpeech
from pyspk.inference.extractor import Extractor
from pyspk.inference.systems import assemble_system, build_system
from pyspk.jobs.records import Step
from pyspk.kaldi.tables import write_array
from pyspk.kaldi.text_tables import read_table
from pyspk.model.card import SCORING_FILES, ModelCard, model_identity
from pyspk.model.parts import part_digests, read_complete
from pyspk.scoring.backend import OWN_BACKENDS_FILE, Backend
from pyspk.scoring.calibration import Calibration, trial_sides
from pyspk.scoring.choice import COHORT_FILE, SYSTEM_FILE, SystemChoice
from pyspk.scoring.own_backends import fit_own_backends
from pyspk.scoring.statistics import SpeakerStatistics, labelled_blocks
from pyspk.scoring.system import System
from pyspk.scoring.vectors import checked_vectors
from pyspk.steps.train import TrainingData
from pyspk.training.recipe_config import BackendConfig, Config
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest
from pyspk.util.registry import is_import_path

log = logging.getLogger(__name__)
Records = Callable[[], Iterable[tuple[str, Array]]]
_INHERITED = "inherited"
_NEEDED_FILES = {"lda": "transform.mat", "plda": "plda"}
# An inherited calibration is replaced only by one from at least this many speakers.
_FEWEST_TO_RECALIBRATE = 20


def systems_of(model: Path, config: BackendConfig, scoring_files: Path | None = None) -> list[SystemChoice]:
    """Those of the config that the model has the parts for."""
    folder, has_relation = scoring_files or model, ModelCard.read(model).network.relation is not None

    def is_possible(choice: SystemChoice) -> bool:
        fitted = OWN_BACKENDS_FILE if is_import_path(choice.backend) else _NEEDED_FILES.get(choice.backend)
        files = [fitted, choice.norm and COHORT_FILE]
        has_files = all((folder / name).is_file() for name in files if name)
        return has_files and (has_relation or choice.backend != "relation")

    return list(filter(is_possible, (SystemChoice.named(name, config.top) for name in dict.fromkeys(config.systems))))


@dataclass(frozen=True)
class _Fitting:
    config: Config
    egs: Path
    train_data: Path
    valid_data: Path
    model: Path

    def _extractor(self) -> Extractor:
        return Extractor(self.model, self.config.runtime.device)

    def _chunk_embeddings(self) -> list[tuple[str, Array]]:
        """Chunks as training draws them are more, and more varied, than the utterances."""
        from pyspk.training.run import open_training

        config, settings = self.config, self.config.backend
        with open_training(
            self.egs, self.valid_data, config.augment, config.runtime, config.features.prepared
        ) as training:
            chunks = training.chunks(config.train, settings.chunks, settings.chunk_frames, config.data.seed)
            return list(self._extractor()(chunks))

    def _training_records(self) -> Records:
        """Yields (speaker, embedding)."""
        if self.config.backend.chunks:
            chunks = self._chunk_embeddings()
            return lambda: chunks
        utt2spk, archive = read_table(self.train_data / "utt2spk"), embeddings_file(self.model, self.train_data)
        return lambda: ((utt2spk[key], vector) for key, vector in checked_vectors(archive))

    def write_backend(self, folder: Path) -> None:
        """The cohort is the mean embedding of each of the speakers with the most embeddings."""
        settings, records = self.config.backend, self._training_records()
        with_plda = settings.lda_dim is not None or any(name.startswith("plda") for name in settings.systems)
        speakers = SpeakerStatistics.gather(labelled_blocks(records()))
        Backend.train(records, settings.lda_dim, settings.shrinkage, with_plda, speakers).write_files(folder)
        largest = np.argsort(-speakers.counts, kind="stable")[: settings.cohort_size]
        write_array(folder / COHORT_FILE, speakers.means[largest].astype(np.float32))
        if settings.import_paths:
            fit_own_backends(folder, settings.import_paths, records())

    def calibration(self, system: System, backend: Backend, valid: HeldOut, unseen: DataDir) -> Calibration | None:
        """Across conditions if there is audio to put through them, and otherwise on the validation trials."""
        try:
            if ModelCard.read(self.model).frontend.features and has_audio(unseen):
                speech = DegradedSpeech.of(self._extractor(), unseen)
                check_enough_speakers(*speech.speaker_counts())
                return fit_across_conditions(speech, backend, system)
            sides = trial_sides(valid.trials, valid.vectors, valid.vectors, None)
            scored = ScoredTrials.of(valid.trials, valid.scores(system), sides)
            check_enough_speakers(valid.speaker_count, scored.speaker_count)
            return fit_on_trials(scored, (), backend)
        except UserError as error:
            log.warning("%s has no calibration: on the validation speakers, %s", self.model, error)
            return None

    def choose_system(self, folder: Path, valid: HeldOut, parent: Path | None) -> str:
        settings = self.config.backend

        def score_systems() -> dict[str, Array]:
            self.write_backend(folder)
            choices = systems_of(self.model, settings, folder)
            systems = {choice.name: assemble_system(choice, self.model, folder) for choice in choices}
            if parent:
                systems[_INHERITED] = build_system(SystemChoice.read(parent), parent)
            return {name: valid.scores(system) for name, system in systems.items()}

        return choose(score_systems, _INHERITED if parent else settings.preferred_system, valid, parent is not None)

    def inherit(self, parent: Path, folder: Path, valid: HeldOut) -> SystemChoice:
        """The parent's own scoring. It has not seen the training speakers either, so they too can calibrate it."""
        choice = read_complete(parent)
        for name in SCORING_FILES:
            (folder / name).unlink(missing_ok=True)
            if (parent / name).is_file():
                shutil.copyfile(parent / name, folder / name)
        labelled_audio = (*AUDIO_TABLES, "utt2spk", "utt2uniq", "utt2session")
        unseen, train = open_data(self.valid_data), open_data(self.train_data)
        if "wav.scp" in unseen and "wav.scp" in train:
            train = without_named(train, ModelCard.read(parent).speakers)
            unseen = combine([unseen.only(*labelled_audio), train.only(*labelled_audio)])
        if choice.calibration and len(speakers_of(unseen)) < _FEWEST_TO_RECALIBRATE:
            return choice
        calibration = self.calibration(build_system(choice, parent), Backend.read(parent), valid, unseen)
        return dataclasses.replace(choice, calibration=calibration or choice.calibration)

    def write(self, folder: Path, parent: Path | None) -> None:
        valid = HeldOut.read(self.model, self.valid_data)
        name = self.choose_system(folder, valid, parent)
        if parent and name == _INHERITED:
            choice = self.inherit(parent, folder, valid)
        else:
            choice = SystemChoice.named(name, self.config.backend.top)
            system = assemble_system(choice, self.model, folder)
            choice = dataclasses.replace(
                choice, calibration=self.calibration(system, Backend.read(folder), valid, open_data(self.valid_data))
            )
        dataclasses.replace(choice, parts=part_digests(self.model, folder)).write(folder)
        log.info("%s scores with %s%s", self.model, choice.name, ", as it came" if name == _INHERITED else "")


def fit_scoring(config: Config, egs: Path, train_data: Path, valid_data: Path, model: Path) -> None:
    """A copy of the initial model keeps that one's scoring, unless the validation speakers show a better one."""
    init = config.train.init
    parent = init if init and model_identity(init) == model_identity(model) else None
    augmentation = [config.train.augment.as_json(), config.train.audio_augment]
    inputs = TrainingData(egs, valid_data).digests(config) | {
        "settings": [config.backend.as_json(), config.backend.import_paths, augmentation, config.data.seed],
        "model": [model_identity(model), parent and content_digest(*(parent / name for name in SCORING_FILES))],
        "embeddings": [embeddings_digest(model, part) for part in (train_data, valid_data)],
    }
    step = Step(model, "fit-scoring", outdates=SCORING_FILES, inputs=inputs, editable=[SYSTEM_FILE])
    if not step.skips(f"The back end of {model}"):
        fitting = _Fitting(config, egs, train_data, valid_data, model)
        step.run(lambda folder: fitting.write(folder, parent))
