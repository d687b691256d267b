"""What `pyspk.load` returns."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pyspk.api.checks import PathLike, integer, numbers
from pyspk.api.diarization import Diarization
from pyspk.api.embedding import Embedding
from pyspk.data.audio import AudioError
from pyspk.data.opening import open_data
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.network_source import load_network
from pyspk.diarization.segmenters import GivenSegments, Spans, checked_segments, segmenter_for
from pyspk.inference.audio_inputs import Audio, as_recordings, is_list_of_recordings, name_of, sample_blocks
from pyspk.inference.decision import Identification, Verification
from pyspk.inference.enrolments import new_name
from pyspk.inference.labelled_voices import embedding_size, voice_of_embedding, voices_by_speaker
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.recogniser import CANDIDATES, EnrolmentReport, Recogniser, Sourced
from pyspk.inference.voices import Voice
from pyspk.model.parts import unchanging
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

if TYPE_CHECKING:
    from pyspk.nn.network import Network

log = logging.getLogger(__name__)
_DIRECTORIES_IN_MEMORY = 16

Speech = Audio | Embedding


def _source(speech: Speech) -> str:
    if isinstance(speech, Embedding):
        return speech.source
    return os.fspath(speech) if isinstance(speech, str | os.PathLike) else ""


class SpeakerModel:
    """Audio is a path, the bytes of a file, an open file, or samples at `sample_rate` (by default the model's own)."""

    def __init__(self, model: LoadedModel) -> None:
        self._model, self.directory = model, model.directory
        self._recognisers = lru_cache(_DIRECTORIES_IN_MEMORY)(partial(Recogniser, model))
        self._segmentation_networks = lru_cache(_DIRECTORIES_IN_MEMORY)(partial(load_network, gpu=model.extractor.gpu))

    @property
    def sample_rate(self) -> int:
        return self._model.sample_rate

    def _recordings(self, audio: Any) -> list[Any]:
        """One recording or a list of them, as a list. Each is audio or an `Embedding`."""
        return as_recordings(audio, channel_is_chosen=self._model.channel is not None)

    def _one_recording(self, audio: Any) -> Any:
        if is_list_of_recordings(audio):
            raise UserError("one recording is tested at a time, not a list of them.")
        return self._recordings(audio)[0]

    def features(self, audio: Audio, sample_rate: int | None = None) -> Array:
        """The network's input, (voiced frames, dim), which is also that of the ONNX export."""
        return self._model.network_input(audio, sample_rate)

    def embed(self, audio: Audio | Sequence[Audio], sample_rate: int | None = None) -> Array:
        """One recording gives (dim,), and a list gives (n, dim)."""
        embeddings = self._model.embeddings(self._recordings(audio), sample_rate)
        return np.array(embeddings) if is_list_of_recordings(audio) else embeddings[0]

    def embed_features(self, features: ArrayLike | Sequence[ArrayLike]) -> Array:
        """The network's input (frames, dim), as `features` gives it, -> (dim,). A list or a batch gives (n, dim).

        VAD and CMN are not applied again.
        """
        rows: Any = features
        is_batch = bool(np.iterable(rows)) and len(rows) > 0 and np.ndim(rows[0]) == 2
        matrices = [numbers(matrix, "features", {2: "(frames, dim)"}) for matrix in (rows if is_batch else [rows])]
        dim = self._model.card.feature_dim
        if wrong := [matrix.shape for matrix in matrices if matrix.shape[1] != dim]:
            raise UserError(f"this model takes features of the shape (frames, {dim}), not {wrong[0]}.")
        inputs = (("", matrix.astype(np.float32, copy=False)) for matrix in matrices)
        embeddings = [embedding for _, embedding in self._model.extractor(inputs)]
        return np.array(embeddings) if is_batch else embeddings[0]

    def network(self) -> "Network":
        """A new copy of the torch module, on the CPU and in eval mode. Changing it does not change this model.

        Its `embed` takes features (batch, frames, dim) to embeddings (batch, size), with gradients.
        """
        from pyspk.model.weights import load_network
        from pyspk.nn.devices import leaving_no_trace

        with unchanging(self.directory), leaving_no_trace():
            self._model.check_not_replaced()
            return load_network(self.directory, self._model.card)

    @cached_property
    def _embedding_size(self) -> int:
        return embedding_size(self._model)

    def _voice_of(self, embedding: Embedding) -> Voice:
        values = numbers(embedding.values, "an embedding", {1: "(dim,)"})
        frames = None if embedding.frames is None else integer(embedding.frames, "frames", 1)
        return voice_of_embedding(values, frames, self._embedding_size, embedding.source)

    def _voices(self, speech: Speech | Sequence[Speech], sample_rate: int | None) -> list[Sourced]:
        parts = self._recordings(speech)
        audio = [part for part in parts if not isinstance(part, Embedding)]
        of_audio = iter(self._model.voices(audio, sample_rate) if audio else ())
        return [
            (self._voice_of(part) if isinstance(part, Embedding) else next(of_audio), _source(part)) for part in parts
        ]

    def _tested_voice(self, speech: Speech, sample_rate: int | None) -> Voice:
        return self._voices([self._one_recording(speech)], sample_rate)[0][0]

    def _recogniser(self, enrolments: PathLike) -> Recogniser:
        return self._recognisers(Path(enrolments))

    def verify(
        self, a: Speech | Sequence[Speech], b: Speech, sample_rate: int | None = None, p_target: float = 0.5
    ) -> Verification:
        """Is `b` spoken by the speaker of `a`? `p_target` is how likely that is beforehand."""
        both = [*self._recordings(a), self._one_recording(b)]
        *enrolled, tested = (voice for voice, _ in self._voices(both, sample_rate))
        return self._model.decider.verify(enrolled, tested, p_target)

    def enroll(
        self,
        enrolments: PathLike,
        name: str,
        audio: Speech | Sequence[Speech],
        sample_rate: int | None = None,
        *,
        force: bool = False,
    ) -> int:
        """Add recordings of `name` to a directory of enrolments. Returns how many that speaker now has.

        A voice that is unlike the name's own, or is enrolled under another name, is refused unless `force` is set.
        """
        recogniser = self._recogniser(enrolments)
        return recogniser.enroll(new_name(name), self._voices(audio, sample_rate), force)

    def _usable_voices(self, name: str, speech: Speech | Sequence[Speech], sample_rate: int | None) -> list[Sourced]:
        voices = []
        for part in self._recordings(speech):
            try:
                voices += self._voices(part, sample_rate)
            except AudioError as error:
                log.warning("Skipped a recording of %s: %s", name, error)
        return voices

    def enroll_all(
        self,
        enrolments: PathLike,
        speakers: PathLike | Mapping[str, Speech | Sequence[Speech]],
        sample_rate: int | None = None,
        *,
        force: bool = False,
        path_root: PathLike = ".",
        name_pattern: str | None = None,
    ) -> EnrolmentReport:
        """Enrol many speakers. One whom `enroll` would refuse is left out, and is in the result's `refused`.

        Args:
            enrolments: The directory of enrolments.
            speakers: A data directory, a folder with a sub-folder a speaker, or each name's recordings or embeddings.
            sample_rate: That of samples in arrays. By default it is the model's own.
            force: Do not check whose the voices are. All are then enrolled in one transaction.
            path_root: Where the relative paths in a data directory start.
            name_pattern: For a folder whose file names hold the speaker, such as "{speaker}-*".
        """
        recogniser = self._recogniser(enrolments)
        recogniser.enrolments.check_usable()
        if isinstance(speakers, Mapping):
            voices = {name: self._usable_voices(new_name(name), own, sample_rate) for name, own in speakers.items()}
        else:
            voices = voices_by_speaker(self._model, open_data(Path(speakers), Path(path_root), name_pattern))
        return recogniser.enroll_all(voices, force)

    def verify_enrolled(
        self, enrolments: PathLike, name: str, audio: Speech, sample_rate: int | None = None, p_target: float = 0.5
    ) -> Verification:
        """Is this the enrolled speaker `name`? `p_target` is how likely that is beforehand."""
        return self._recogniser(enrolments).verify(name, self._tested_voice(audio, sample_rate), p_target)

    def identify(
        self,
        enrolments: PathLike,
        audio: Speech,
        sample_rate: int | None = None,
        p_target: float = 0.5,
        *,
        top: int = CANDIDATES,
    ) -> Identification:
        """Which enrolled speaker is this, if any? `p_target` is how likely it is to be one of them.

        The result has the `top` best candidates.
        """
        recogniser = self._recogniser(enrolments)
        recogniser.check_can_identify()
        return recogniser.identify(self._tested_voice(audio, sample_rate), p_target, integer(top, "top", 1))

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
        max_pause: float | None = None,
        segmentation: PathLike | None = None,
        progress: bool = False,
    ) -> Diarization:
        """Who spoke when: a list of (start, end, speaker) turns, in seconds. Without speech there are none.

        Its `speakers` have each one's embedding and speaking time, and its `transcript` says who said which word.

        Args:
            audio: One recording. All its channels are used, unless the model was loaded with a `channel`.
            sample_rate: That of samples in an array. By default it is the model's own.
            num_speakers: The number of speakers, if it is known.
            min_speakers: The least that it can be.
            max_speakers: The most that it can be.
            segments: The (start, end) of each stretch of speech, to use instead of the speech detector.
            enrolments: A directory of enrolled speakers, who get their names. Others are speaker1, speaker2 and so on.
            method: "centroid", "ahc", "spectral" or "vbx".
            scoring: "cosine", "plda" or "relation", for ahc and spectral.
            threshold: The least score of one speaker, for centroid and ahc. A higher one finds more speakers.
            max_pause: A speaker's pause up to this long, by default 0.3 s, is part of their turn.
            segmentation: The segmentation network's file or hf:// name, or "silero". By default pyannote's is fetched.
            progress: Show progress bars on a terminal.
        """
        from pyspk.diarization.clustering import Clustering  # SciPy is slow to import, and verifying needs none.
        from pyspk.diarization.diarizer import Diarizer

        count = SpeakerCount.given(num_speakers, min_speakers, max_speakers)
        clustering, spans = (
            Clustering(method, scoring, threshold),
            None if segments is None else checked_segments(segments),
        )
        network = self._segmentation_networks(None if segmentation is None else os.fspath(segmentation))
        detector = segmenter_for(network, max_pause)
        segmenter = detector if spans is None else GivenSegments(spans, detector)
        recogniser = None if enrolments is None else self._recogniser(enrolments)
        diarizer = Diarizer(self._model, segmenter, clustering, recogniser, progress)
        loader = diarizer.loader()
        found = diarizer(sample_blocks(self._one_recording(audio), sample_rate, loader), name_of(audio), count)
        for note in (*found.notes, *loader.notes):
            log.info("%s: %s", name_of(audio), note)
        return Diarization(found.turns, found.voices)

    def link(
        self, diarizations: Sequence[Diarization], *, enrolments: PathLike | None = None, threshold: float | None = None
    ) -> list[Diarization]:
        """Copies of what `diarize` returned for several recordings, in which a voice has the same label in all.

        Args:
            diarizations: One for each recording, from this model.
            enrolments: Those that `diarize` was given, whose names then stay.
            threshold: The least cosine of one voice. By default the model's calibration decides, or else 0.35.
        """
        from pyspk.diarization.linking import LinkSettings, linked_names

        if not all(isinstance(each, Diarization) for each in diarizations):
            raise UserError("link takes a list of what diarize returns, one for each recording.")
        voices = [{name: self._voice_of(one) for name, one in each.speakers.items()} for each in diarizations]
        enrolled = () if enrolments is None else self._recogniser(enrolments).enrolments
        names = linked_names(self._model, voices, enrolled, LinkSettings(threshold))
        return [each.renamed(own) for each, own in zip(diarizations, names, strict=True)]
