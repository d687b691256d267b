"""Stage 6: each model's back end, cohort, chosen system and calibration."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from pyspk.egs.config import BatchConfig
from pyspk.egs.samplers import ChunkSampler
from pyspk.inference.systems import build_system
from pyspk.kaldi.tables import write_array
from pyspk.kaldi.text_tables import read_table
from pyspk.model.card import ModelCard
from pyspk.recipe.experiment import Experiment
from pyspk.recipe.selection import HeldOut, choose
from pyspk.scoring.backend import Backend
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import COHORT_FILE, SYSTEM_FILE, SystemChoice
from pyspk.scoring.statistics import SpeakerStatistics, labelled_blocks
from pyspk.scoring.vectors import checked_vectors
from pyspk.steps.config import BackendConfig
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
Records = Callable[[], Iterable[tuple[str, Array]]]
_CHUNKS_PER_READ = 256


def systems_of(model: Path, config: BackendConfig) -> list[SystemChoice]:
    has_relation = ModelCard.read(model).network.relation is not None
    choices = [SystemChoice.named(name, config.top) for name in dict.fromkeys(config.systems)]
    return [choice for choice in choices if choice.backend != "relation" or has_relation]


def _chunk_embeddings(experiment: Experiment, model: Path) -> list[tuple[str, Array]]:
    """(speaker, embedding) for chunks drawn from the egs as in training: more, and more varied, than the utterances."""
    import torch

    from pyspk.inference.extractor import Extractor
    from pyspk.training.feeder import Feeder
    from pyspk.training.run import open_training

    config, extractor = experiment.config, Extractor(model, experiment.config.runtime.device)
    frames, rng = config.backend.chunk_frames, np.random.default_rng(config.data.seed)
    torch.manual_seed(config.data.seed)
    arguments = experiment.egs_dir, experiment.data_dir("valid"), config.augment, config.runtime
    with open_training(*arguments, config.features.prepared) as training:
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


def _training_records(experiment: Experiment, name: str) -> tuple[Records, int]:
    if experiment.config.backend.chunks:
        chunks = _chunk_embeddings(experiment, experiment.exp / name)
        return lambda: chunks, len(chunks)
    utt2spk = read_table(experiment.data_dir("train") / "utt2spk")
    archive = experiment.xvectors(name, "train") / "xvector.ark"
    return lambda: ((utt2spk[key], vector) for key, vector in checked_vectors(archive)), len(utt2spk)


def _cohort(records: Records, size: int) -> Array:
    """The mean embedding of each of the speakers who have most."""
    speakers = SpeakerStatistics.gather(labelled_blocks(records()))
    return speakers.means[np.argsort(-speakers.counts, kind="stable")[:size]].astype(np.float32)


def train_backends(experiment: Experiment) -> None:
    config = experiment.config.backend
    for name in experiment.config.models:
        model = experiment.exp / name
        choices = systems_of(model, config)
        records, count = _training_records(experiment, name)
        with_plda = config.lda_dim is not None or any(choice.backend == "plda" for choice in choices)
        backend = Backend.train(records, config.lda_dim, config.shrinkage, with_plda)
        (model / SYSTEM_FILE).unlink(missing_ok=True)
        backend.write(model)
        write_array(model / COHORT_FILE, _cohort(records, config.cohort_size))

        valid = HeldOut.read(experiment, name, "valid")
        scores = {
            c.name: build_system(c, model).score_trials(valid.trials, valid.vectors, valid.vectors) for c in choices
        }
        chosen = choose(scores, config.preferred_system, valid)
        choice = SystemChoice.named(chosen, config.top)
        try:
            choice = dataclasses.replace(choice, calibration=Calibration.fit(scores[chosen], valid.is_target))
        except UserError as error:
            log.warning("%s has no calibration: on the validation speakers, %s", name, error)
        choice.write(model)
        log.info("%s: back end from %d embeddings; it scores with %s", name, count, chosen)
