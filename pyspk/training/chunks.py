"""Chunks of the egs as training sees them, for fitting a projection or a back end."""

from collections.abc import Iterator

import numpy as np
import torch

from pyspk.egs.config import BatchConfig
from pyspk.egs.samplers import ChunkSampler
from pyspk.egs.store import Egs
from pyspk.features.augment_config import AugmentConfig
from pyspk.training.config import FeatureAugmentConfig
from pyspk.training.feeder import Feeder
from pyspk.util.arrays import Array

_CHUNKS_PER_READ = 256


def augmented_chunks(
    egs: Egs, augment: FeatureAugmentConfig, waveform_augment: AugmentConfig, count: int, frames: int, seed: int
) -> Iterator[tuple[str, Array]]:
    """Yield (speaker, features (frames, dim)). Masks are left out: no recording has them."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    unmasked = augment.model_copy(update={"time_mask": 0, "frequency_mask": 0})
    feeder = Feeder(egs, torch.device("cpu"), unmasked, waveform_augment)
    sampler = ChunkSampler(egs.index, BatchConfig(chunk_frames=(frames, frames)))
    for done in range(0, count, _CHUNKS_PER_READ):
        chunks = sampler.draw(rng, _CHUNKS_PER_READ, int(sampler.lengths[0]))
        speakers = [egs.index.speakers[label] for label in egs.index.speaker[chunks.rows]]
        features = feeder.features(feeder.load(chunks, rng)).numpy()
        yield from list(zip(speakers, features, strict=True))[: count - done]
