"""A model that also tells who spoke when."""

from __future__ import annotations

import dataclasses
import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pyspk.data.audio import AudioLoader
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.hearing import MixingLoader, Spans, Speech, embed_windows, find_speech
from pyspk.diarization.naming import enrolled_names, voice_sample, with_names
from pyspk.diarization.turns import MAX_PAUSE_SECONDS, Turn, turns_from_windows, turns_of_detected_speech
from pyspk.inference.audio_inputs import Audio, name_of, sample_blocks
from pyspk.inference.doubts import Inspection
from pyspk.inference.gallery import Gallery
from pyspk.inference.speaker_model import CANNOT_IDENTIFY, SpeakerModel
from pyspk.inference.systems import assemble_system
from pyspk.inference.voices import Voice
from pyspk.model.card import model_identity
from pyspk.model.parts import unchanging
from pyspk.scoring.backend import Backend
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.scorers import CosineScorer, PldaScorer, Scorer
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

if TYPE_CHECKING:
    from pyspk.diarization.clustering import Clustering

log = logging.getLogger(__name__)
_P_ENROLLED = 0.5


@dataclasses.dataclass(frozen=True)
class Plan:
    """What is the same for all recordings of a batch, checked before any is read."""

    clustering: Clustering
    scorer: Scorer
    gallery: Gallery | None
    max_pause: float
    progress: bool


def _checked_segments(segments: Spans) -> Spans:
    try:
        spans = [(float(start), float(end)) for start, end in segments]
    except (TypeError, ValueError):
        raise UserError("segments must be pairs of a start and an end, in seconds.") from None
    for start, end in spans:
        if not 0 <= start < end:
            raise UserError(f"the segment ({start}, {end}) must start at 0 or later, and end after its start.")
    return spans


