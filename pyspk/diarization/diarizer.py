"""Who spoke when: a model, a segmenter and a clustering, put together."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from pyspk.data.audio import AudioLoader
from pyspk.diarization.channels import AllChannelsLoader, ChannelSettings, split_sides
from pyspk.diarization.clustering import Clustering
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.embedding import embed_windows
from pyspk.diarization.naming import anonymous_names, enrolled_names, voice_samples
from pyspk.diarization.result import Diarized
from pyspk.diarization.segmenters import GivenSegments, Segmenter
from pyspk.diarization.turns import Turn
from pyspk.diarization.windows import Windows
from pyspk.inference.analysis import Analysis, analyse
from pyspk.inference.decision import is_narrowband
from pyspk.inference.extractor import Extractor
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.recogniser import Recogniser
from pyspk.inference.systems import assemble_system
from pyspk.inference.voices import Voice
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.scorers import CosineScorer, PldaScorer, Scorer
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)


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
    model.check_not_replaced()
    return assemble_system(SystemChoice("relation"), model.directory).scorer


class _Sample(NamedTuple):
    """The network's input for one speaker, and what a `Voice` says of its quality."""

    features: Array
    problem: str | None
    narrowband: bool | None


def _voices(extractor: Extractor, samples: Mapping[str, _Sample]) -> dict[str, Voice]:
    embeddings = dict(extractor((cluster, sample.features) for cluster, sample in samples.items()))
    return {
        cluster: Voice(embeddings[cluster], len(own.features), own.problem, own.narrowband)
        for cluster, own in samples.items()
    }


def _without_crosstalk(sides: list[Analysis]) -> list[Analysis]:
    """While another side talks, a second voice on this one is most likely that side's."""
    found = [side.local_speakers for side in sides if side.local_speakers]
    if len(found) < 2:
        return sides
    overlaps = [
        own.overlap * np.prod([1 - other.speech for other in found if other is not own], axis=0) for own in found
    ]
    return [
        replace(side, local_speakers=replace(own, overlap=overlap))
        for side, own, overlap in zip(sides, found, overlaps, strict=True)
    ]


@dataclass
class Diarizer:
    """The speakers whom `recogniser` knows get their names. `progress` shows bars on a terminal."""

    model: LoadedModel
    segmenter: Segmenter
    clustering: Clustering
    recogniser: Recogniser | None = None
    progress: bool = False
    channels: ChannelSettings = field(default_factory=ChannelSettings)

    def __post_init__(self) -> None:
        self._scorer = _scorer(self.model, self.clustering.scoring)
        if self.recogniser:
            self.recogniser.check_can_identify()

    def loader(self, channel: int | None = None) -> AudioLoader:
        """`channel` is one that a segments file names."""
        return AllChannelsLoader(self.model.sample_rate, self.model.channel if channel is None else channel)

    def _with_progress(self, blocks: Iterable[Array]) -> Iterator[Array]:
        with tqdm(desc="finding speech", unit=" s", disable=None if self.progress else True, leave=False) as bar:
            for block in blocks:
                bar.update(round(len(block) / self.model.sample_rate))
                yield block

    def analyse(self, blocks: Iterable[Array]) -> Analysis:
        """Of one channel. Only naming needs the model's own VAD, and the recording's quality."""
        return analyse(
            self._with_progress(blocks),
            self.model.frontend if self.recogniser else replace(self.model.frontend, vad=None),
            speech=self.segmenter.needs_speech_probabilities,
            quality=bool(self.recogniser),
            segmentation=self.segmenter.network,
        )

    def windows(self, analysis: Analysis) -> Windows | None:
        """None if there is no speech."""
        stretches = self.segmenter.stretches(analysis) if len(analysis.features) else []
        return embed_windows(analysis, stretches, self.model.extractor, self.progress) if stretches else None

    def labels(self, windows: Windows, count: SpeakerCount) -> Array:
        return self.clustering.labels(windows, count, self.model.backend, self._scorer)

    def _labels_by_side(self, sides: Sequence[Windows], count: SpeakerCount) -> list[Array]:
        """Each side has its own speakers, and `count` is that of all."""
        if len(sides) == 1:
            return [self.labels(sides[0], count)]
        labels = [self.labels(side, SpeakerCount()) for side in sides]
        found = [np.bincount(own, side.weights) for own, side in zip(labels, sides, strict=True)]
        return [
            own if wanted == own.max() + 1 else self.labels(side, SpeakerCount(wanted, wanted))
            for own, side, wanted in zip(labels, sides, count.shared_out(found), strict=True)
        ]

    def _samples(self, analysis: Analysis, turns: Sequence[Turn]) -> dict[str, _Sample]:
        problem = self.model.decider.quality_problem(analysis.quality) if analysis.quality else None
        narrowband = is_narrowband(analysis.quality, self.model.frontend) if analysis.quality else None
        samples = voice_samples(analysis, turns, self.model.frontend) if turns else {}
        return {cluster: _Sample(features, problem, narrowband) for cluster, features in samples.items()}

    def _known(self, voices: Mapping[str, Voice], recording: str) -> dict[str, str]:
        """The enrolled name of each cluster that has one."""
        assert self.recogniser is not None
        for problem in {voice.problem for voice in voices.values() if voice.problem}:
            log.warning("Speakers stay unnamed: %s %s", recording, problem)
        return enrolled_names({cluster: self.recogniser.identify(voice) for cluster, voice in voices.items()})

    def __call__(self, blocks: Iterator[Array], recording: str, count: SpeakerCount) -> Diarized:
        """From the samples that `loader` gives. `recording` is its name in messages."""
        # Given segments do not say on which side their speech is.
        most_sides = 1 if isinstance(self.segmenter, GivenSegments) else count.most
        sides, notes = split_sides(blocks, self.model.sample_rate, self.channels, most_sides)
        analyses = _without_crosstalk([self.analyse(side) for side in sides])
        spoken = [(analysis, windows) for analysis in analyses if (windows := self.windows(analysis))]
        labels = self._labels_by_side([windows for _, windows in spoken], count) if spoken else []

        turns, samples = list[Turn](), dict[str, _Sample]()
        for side, ((analysis, windows), own_labels) in enumerate(zip(spoken, labels, strict=True)):
            own_turns = self.segmenter.turns(analysis, windows.times, [f"{side}-{label}" for label in own_labels])
            turns += own_turns
            samples |= self._samples(analysis, own_turns)
        if turns and len(samples) < count.least:
            log.warning("%s has too little speech for %d speakers", recording, count.least)

        embed = cache(partial(_voices, self.model.extractor, samples))
        known = self._known(embed(), recording) if self.recogniser else {}
        anonymous = anonymous_names(self.recogniser.enrolments if self.recogniser else ())
        clusters = dict.fromkeys(turn.speaker for turn in sorted(turns))
        names = {cluster: known.get(cluster) or next(anonymous) for cluster in clusters}
        return Diarized(analyses[0].seconds, sorted(turns), names, embed, notes)
