"""The Python API: a trained model that takes audio."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pyspk.data.audio import AudioLoader
from pyspk.data.samples import on_int16_scale
from pyspk.inference.enrolments import Enrolments
from pyspk.inference.extractor import Extractor
from pyspk.inference.systems import build_system
from pyspk.model.card import model_identity
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.metrics import bayes_threshold
from pyspk.scoring.system import System
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
Audio = str | os.PathLike[str] | Array


@dataclass(frozen=True)
class Verification:
    """`llr` is the natural-log likelihood ratio. It and the decision are None for a model without calibration."""

    score: float
    llr: float | None
    threshold: float
    same_speaker: bool | None


@dataclass(frozen=True)
class Identification:
    """`speaker` is None for an unknown voice. `candidates` holds (name, llr), best first."""

    speaker: str | None
    candidates: list[tuple[str, float]]
    threshold: float


def _threshold(p_target: float) -> float:
    if not 0 < p_target < 1:
        raise UserError(f"p_target is a probability between 0 and 1, not {p_target}.")
    return bayes_threshold(p_target)


class SpeakerModel:
    """Audio is a path, or an array whose rate is `sample_rate` (by default the model's own)."""

    def __init__(self, directory: Path, device: str = "auto") -> None:
        self.directory = directory.absolute()
        self._extractor = Extractor(directory, device)
        self._choice = SystemChoice.read(directory)
        self._frontend = self._extractor.card.frontend

    @property
    def sample_rate(self) -> int:
        return self._frontend.audio_options().rate

    @cached_property
    def _system(self) -> System:
        return build_system(self._choice, self.directory)

    def features(self, audio: Audio, sample_rate: int | None = None) -> Array:
        """The network's input, (voiced frames, dim), which is also that of the ONNX export."""
        loader, name = AudioLoader(self.sample_rate, self._frontend.channel), "the audio"
        if isinstance(audio, str | os.PathLike):
            features, name = self._frontend.from_audio(loader.stream(Path(audio))), str(audio)
        else:
            samples, rate = on_int16_scale(audio), sample_rate or self.sample_rate
            loader.note_conversions(rate, samples.shape[1])
            features = self._frontend.from_audio([loader.resample(loader.pick_channel(samples), rate)])
        for note in loader.notes:
            log.log(logging.WARNING if note.startswith("upsampled") else logging.INFO, "%s: %s", name, note)
        if not len(features):
            raise UserError(f"{name}: no speech. It is silent, too quiet or too short.")
        return features

    def _embed(self, audios: Sequence[Audio], sample_rate: int | None) -> tuple[Array, Array]:
        """Embeddings (n, dim), and frames of speech (n,)."""
        if not audios:
            raise UserError("no audio was given.")
        frames = []

        def counted(audio: Audio) -> tuple[str, Array]:
            frames.append(len(features := self.features(audio, sample_rate)))
            return "", features

        return np.array([vector for _, vector in self._extractor(map(counted, audios))]), np.array(frames)

    def embed(self, audio: Audio | Sequence[Audio], sample_rate: int | None = None) -> Array:
        """One recording gives (dim,), and a list gives (n, dim)."""
        embeddings = self._embed(_as_list(audio), sample_rate)[0]
        return embeddings if isinstance(audio, list | tuple) else embeddings[0]

    def _compare(
        self, enrolled: Sequence[tuple[Array, Array]], audio: Audio, sample_rate: int | None
    ) -> tuple[Array, Array | None]:
        """Scores and LLRs of `audio` against speakers, each given as what `_embed` returns."""
        test, test_frames = self._embed([audio], sample_rate)
        means = np.array([embeddings.mean(axis=0) for embeddings, _ in enrolled])
        counts, rows = np.array([len(frames) for _, frames in enrolled], float), np.arange(len(enrolled))
        scores = self._system.score(means, counts, test, rows, 0 * rows)
        qualities = {
            "duration": (np.array([frames.sum() for _, frames in enrolled]), test_frames),
            "magnitude": (np.linalg.norm(means, axis=1), np.linalg.norm(test, axis=1)),
        }
        calibration = self._choice.calibration
        return scores, calibration.apply(scores, qualities) if calibration else None

    def verify(
        self, a: Audio | Sequence[Audio], b: Audio, sample_rate: int | None = None, p_target: float = 0.5
    ) -> Verification:
        """Is `b` spoken by the speaker of `a`? `p_target` is how likely that is beforehand."""
        threshold = _threshold(p_target)
        [score], llrs = self._compare([self._embed(_as_list(a), sample_rate)], b, sample_rate)
        llr = None if llrs is None else float(llrs[0])
        return Verification(float(score), llr, threshold, None if llr is None else llr >= threshold)

    def enroll(
        self, enrolments: str | Path, name: str, audio: Audio | Sequence[Audio], sample_rate: int | None = None
    ) -> int:
        """Add recordings of `name` to a directory of enrolments. Returns how many that speaker now has."""
        store = Enrolments(Path(enrolments), model_identity(self.directory))
        return store.add(name, *self._embed(_as_list(audio), sample_rate))

    def identify(
        self, enrolments: str | Path, audio: Audio, sample_rate: int | None = None, p_target: float = 0.5
    ) -> Identification:
        """Which enrolled speaker is this, if any? `p_target` is how likely it is to be one of them."""
        speakers = Enrolments(Path(enrolments), model_identity(self.directory)).speakers()
        threshold = _threshold(p_target) + float(np.log(len(speakers)))  # The speakers share that probability.
        llrs = self._compare(list(speakers.values()), audio, sample_rate)[1]
        if llrs is None:
            raise UserError(
                f"{self.directory} has no calibration, so it cannot tell unknown voices. Run pyspk calibrate."
            )
        candidates = sorted(zip(speakers, llrs.tolist(), strict=True), key=lambda pair: -pair[1])
        return Identification(candidates[0][0] if candidates[0][1] >= threshold else None, candidates, threshold)


def _as_list(audio: Audio | Sequence[Audio]) -> list[Audio]:
    return [audio] if isinstance(audio, str | os.PathLike) or not isinstance(audio, Sequence) else list(audio)
