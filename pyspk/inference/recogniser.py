"""A model with a directory of enrolments: enrol, verify against a name, and identify."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pyspk.inference.decision import RUNNERS_UP, Identification, Verification
from pyspk.inference.enrolment_db import EnrolmentDb
from pyspk.inference.enrolments import Enrolments, new_name, normalised_name
from pyspk.inference.gallery import Gallery
from pyspk.inference.gallery_index import GalleryIndex
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.voices import Voice
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
CANDIDATES = 5
# The index ranks by raw scores, which normalisation and calibration may reorder. So the shortlist has some to spare.
_SHORTLIST = 3 * RUNNERS_UP // 2
# Embeddings of the same audio differ by rounding alone.
_SAME_AUDIO_DISTANCE = 1e-4
_FORCE = "If that is right, add --force (in Python, force=True)."

# A voice, and the path or utterance id that it is from, or "".
Sourced = tuple[Voice, str]


class RefusedEnrolmentError(UserError):
    """This speaker cannot be enrolled from these recordings. Others may be."""


@dataclass
class EnrolmentReport:
    """`enrolled` has how many recordings each speaker now has, and `refused` why each of the others was left out."""

    enrolled: dict[str, int] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)


def _is_among(voice: Voice, others: Sequence[Voice]) -> bool:
    reach = _SAME_AUDIO_DISTANCE * np.linalg.norm(voice.embedding)
    return any(np.linalg.norm(voice.embedding - other.embedding) <= reach for other in others)


def _voices_of(db: EnrolmentDb, speaker: int | None) -> list[Voice]:
    return next(db.voices([speaker]))[1] if speaker else []


class Recogniser:
    """It sees the changes that other threads and processes make to the directory."""

    def __init__(self, model: LoadedModel, directory: Path) -> None:
        self.enrolments = Enrolments(directory, model.identity)
        self._model, self._decider, self._index = model, model.decider, GalleryIndex(model.system.scorer)

    def verify(self, name: str, voice: Voice, p_target: float = 0.5) -> Verification:
        with self.enrolments.reading() as db:
            enrolled = _voices_of(db, db.find(normalised_name(name)))
        if not enrolled:  # No similar name is suggested: a service may show this to a caller.
            raise UserError(f"{name[:80]!r} is not enrolled in {self.enrolments.directory}.")
        return self._decider.verify(enrolled, voice, p_target)

    def _identify(
        self, db: EnrolmentDb, voice: Voice, p_target: float = 0.5, top: int = CANDIDATES, without: int | None = None
    ) -> Identification | None:
        """None if there is nobody to compare with."""
        nearest = self._index.nearest(db, voice.embedding, max(_SHORTLIST, top))
        if not (others := [speaker for speaker in nearest if speaker != without]):
            return None
        gallery = Gallery(dict(db.voices(others)), self._model.system, self._decider.require_calibration())
        found = self._decider.identify(gallery, voice, p_target, self._index.enrolled - (without is not None))
        return replace(found, candidates=found.candidates[:top])

    def _nobody_is_enrolled(self) -> UserError:
        return UserError(f"nobody is enrolled in {self.enrolments.directory}. Add speakers with pyspk enroll.")

    def check_can_identify(self) -> None:
        """For a refusal before long work."""
        self._decider.require_calibration()
        with self.enrolments.reading() as db:
            if not db.names(limit=1):
                raise self._nobody_is_enrolled()

    def identify(self, voice: Voice, p_target: float = 0.5, top: int = CANDIDATES) -> Identification:
        with self.enrolments.reading() as db:
            if (found := self._identify(db, voice, p_target, top)) is None:
                raise self._nobody_is_enrolled()
        return found

    def _check_is_one_voice(self, name: str, own: Sequence[Voice], added: Sequence[Sourced]) -> None:
        accepted = list(own)
        for number, (voice, source) in enumerate(added, 1):
            if accepted and self._decider.rejects_enrolment(accepted, voice):
                others = f"the enrolled recordings of {name!r}" if own else f"the recordings of {name!r} before it"
                raise RefusedEnrolmentError(
                    f"{source or f'recording {number}'} has another voice than {others}. {_FORCE}"
                )
            accepted.append(voice)

    def _check_is_nobody_else(self, db: EnrolmentDb, name: str, own: Sequence[Voice], voice: Voice) -> None:
        found = self._identify(db, voice, without=db.find(name))
        if found is None or found.speaker is None:
            return
        own_llr = self._decider.verify(own, voice).llr if own else None
        if own_llr is None or own_llr < found.candidates[0][1]:
            raise RefusedEnrolmentError(
                f"the voice given for {name!r} is already enrolled as {found.speaker!r}. "
                "If they are two people, add --force (in Python, force=True)."
            )

    def _add(self, db: EnrolmentDb, name: str, recordings: Sequence[Sourced], checked: bool) -> int:
        own = _voices_of(db, db.find(name))
        voices, added = list(own), []
        for voice, source in recordings:
            if not _is_among(voice, voices):
                voices.append(voice)
                added.append((voice, source))
        if added and checked:
            self._check_is_one_voice(name, own, added)
            self._check_is_nobody_else(db, name, own, Voice.mean(voices[len(own) :]))
        if added:
            db.add(name, added)
        return len(voices)

    def _start_enrolling(self, force: bool) -> bool:
        """Whether voices will be checked."""
        self.enrolments.create()
        if force:
            return False
        if self._decider.calibration is None:
            log.warning("The model has no calibration, so nothing checks that these are the right voices.")
            return False
        with self.enrolments.reading() as db:  # A large index is read before other writers are made to wait.
            self._index.update(db)
        return True

    def enroll(self, name: str, recordings: Sequence[Sourced], force: bool = False) -> int:
        """All the recordings, or none. Returns how many the speaker now has; one that they had is not counted again."""
        name = new_name(name)
        for voice, _ in recordings:
            if problem := self._decider.problem(voice):
                raise RefusedEnrolmentError(f"{name!r} was not enrolled: {problem}.")
        checked = self._start_enrolling(force)
        with self.enrolments.changing() as db:
            return self._add(db, name, recordings, checked)

    def _usable(self, speakers: Mapping[str, Iterable[Sourced]], report: EnrolmentReport) -> dict[str, list[Sourced]]:
        usable: dict[str, list[Sourced]] = {}
        for name, recordings in speakers.items():
            for voice, source in recordings:
                if problem := self._decider.problem(voice):
                    log.warning("Skipped %s: %s", source or f"a recording of {name}", problem)
                else:
                    usable.setdefault(new_name(name), []).append((voice, source))
            if new_name(name) not in usable:
                report.refused[new_name(name)] = "none of the recordings can be used."
        return usable

    def enroll_all(self, speakers: Mapping[str, Iterable[Sourced]], force: bool = False) -> EnrolmentReport:
        """Unusable recordings and refused speakers are left out. After an interruption, it can be run again."""
        report = EnrolmentReport()
        usable = self._usable(speakers, report)
        if not self._start_enrolling(force):
            with self.enrolments.changing() as db:
                report.enrolled = {name: self._add(db, name, own, checked=False) for name, own in usable.items()}
            return report
        for name, own in usable.items():  # Each is checked against those before, and other writers get their turn.
            try:
                with self.enrolments.changing() as db:
                    report.enrolled[name] = self._add(db, name, own, checked=True)
            except RefusedEnrolmentError as error:
                report.refused[name] = str(error)
        return report
