"""A trained model that takes audio."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.evaluation.metrics import bayes_threshold
from pyspk.inference.audio_inputs import Audio, as_recordings, is_list_of_recordings, name_of, sample_blocks
from pyspk.inference.doubts import Inspector
from pyspk.inference.enrolments import Enrolments
from pyspk.inference.extractor import Extractor
from pyspk.inference.gallery import Gallery
from pyspk.inference.systems import assemble_system
from pyspk.inference.voices import Voice
from pyspk.model.card import model_identity
from pyspk.model.parts import read_complete, unchanging
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
_NO_CALIBRATION = "the model has no calibration. Run pyspk calibrate MODEL FOLDER on recordings of some speakers"
CANNOT_IDENTIFY = f"unknown voices cannot be told from enrolled ones, since {_NO_CALIBRATION}."


@dataclass(frozen=True)
class Verification:
    """`llr` is the natural-log likelihood ratio. If there is no decision, `same_speaker` is None and `reason` why."""

    score: float
    llr: float | None
    threshold: float
    same_speaker: bool | None
    reason: str | None = None


@dataclass(frozen=True)
class Identification:
    """`candidates` holds (name, llr), best first.

    `speaker` is None for an unknown voice, and for audio that the model cannot judge: then `reason` says why.
    """

    speaker: str | None
    candidates: list[tuple[str, float]]
    threshold: float
    reason: str | None = None


def _threshold(p_target: float) -> float:
    if not 0 < p_target < 1:
        raise UserError(f"p_target is a probability between 0 and 1, not {p_target}.")
    return bayes_threshold(p_target)


class SpeakerModel:
    """All of the model is read at once, so its directory may then change or go.

    Audio is a path, the bytes of a file, an open file, or samples at `sample_rate` (by default the model's own).
    `channel` is the one to hear in audio that has several.
    """

    def __init__(self, directory: Path, device: str = "auto", channel: int | None = None) -> None:
        self.directory = directory.absolute()
        with unchanging(directory):
            self._extractor = Extractor(directory, device)
            self._choice = read_complete(directory)
            self._system = assemble_system(self._choice, directory)
            self._identity = model_identity(directory)
        self._channel_is_chosen = channel is not None
        frontend = self._extractor.card.frontend
        self._frontend = frontend if channel is None else dataclasses.replace(frontend, channel=channel)
        self._inspector = Inspector(self._extractor.card, self._choice.calibration)
        self._last_gallery: tuple[tuple[int, ...], Gallery] | None = None

    @property
    def sample_rate(self) -> int:
        return self._frontend.audio_options().rate

    def _hear(self, audio: Audio, sample_rate: int | None, inspect: bool) -> tuple[Array, str | None]:
        """The network's input and, with `inspect`, why the model cannot judge this recording."""
        loader = AudioLoader(self.sample_rate, self._frontend.channel)
        blocks = sample_blocks(audio, sample_rate, loader)
        inspection = self._inspector.begin() if inspect else None
        raw, voiced = self._frontend.analyse(inspection.hearing(blocks) if inspection else blocks)
        features = self._frontend.prepare(raw, voiced)
        for note in loader.notes:
            log.info("%s: %s", name_of(audio), note)
        if not len(features):
            raise AudioError(f"{name_of(audio)}: no speech. It is silent or too short, or holds only other sounds.")
        doubt = inspection.doubt(len(features), voiced) if inspection else None
        return features, doubt and f"{name_of(audio)} {doubt}"

    def features(self, audio: Audio, sample_rate: int | None = None) -> Array:
        """The network's input, (voiced frames, dim), which is also that of the ONNX export."""
        return self._hear(audio, sample_rate, inspect=False)[0]

    def _voices(self, recordings: Sequence[Audio], sample_rate: int | None, inspect: bool = True) -> list[Voice]:
        heard: list[tuple[int, str | None]] = []

        def inputs() -> Iterator[tuple[str, Array]]:
            for audio in recordings:
                features, doubt = self._hear(audio, sample_rate, inspect)
                heard.append((len(features), doubt))
                yield "", features

        embeddings = [embedding for _, embedding in self._extractor(inputs())]
        return [Voice(embedding, frames, doubt) for embedding, (frames, doubt) in zip(embeddings, heard, strict=True)]

    def _recordings(self, audio: Audio | Sequence[Audio]) -> list[Audio]:
        return as_recordings(audio, self._channel_is_chosen)

    def _one_recording(self, audio: Audio) -> Audio:
        if is_list_of_recordings(audio):
            raise UserError("one recording is tested at a time, not a list of them.")
        return self._recordings(audio)[0]

    def embed(self, audio: Audio | Sequence[Audio], sample_rate: int | None = None) -> Array:
        """One recording gives (dim,), and a list gives (n, dim)."""
        voices = self._voices(self._recordings(audio), sample_rate, inspect=False)
        return np.array([voice.embedding for voice in voices]) if is_list_of_recordings(audio) else voices[0].embedding

    def verify(
        self, a: Audio | Sequence[Audio], b: Audio, sample_rate: int | None = None, p_target: float = 0.5
    ) -> Verification:
        """Is `b` spoken by the speaker of `a`? `p_target` is how likely that is beforehand."""
        calibration = self._choice.calibration
        threshold = _threshold(p_target) + (calibration.caution if calibration else 0)
        *enrolled, tested = self._voices([*self._recordings(a), self._one_recording(b)], sample_rate)
        scores, llrs = Gallery({"a": enrolled}, self._system, calibration).compare(tested)
        score = float(scores[0])
        if llrs is None:
            return Verification(score, None, threshold, None, _NO_CALIBRATION)
        llr = float(llrs[0])
        reason = self._inspector.doubt(Voice.mean(enrolled)) or self._inspector.doubt(tested)
        return Verification(score, llr, threshold, None if reason else llr >= threshold, reason)

    def enroll(
        self, enrolments: str | Path, name: str, audio: Audio | Sequence[Audio], sample_rate: int | None = None
    ) -> int:
        """Add recordings of `name` to a directory of enrolments. Returns how many that speaker now has."""
        voices = self._voices(self._recordings(audio), sample_rate)
        for doubt in filter(None, (voice.doubt for voice in voices)):
            log.warning("%s, so %s may not be recognised", doubt, name)
        return Enrolments(Path(enrolments), self._identity).add(name, voices)

    def _gallery(self, enrolments: str | Path) -> Gallery:
        """The enrolled speakers are prepared once, and again only when they change."""
        store = Enrolments(Path(enrolments), self._identity)
        version, cached = store.version(), self._last_gallery
        if cached is None or cached[0] != version:
            if not (speakers := store.speakers()):
                raise UserError(f"nobody is enrolled in {enrolments}. Add speakers with pyspk enroll.")
            self._last_gallery = cached = version, Gallery(speakers, self._system, self._choice.calibration)
        return cached[1]

    def _identify(self, gallery: Gallery, voice: Voice, p_target: float) -> Identification:
        calibration, llrs = self._choice.calibration, gallery.compare(voice)[1]
        if calibration is None or llrs is None:
            raise UserError(CANNOT_IDENTIFY)
        threshold = _threshold(p_target) + calibration.identification_margin(len(llrs))
        order = np.argsort(-llrs, kind="stable")
        candidates = list(zip(gallery.names[order].tolist(), llrs[order].tolist(), strict=True))
        nearest, llr = candidates[0]
        reason = self._inspector.doubt(voice)
        return Identification(nearest if llr >= threshold and not reason else None, candidates, threshold, reason)

    def identify(
        self, enrolments: str | Path, audio: Audio, sample_rate: int | None = None, p_target: float = 0.5
    ) -> Identification:
        """Which enrolled speaker is this, if any? `p_target` is how likely it is to be one of them."""
        gallery = self._gallery(enrolments)
        [voice] = self._voices([self._one_recording(audio)], sample_rate)
        return self._identify(gallery, voice, p_target)

    def identify_embedding(
        self, enrolments: str | Path, embedding: Array, frames: int, p_target: float = 0.5
    ) -> Identification:
        """As `identify`, for this model's embedding (dim,) of `frames` frames of speech."""
        return self._identify(self._gallery(enrolments), Voice(embedding, frames), p_target)
