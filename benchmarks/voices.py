"""The accuracy of identifying, of the enrolment checks, of grouping and of auditing, on real voices."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
from scipy.optimize import linear_sum_assignment

import pyspk
from benchmarks.measure import print_row
from pyspk.api.speaker_model import SpeakerModel
from pyspk.cli.speakers import read_embeddings
from pyspk.data.opening import open_data
from pyspk.inference.grouping import group_by_voice
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.voices import Voice
from pyspk.jobs.launchers import JobOptions
from pyspk.steps.collection import Collection, audit
from pyspk.steps.extract import ExtractOptions, extract
from pyspk.util.arrays import group_rows, number_names

_ENROLLED_RECORDINGS, _TESTS_A_SPEAKER = 3, 3
_LEAST_TESTS, _MOST_IMPOSTORS = 1000, 400
_PLANTED, _AUDITS = 10, 5
Speaker = Sequence[pyspk.Embedding]


def _percent(outcomes: Sequence[bool]) -> str:
    return f"{100 * np.mean(outcomes):.1f}" if len(outcomes) else ""


def _enrolment(speaker: Speaker) -> Speaker:
    return speaker[: min(_ENROLLED_RECORDINGS, len(speaker) - 1)]


def _tests(speaker: Speaker) -> Speaker:
    """The last recordings, which in LibriSpeech are from another chapter if there is one."""
    return speaker[len(_enrolment(speaker)) :][-_TESTS_A_SPEAKER:]


def _is_refused(model: SpeakerModel, directory: str, name: str, speech: Speaker) -> bool:
    """What is accepted is forgotten again."""
    people = pyspk.open_enrolments(directory)
    before = len(people.recordings(name)) if name in people else 0
    try:
        model.enroll(directory, name, speech)
    except pyspk.UserError as error:
        return "--force" in str(error)
    for recording in people.recordings(name)[before:]:
        people.forget(name, recording.id)
    return False


def _gallery_row(model: SpeakerModel, speakers: Sequence[Speaker], size: int, random_vectors: int = 0) -> list[str]:
    rng = np.random.default_rng(0)
    known, impostors, checks = [], [], []
    while min(len(known), len(impostors)) < _LEAST_TESTS:
        shuffled = [speakers[row] for row in rng.permutation(len(speakers))]
        gallery = {f"p{number}": _enrolment(speaker) for number, speaker in enumerate(shuffled[:size])}
        for number in range(random_vectors):
            gallery[f"random{number}"] = [pyspk.Embedding(rng.permutation(np.asarray(shuffled[0][0].values)))]
        with tempfile.TemporaryDirectory() as directory:
            model.enroll_all(directory, gallery, force=True)
            inside = list(zip(gallery, shuffled[:size], strict=False))
            outside = shuffled[size : size + min(2 * size, _MOST_IMPOSTORS)]
            known += [model.identify(directory, test).speaker == name for name, own in inside for test in _tests(own)]
            impostors += [
                model.identify(directory, test).speaker is not None for own in outside for test in _tests(own)
            ]
            for (name, own), other in list(zip(inside, outside, strict=False))[: max(size // 4, 3)]:
                attempts = [
                    (name, _tests(own)),
                    ("new", _enrolment(other)),
                    (name, _tests(other)),
                    ("new", _tests(own)),
                ]
                checks.append([_is_refused(model, directory, *attempt) for attempt in attempts])
    return [_percent(impostors), _percent(known), *map(_percent, zip(*checks, strict=True))]


def _identification_rows(model: SpeakerModel, corpora: dict[str, list[Speaker]]) -> Iterator[list[str]]:
    everyone = [speaker for speakers in corpora.values() for speaker in speakers]
    for name, speakers in corpora.items():
        for size in (5, 25, 100) if len(speakers) < 500 else ():  # A large corpus is most of the rows of "all".
            if size <= 0.9 * len(speakers):
                yield [name, f"{size:,}", *_gallery_row(model, speakers, size)]
    for size in (500, len(everyone) * 9 // 10) if len(everyone) > 600 else ():
        yield ["all", f"{size:,}", *_gallery_row(model, everyone, size)]
    name, speakers = next(iter(corpora.items()))
    yield [name, "25, and 10,000 random vectors", *_gallery_row(model, speakers, 25, 10_000)]


def _grouping_cells(model: Path, collection: Collection, speakers: np.ndarray) -> list[str]:
    """A file is with its speaker if it is in the one group that is matched to them."""
    labels = group_by_voice(collection.units, collection.verifier(model)).labels
    counts = np.zeros((labels.max() + 1, speakers.max() + 1))
    np.add.at(counts, (labels, speakers), 1)
    return [f"{len(counts):,}", f"{100 * counts[linear_sum_assignment(-counts)].sum() / len(labels):.1f}"]


def _part(collection: Collection, rows: Sequence[int], labels: Sequence[str]) -> Collection:
    keys = [f"{collection.utterances[row]}/{number}" for number, row in enumerate(rows)]
    data = dataclasses.replace(collection.data, tables={"utt2spk": dict(zip(keys, labels, strict=True))})
    return Collection(data, keys, collection.embeddings[rows], collection.units[rows], collection.frames[rows])


def _audit_once(model: Path, collection: Collection, speakers: np.ndarray, seed: int) -> list[float]:
    """The shares of planted faults found, and of false alarms, for each kind. A second name gets the later half."""
    rng, own_rows = np.random.default_rng(seed), group_rows(speakers)
    order = [speaker for speaker in rng.permutation(len(own_rows)) if len(own_rows[speaker]) >= 4]
    aliased, shared, trained = np.split(order[: 2 * _PLANTED + 5], [_PLANTED, 2 * _PLANTED])
    labels = np.array([f"s{speaker}" for speaker in speakers], object)
    later_half = {speaker: own_rows[speaker][len(own_rows[speaker]) // 2 :] for speaker in order}
    for speaker in aliased:
        labels[later_half[speaker]] = f"alias{speaker}"
    training = np.concatenate([*(later_half[speaker] for speaker in shared), *(own_rows[each] for each in trained)])
    rows = np.setdiff1d(np.arange(len(speakers)), training)
    plain = np.intersect1d(rows, np.concatenate([own_rows[speaker] for speaker in order[2 * _PLANTED + 5 :]]))
    wrong, copied = np.split(rng.permutation(plain)[: 2 * _PLANTED], 2)
    labels[wrong] = [rng.choice(labels[rows[speakers[rows] != speakers[row]]]) for row in wrong]
    rows = np.concatenate([rows, copied])
    audited = _part(collection, rows, labels[rows])
    found = audit(model, audited, _part(collection, training, [f"t{speaker}" for speaker in speakers[training]]))

    def ids(planted: np.ndarray) -> set[str]:
        return {collection.utterances[row] for row in planted}

    names = len(set(labels[rows]))
    kinds = [
        ({each["utterance"].rpartition("/")[0] for each in found["wrong_labels"]}, ids(wrong), len(rows)),
        ({tuple(each["speakers"]) for each in found["same_voices"]}, {(f"alias{s}", f"s{s}") for s in aliased}, names),
        ({each["utterances"][0].rpartition("/")[0] for each in found["copies"]}, ids(copied), len(rows)),
        ({each["speaker"] for each in found["training_speakers"]}, {f"s{s}" for s in shared}, names),
    ]
    return [x for got, planted, total in kinds for x in (len(got & planted) / _PLANTED, len(got - planted) / total)]


@click.command()
@click.option("--cache", type=click.Path(path_type=Path), required=True, help="Keep the embeddings here.")
@click.option("--only", type=click.Choice(["identify", "collection"]))
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("corpora", type=click.Path(exists=True, path_type=Path), nargs=-1, required=True)
def main(cache: Path, only: str | None, model: Path, corpora: tuple[Path, ...]) -> None:
    """Print the tables of docs/collections.md and docs/enrolments.md.

    Each corpus is a folder with a sub-folder a speaker.
    """
    voices: dict[str, list[Speaker]] = {}
    decider = LoadedModel(model).decider
    for corpus in corpora:
        data, table = open_data(corpus), cache / corpus.name / "xvector.ark"
        extract(model, data, table.parent, ExtractOptions(), JobOptions())
        collection = Collection.of(model, data, str(table), ExtractOptions())
        names, speakers = number_names([data["utt2spk"][key] for key in collection.utterances])
        embeddings = read_embeddings(str(table), model)
        usable = [
            not decider.problem(Voice(*pair)) for pair in zip(collection.embeddings, collection.frames, strict=True)
        ]
        by_speaker = ([embeddings[row] for row in rows if usable[row]] for rows in group_rows(speakers))
        voices[corpus.name] = [own for own in by_speaker if len(own) > 1]
        if only != "identify":
            shares = 100 * np.mean([_audit_once(model, collection, speakers, seed) for seed in range(_AUDITS)], axis=0)
            audits = [f"{found:.0f} ({false_alarms:.1f})" for found, false_alarms in shares.reshape(-1, 2)]
            print_row(corpus.name, f"{len(names):,}", *_grouping_cells(model, collection, speakers), *audits)
    if only != "collection":
        for row in _identification_rows(pyspk.load(model), voices):
            print_row(*row)


if __name__ == "__main__":
    main()
