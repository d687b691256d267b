"""Who spoke when: a model, a segmenter and a clustering, put together."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tqdm import tqdm

from pyspk.data.audio import AudioLoader
from pyspk.diarization.clustering import Clustering
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.embedding import embed_windows
from pyspk.diarization.naming import recognise, with_names
from pyspk.diarization.segmenters import Segmenter
from pyspk.diarization.turns import Turn, turns_from_windows
from pyspk.inference.analysis import Analysis, analyse
from pyspk.inference.gallery import Gallery
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.systems import assemble_system
from pyspk.model.card import model_identity
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.scorers import CosineScorer, PldaScorer, Scorer
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)


class _MixingLoader(AudioLoader):
    """Mixes all channels, because a call often has one speaker on each."""

    def note_conversions(self, rate: int, channels: int, channel: int | None = None) -> None:
        super().note_conversions(rate, 1)
        if channels > 1:
            self.notes["with several channels, which were mixed"] += 1

    def pick_channel(self, samples: Array, channel: int | None = None) -> Array:
        return samples.mean(axis=1) if samples.shape[1] > 1 else samples[:, 0]


def _scorer(model: LoadedModel, scoring: str) -> Scorer:
    if scoring == "cosine":
        return CosineScorer(model.backend)
    if scoring == "plda":
        if model.backend.plda is None:
            raise UserError(f"{model.directory} has no PLDA. Use cosine scoring, or add one: pyspk train-backend.")
        return PldaScorer(model.backend)
    if model.card.network.relation is None:
        raise UserError(f"relation scoring needs a relation network, such as exp/relation, not {model.directory}.")
    if model.choice.backend == "relation":
        return model.system.scorer
    if model_identity(model.directory) != model.identity:
        raise UserError(f"{model.directory} was replaced since it was loaded. Load it again.")
    return assemble_system(SystemChoice("relation"), model.directory).scorer


@dataclass
class Diarizer:
    """The speakers of `gallery` get their names. `progress` shows bars on a terminal."""

    model: LoadedModel
    segmenter: Segmenter
    clustering: Clustering
    gallery: Gallery | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        self.scorer = _scorer(self.model, self.clustering.scoring)

    def loader(self, channel: int | None = None) -> AudioLoader:
        """`channel` is one that a segments file names."""
        channel, rate = self.model.channel if channel is None else channel, self.model.sample_rate
        return _MixingLoader(rate) if channel is None else AudioLoader(rate, channel)

    def _with_progress(self, blocks: Iterable[Array]) -> Iterator[Array]:
        with tqdm(desc="finding speech", unit=" s", disable=None if self.progress else True, leave=False) as bar:
            for block in blocks:
                bar.update(round(len(block) / self.model.sample_rate))
                yield block

    def analyse(self, blocks: Iterable[Array]) -> Analysis:
        """Only naming needs the model's own VAD, and the recording's quality."""
        frontend = self.model.frontend if self.gallery else dataclasses.replace(self.model.frontend, vad=None)
        speech, quality = self.segmenter.needs_speech_probabilities, self.model.decider.needs_quality
        return analyse(self._with_progress(blocks), frontend, speech=speech, quality=quality and bool(self.gallery))

    def __call__(self, blocks: Iterable[Array], name: str, count: SpeakerCount) -> list[Turn]:
        """From the samples that `loader` gives. `name` is for messages."""
        analysis = self.analyse(blocks)
        segments = self.segmenter.segments(analysis)
        if not len(segments) or not len(analysis.features):
            return []
        windows = embed_windows(analysis, segments, self.model.extractor, self.progress)
        if len(windows) < count.least:
            log.warning("%s has too little speech for %d speakers", name, count.least)
        clusters = self.clustering.labels(windows, count, self.model.backend, self.scorer).astype(str).tolist()
        turns = self.segmenter.turns(analysis, windows.times, clusters)
        if self.gallery is None:
            return with_names(turns, {})
        known = recognise(self.model, self.gallery, analysis, turns_from_windows(windows.times, clusters), name)
        return with_names(turns, known, taken=set(self.gallery.names))
