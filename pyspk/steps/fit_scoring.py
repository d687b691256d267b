"""The step that gives a model its back end, cohort, chosen system and calibration."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from pyspk.egs.config import BatchConfig
from pyspk.egs.samplers import ChunkSampler
from pyspk.inference.systems import build_system
from pyspk.jobs.records import Step
from pyspk.kaldi.tables import write_array
from pyspk.kaldi.text_tables import read_table
from pyspk.model.card import SCORING_FILES, ModelCard, model_identity
from pyspk.scoring.backend import Backend
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import COHORT_FILE, SYSTEM_FILE, SystemChoice
from pyspk.scoring.statistics import SpeakerStatistics, labelled_blocks
from pyspk.scoring.vectors import checked_vectors
from pyspk.steps.config import BackendConfig, Config
from pyspk.steps.held_out import HeldOut, choose, embeddings_digest, embeddings_file
from pyspk.steps.train import TrainingData
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
Records = Callable[[], Iterable[tuple[str, Array]]]
_CHUNKS_PER_READ = 256


def systems_of(model: Path, config: BackendConfig) -> list[SystemChoice]:
    has_relation = ModelCard.read(model).network.relation is not None
    choices = [SystemChoice.named(name, config.top) for name in dict.fromkeys(config.systems)]
    return [choice for choice in choices if choice.backend != "relation" or has_relation]


def _chunk_embeddings(config: Config, model: Path, data: TrainingData) -> list[tuple[str, Array]]:
    """(speaker, embedding) for chunks drawn from the egs as in training: more, and more varied, than the utterances."""
    import torch

    from pyspk.inference.extractor import Extractor
    from pyspk.training.feeder import Feeder
    from pyspk.training.run import open_training

    extractor = Extractor(model, config.runtime.device)
    frames, rng = config.backend.chunk_frames, np.random.default_rng(config.data.seed)
    torch.manual_seed(config.data.seed)
    with open_training(data.egs, data.valid, config.augment, config.runtime, config.features.prepared) as training:
        index = training.egs.index
        unmasked = config.train.augment.model_copy(update={"time_mask": 0, "frequency_mask": 0})
        feeder = Feeder(training.egs, torch.device("cpu"), unmasked, config.augment)
        sampler = ChunkSampler(index, BatchConfig(chunk_frames=(frames, frames)))

        def inputs() -> Iterator[tuple[str, Array]]:
            while True:
                chunks = sampler.draw(rng, _CHUNKS_PER_READ, int(sampler.lengths[0]))
                speakers = [index.speakers[label] for label in index.speaker[chunks.rows]]
                yield from zip(speakers, feeder.features(feeder.load(chunks, rng)).numpy(), strict=True)

        return list(extractor(islice(inputs(), config.backend.chunks)))


def _training_records(config: Config, model: Path, train_data: Path, data: TrainingData) -> Records:
    if config.backend.chunks:
        chunks = _chunk_embeddings(config, model, data)
        return lambda: chunks
    utt2spk = read_table(train_data / "utt2spk")
    return lambda: ((utt2spk[key], vector) for key, vector in checked_vectors(embeddings_file(model, train_data)))


def _cohort(records: Records, size: int) -> Array:
    """The mean embedding of each of the speakers who have most."""
    speakers = SpeakerStatistics.gather(labelled_blocks(records()))
    return speakers.means[np.argsort(-speakers.counts, kind="stable")[:size]].astype(np.float32)


def _calibrated_choice(config: BackendConfig, model: Path, folder: Path, valid: HeldOut) -> SystemChoice:
    """`folder` holds the model's new back end."""
    scores = {choice.name: valid.scores(build_system(choice, model, folder)) for choice in systems_of(model, config)}
    choice = SystemChoice.named(choose(scores, config.preferred_system, valid), config.top)
    try:
        return dataclasses.replace(choice, calibration=Calibration.fit(scores[choice.name], valid.is_target))
    except UserError as error:
        log.warning("%s has no calibration: on the validation speakers, %s", model, error)
        return choice


def fit_scoring(config: Config, egs: Path, train_data: Path, valid_data: Path, model: Path) -> None:
    settings, data = config.backend, TrainingData(egs, valid_data)

    def write(folder: Path) -> None:
        records = _training_records(config, model, train_data, data)
        with_plda = settings.lda_dim is not None or any(name.startswith("plda") for name in settings.systems)
        Backend.train(records, settings.lda_dim, settings.shrinkage, with_plda).write_files(folder)
        write_array(folder / COHORT_FILE, _cohort(records, settings.cohort_size))
        choice = _calibrated_choice(settings, model, folder, HeldOut.read(model, valid_data))
        choice.write(folder)
        log.info("%s scores with %s", model, choice.name)

    inputs = data.digests(config) | {
        "settings": [settings.as_json(), config.train.augment.as_json(), config.data.seed],
        "model": model_identity(model),
        "embeddings": [embeddings_digest(model, part) for part in (train_data, valid_data)],
    }
    step = Step(model, "fit-scoring", outdates=SCORING_FILES, inputs=inputs, editable=[SYSTEM_FILE])
    if not step.skips(f"The back end of {model}"):
        step.run(write)
