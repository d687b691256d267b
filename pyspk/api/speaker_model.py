"""What `pyspk.load` returns."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.segmenters import GivenSegments, SileroSegmenter, Spans
from pyspk.diarization.turns import MAX_PAUSE_SECONDS, Turn
from pyspk.inference.audio_inputs import Audio, as_recordings, is_list_of_recordings, name_of, sample_blocks
from pyspk.inference.decision import Identification, Verification
from pyspk.inference.enrolments import Enrolments
from pyspk.inference.gallery import Gallery
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.voices import Voice
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)


class SpeakerModel:
    """Audio is a path, the bytes of a file, an open file, or samples at `sample_rate` (by default the model's own)."""

    def __init__(self, model: LoadedModel) -> None:
        self._model, self.directory = model, model.directory
        self._last_gallery: tuple[tuple[int, ...], Gallery] | None = None

    @property
    def sample_rate(self) -> int:
        return self._model.sample_rate

    def _recordings(self, audio: Audio | Sequence[Audio]) -> list[Audio]:
        return as_recordings(audio, channel_is_chosen=self._model.channel is not None)

    def _one_recording(self, audio: Audio) -> Audio:
        if is_list_of_recordings(audio):
            raise UserError("one recording is tested at a time, not a list of them.")
        return self._recordings(audio)[0]

    def features(self, audio: Audio, sample_rate: int | None = None) -> Array:
        """The network's input, (voiced frames, dim), which is also that of the ONNX export."""
        return self._model.network_input(audio, sample_rate)[0]

    def embed(self, audio: Audio | Sequence[Audio], sample_rate: int | None = None) -> Array:
        """One recording gives (dim,), and a list gives (n, dim)."""
        embeddings = self._model.embeddings(self._recordings(audio), sample_rate)
        return np.array(embeddings) if is_list_of_recordings(audio) else embeddings[0]

    def verify(
        self, a: Audio | Sequence[Audio], b: Audio, sample_rate: int | None = None, p_target: float = 0.5
    ) -> Verification:
        """Is `b` spoken by the speaker of `a`? `p_target` is how likely that is beforehand."""
        *enrolled, tested = self._model.voices([*self._recordings(a), self._one_recording(b)], sample_rate)
        return self._model.decider.verify(enrolled, tested, p_target)

    def enroll(
        self, enrolments: str | Path, name: str, audio: Audio | Sequence[Audio], sample_rate: int | None = None
    ) -> int:
        """Add recordings of `name` to a directory of enrolments. Returns how many that speaker now has."""
        voices = self._model.voices(self._recordings(audio), sample_rate)
        for problem in filter(None, (voice.problem for voice in voices)):
            log.warning("%s, so %s may not be recognised", problem, name)
        return Enrolments(Path(enrolments), self._model.identity).add(name, voices)

    def _gallery(self, enrolments: str | Path) -> Gallery:
        """The enrolled speakers are prepared once, and again only when they change."""
        version, cached = Enrolments(Path(enrolments)).version(), self._last_gallery
        if cached is None or cached[0] != version:
            self._last_gallery = cached = version, self._model.gallery(Path(enrolments))
        return cached[1]

    def identify(
        self, enrolments: str | Path, audio: Audio, sample_rate: int | None = None, p_target: float = 0.5
    ) -> Identification:
        """Which enrolled speaker is this, if any? `p_target` is how likely it is to be one of them."""
        gallery = self._gallery(enrolments)
        [voice] = self._model.voices([self._one_recording(audio)], sample_rate)
        return self._model.decider.identify(gallery, voice, p_target)

    def identify_embedding(
        self, enrolments: str | Path, embedding: Array, frames: int, p_target: float = 0.5
    ) -> Identification:
        """As `identify`, for this model's embedding (dim,) of `frames` frames of speech."""
        return self._model.decider.identify(self._gallery(enrolments), Voice(embedding, frames), p_target)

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
        from pyspk.diarization.clustering import Clustering  # SciPy is slow to import, and verifying needs none.
        from pyspk.diarization.diarizer import Diarizer

        count = SpeakerCount.given(num_speakers, min_speakers, max_speakers)
        segmenter = SileroSegmenter(max_pause) if segments is None else GivenSegments.checked(segments)
        gallery = None if enrolments is None else self._gallery(enrolments)
        diarizer = Diarizer(self._model, segmenter, Clustering(method, scoring, threshold), gallery, progress)
        loader = diarizer.loader()
        turns = diarizer(sample_blocks(self._one_recording(audio), sample_rate, loader), name_of(audio), count)
        for note in loader.notes:
            log.info("%s: %s", name_of(audio), note)
        return turns