class DiarizingModel(SpeakerModel):
    """What `pyspk.load` returns: a `SpeakerModel` with `diarize`."""

    def __init__(self, directory: Path, device: str = "auto", channel: int | None = None) -> None:
        with unchanging(directory):
            super().__init__(directory, device, channel)
            self._backend = Backend.read(directory)

    def diarize(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        num_speakers: int | None = None,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        segments: Spans | None = None,
        enrolments: str | Path | None = None,
        method: str = "centroid",
        scoring: str = "cosine",
        threshold: float | None = None,
        max_pause: float = MAX_PAUSE_SECONDS,
        progress: bool = False,
    ) -> list[Turn]:
        """Who spoke when: turns of (start, end, speaker) in time order, in seconds. Without speech there are none.

        Args:
            audio: One recording. Its channels are mixed, unless the model was loaded with a `channel`.
            sample_rate: That of samples in an array. By default it is the model's own.
            num_speakers: The number of speakers, if it is known.
            min_speakers: The least that it can be.
            max_speakers: The most that it can be.
            segments: The (start, end) of each stretch of speech, to use instead of the speech detector.
            enrolments: A directory of enrolled speakers, who get their names. Others are speaker1, speaker2 and so on.
            method: "centroid", "ahc", "spectral" or "vbx".
            scoring: "cosine", "plda" or "relation", for ahc and spectral.
            threshold: The least score of one speaker, for centroid and ahc. A higher one finds more speakers.
            max_pause: A speaker's pause up to this long is part of their turn. Given `segments` are never joined.
            progress: Show progress bars on a terminal.
        """
        count = SpeakerCount.given(num_speakers, min_speakers, max_speakers)
        spans = None if segments is None else _checked_segments(segments)
        plan = self.plan(enrolments, method, scoring, threshold, max_pause, progress)
        loader = self.loader()
        blocks = sample_blocks(self._one_recording(audio), sample_rate, loader)
        turns = self.diarize_blocks(blocks, name_of(audio), plan, count, spans)
        for note in loader.notes:
            log.info("%s: %s", name_of(audio), note)
        return turns

    def loader(self, channel: int | None = None) -> AudioLoader:
        """`channel` is one that a segments file names."""
        if channel is None and not self._channel_is_chosen:
            return MixingLoader(self.sample_rate)
        return AudioLoader(self.sample_rate, self._frontend.channel if channel is None else channel)

    def plan(
        self,
        enrolments: str | Path | None,
        method: str,
        scoring: str,
        threshold: float | None,
        max_pause: float,
        progress: bool,
    ) -> Plan:
        from pyspk.diarization.clustering import Clustering  # SciPy is slow to import, and verifying needs none.

        if not 0 <= max_pause < math.inf:
            raise UserError(f"the longest pause is a number of seconds from 0 up, not {max_pause}.")
        if enrolments is not None and self._choice.calibration is None:
            raise UserError(CANNOT_IDENTIFY)
        gallery = None if enrolments is None else self._gallery(enrolments)
        return Plan(Clustering(method, scoring, threshold), self._scorer(scoring), gallery, max_pause, progress)

    def _scorer(self, scoring: str) -> Scorer:
        if scoring == "cosine":
            return CosineScorer(self._backend)
        if scoring == "plda":
            if self._backend.plda is None:
                raise UserError(f"{self.directory} has no PLDA. Use cosine scoring, or add one: pyspk train-backend.")
            return PldaScorer(self._backend)
        if self._extractor.card.network.relation is None:
            raise UserError(f"relation scoring needs a relation network, such as exp/relation, not {self.directory}.")
        if self._choice.backend == "relation":
            return self._system.scorer
        if model_identity(self.directory) != self._identity:
            raise UserError(f"{self.directory} was replaced since it was loaded. Load it again.")
        return assemble_system(SystemChoice("relation"), self.directory).scorer

    def diarize_blocks(
        self, blocks: Iterable[Array], name: str, plan: Plan, count: SpeakerCount, segments: Spans | None
    ) -> list[Turn]:
        """As `diarize`, for the samples that `loader` gives. `name` is for messages."""
        # Only naming needs the model's own speech detector, and its doubts about the audio.
        frontend = self._frontend if plan.gallery else dataclasses.replace(self._frontend, vad=None)
        inspection = self._inspector.begin() if plan.gallery else None
        speech = find_speech(inspection.hearing(blocks) if inspection else blocks, frontend, segments, plan.progress)
        if not len(speech.segments):
            return []
        windows = embed_windows(speech, self._extractor, plan.progress)
        if len(windows) < count.least:
            log.warning("%s has too little speech for %d speakers", name, count.least)
        clusters = plan.clustering.labels(windows, count, self._backend, plan.scorer).astype(str).tolist()
        if segments is None:
            turns = turns_of_detected_speech(windows.times, clusters, speech.seconds, plan.max_pause)
        else:
            turns = turns_from_windows(windows.times, clusters)
        if plan.gallery is None:
            return with_names(turns, {})
        known = self._recognise(speech, turns_from_windows(windows.times, clusters), plan.gallery, inspection, name)
        return with_names(turns, known, taken=set(plan.gallery.names))

    def _recognise(
        self, speech: Speech, turns: Sequence[Turn], gallery: Gallery, inspection: Inspection | None, name: str
    ) -> dict[str, str]:
        """The enrolled name of each cluster that has one."""
        if inspection and (doubt := inspection.doubt(len(speech.features), speech.voiced)):
            log.warning("Nobody is named: %s %s", name, doubt)
            return {}
        samples = {
            cluster: voice_sample(speech, [turn for turn in turns if turn.speaker == cluster], self._frontend)
            for cluster in sorted({turn.speaker for turn in turns})
        }
        embeddings = self._extractor((cluster, sample) for cluster, sample in samples.items() if len(sample))
        voices = {cluster: Voice(embedding, len(samples[cluster])) for cluster, embedding in embeddings}
        answers = {cluster: self._identify(gallery, voice, _P_ENROLLED) for cluster, voice in voices.items()}
        return enrolled_names(answers)
