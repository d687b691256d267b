"""The steps for a collection of recordings: grouping it by voice, and auditing its labels."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from pyspk.data.datadir import SPEAKER_TABLES, DataDir
from pyspk.data.tools import renamed
from pyspk.data.writing import write_data_dir
from pyspk.inference.auditing import Corpus, Pairs
from pyspk.inference.grouping import Verifier, group_by_voice
from pyspk.inference.labelled_voices import ASSUMED_FRAMES
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.voices import Voice
from pyspk.jobs.outputs import check_directory, check_outputs
from pyspk.jobs.ranks import thread_count
from pyspk.kaldi.specifiers import parse_rspecifier
from pyspk.model.card import ModelCard
from pyspk.model.parts import read_complete
from pyspk.scoring.backend import Backend
from pyspk.scoring.vectors import Vectors
from pyspk.steps.extract import ExtractOptions, check_same_model, embed_data, frames_beside
from pyspk.util.arrays import Array, number_names, unit_length
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)
_LEAST_CLEAR_SILHOUETTE = 0.25
_FEWEST_SPEAKERS = 5
_BLOCK_ROWS = 4096

Finding = dict[str, Any]


@dataclass(frozen=True)
class Collection:
    """The utterances of `data` that have an embedding, with their `frames` (n,) of speech.

    `units` (n, dim) are the `embeddings` (n, size) after the model's back end, and of length 1.
    """

    data: DataDir
    utterances: list[str]
    embeddings: Array
    units: Array
    frames: Array

    @classmethod
    def of(cls, model: Path, data: DataDir, embeddings: str | None, options: ExtractOptions) -> Self:
        """`embeddings` is a table of them that was extracted beforehand."""
        backend = Backend.read(model)
        project = backend.project if read_complete(model).backend in ("lda", "plda") else backend.centre
        if embeddings is None:
            vectors, frames = embed_data(model, data, options)
        else:
            check_same_model(model, path := Path(parse_rspecifier(embeddings).name))
            vectors, frames = Vectors.read(embeddings), frames_beside(path)
        utterances = [key for key in data.utterances() if key in vectors.rows]
        if not utterances or vectors.values.ndim != 2:
            raise UserError(f"there is no embedding vector for any utterance of {data.path}.")
        if embeddings and (missing := [key for key in data.utterances() if key not in vectors.rows]):
            log.warning("Left out %d utterances that %s lacks: %s", len(missing), embeddings, first_few(missing))
        values = vectors.values[[vectors.rows[key] for key in utterances]]
        blocks = np.split(values, range(_BLOCK_ROWS, len(values), _BLOCK_ROWS))
        units = np.concatenate([unit_length(project(block)).astype(np.float32) for block in blocks])
        return cls(data, utterances, values, units, np.array([frames.get(key, ASSUMED_FRAMES) for key in utterances]))

    def verifier(self, model: Path) -> Verifier | None:
        """None for a model without a calibration."""
        if read_complete(model).calibration is None:
            return None
        decider = LoadedModel(model, "cpu").decider

        def accepts(*rows: int) -> bool:
            first, second = (Voice(self.embeddings[row], int(self.frames[row])) for row in rows)
            return bool(decider.verify([first], second).same_speaker)

        return accepts


def group(model: Path, data: DataDir, target: Path, embeddings: str | None, options: ExtractOptions) -> None:
    """Voices are numbered from the largest. As Kaldi requires, each utterance's id gets its voice's in front."""
    check_outputs([target], [data.path, model])
    check_directory(target)
    collection = Collection.of(model, data, embeddings, options)
    with threadpool_limits(thread_count(), "blas"):
        grouping = group_by_voice(collection.units, collection.verifier(model))
    sizes = Counter(grouping.labels.tolist())
    digits = len(str(len(sizes)))
    names = {label: f"voice{number:0{digits}d}" for number, (label, _) in enumerate(sizes.most_common(), 1)}
    grouped = data.subset(collection.utterances).without(*SPEAKER_TABLES)
    grouped.tables["utt2spk"] = {
        key: names[label] for key, label in zip(collection.utterances, grouping.labels, strict=True)
    }
    write_data_dir(renamed(grouped, ("", ""), ("", ""), speaker_first=True), target, [data.path])
    log.info("Found %d voices, of which %d have one utterance", len(sizes), list(sizes.values()).count(1))
    if grouping.silhouette is not None and grouping.silhouette < _LEAST_CLEAR_SILHOUETTE:
        log.warning(
            "The groups are not distinct (silhouette %.2f). Either few people speak twice, or the recordings are too "
            "short or noisy for this model, and one person may be in several groups.",
            grouping.silhouette,
        )


def _listed(pairs: Pairs) -> list[tuple[int, int, float]]:
    cosines = [round(cosine, 3) for cosine in pairs.cosines.tolist()]
    return list(zip(pairs.first.tolist(), pairs.second.tolist(), cosines, strict=True))


class _Audit:
    """The audited collection's utterances and speakers come first, and then those of the training set."""

    def __init__(self, audited: Collection, training: Collection | None) -> None:
        self._names: list[str] = []
        parts, labels = [audited, *filter(None, [training])], []
        for part in parts:
            names, numbers = number_names([part.data["utt2spk"][key] for key in part.utterances])
            labels.append(numbers + len(self._names))
            self._names += names
        self._data, self._labels = audited.data, np.concatenate(labels)
        self._utterances = [key for part in parts for key in part.utterances]
        self._frames = np.concatenate([part.frames for part in parts])
        self._corpus = Corpus(np.concatenate([part.units for part in parts]), self._labels)
        self._own_utterances = np.arange(len(audited.utterances))
        self._own_speakers, self._training_speakers = np.split(np.arange(len(self._names)), [labels[0].max() + 1])
        self._same_voices = self._corpus.same_voices(self._own_speakers, self._own_speakers)

    def wrong_labels(self) -> list[Finding]:
        pairs = _listed(self._corpus.wrong_labels(self._own_utterances, self._same_voices))
        return [
            {
                "utterance": self._utterances[row],
                "speaker": self._names[self._labels[row]],
                "sounds_like": self._names[other] if other >= 0 else None,
                "cosine": cosine,
            }
            for row, other, cosine in sorted(pairs, key=lambda pair: pair[2])
        ]

    def same_voices(self) -> list[Finding]:
        pairs = sorted(_listed(self._same_voices), key=lambda pair: -pair[2])
        return [{"speakers": sorted([self._names[a], self._names[b]]), "cosine": cosine} for a, b, cosine in pairs]

    def copies(self) -> list[Finding]:
        """Augmented copies that utt2uniq declares are no fault."""
        findings = []
        for *rows, cosine in _listed(self._corpus.copies(self._frames)):
            first, second = sorted(map(int, rows))
            keys, in_training = [self._utterances[first], self._utterances[second]], second >= len(self._own_utterances)
            if first < len(self._own_utterances) and (in_training or len(set(map(self._data.original, keys))) == 2):
                findings.append({"utterances": keys, "in_training": in_training, "cosine": cosine})
        return findings

    def training_speakers(self, known_names: list[str]) -> list[Finding]:
        """By voice, or else by name alone. `known_names` are those that the model was trained on."""
        trained = {*known_names, *(self._names[row] for row in self._training_speakers)}
        found: dict[str, tuple[str, float | None]] = {
            name: (name, None) for name in self._names[: len(self._own_speakers)] if name in trained
        }
        if len(self._training_speakers):
            pairs = _listed(self._corpus.same_voices(self._own_speakers, self._training_speakers))
            found |= {self._names[own]: (self._names[other], cosine) for own, other, cosine in pairs}
        return [
            {"speaker": name, "training_speaker": other, "cosine": cosine}
            for name, (other, cosine) in sorted(found.items())
        ]


def audit(model: Path, audited: Collection, training: Collection | None = None) -> dict[str, list[Finding]]:
    """The findings of each kind. Labels and voices come surest first."""
    if len(speakers := set(audited.data["utt2spk"].values())) < _FEWEST_SPEAKERS:
        log.warning("With only %d speakers, little shows how alike different voices are. Expect errors.", len(speakers))
    # A training set that is audited by itself has, of course, the names that its model was trained on.
    known_names = [] if training is None else ModelCard.read(model).speakers
    with threadpool_limits(thread_count(), "blas"):
        found = _Audit(audited, training)
        return {
            "wrong_labels": found.wrong_labels(),
            "same_voices": found.same_voices(),
            "copies": found.copies(),
            "training_speakers": found.training_speakers(known_names),
        }
