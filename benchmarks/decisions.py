"""The decisions of `verify` on libri7's dev part in everyday conditions, and on other corpora. See docs/results.md."""

import pickle
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import soundfile

import pyspk
from benchmarks.conditions import RATE, as_in_a_file, clips, conditions
from benchmarks.measure import print_row
from pyspk.data.audio import AudioError
from pyspk.diarization.rttm import read_rttm
from pyspk.diarization.turns import Turn
from pyspk.evaluation.metrics import eer
from pyspk.inference.calibrating import fit_unlabelled
from pyspk.inference.decision import Decider
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.unlabelled_speech import UnlabelledSpeech
from pyspk.inference.voices import Voice
from pyspk.kaldi.text_tables import read_counts
from pyspk.util.arrays import Array

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_OLDEST_CHILD = 12
_WORD_SPEAKERS = 300
_EXCERPT_SAMPLES = 5 * RATE


@dataclass(frozen=True)
class Sample:
    """`speaker` and `session` are (n,). Files without speech are not among the `voices`."""

    voices: list[Voice]
    speaker: Array
    session: Array

    def __getitem__(self, is_kept: Array) -> "Sample":
        return Sample(
            [self.voices[row] for row in np.flatnonzero(is_kept)], self.speaker[is_kept], self.session[is_kept]
        )

    def is_in_first_half(self) -> Array:
        return np.unique(self.speaker, return_inverse=True)[1] % 2 == 0


def files_by_speaker(corpus: Path, most: int) -> list[list[Path]]:
    """Evenly spread over each speaker's files, and so over their sessions."""
    speakers = [sorted(folder.rglob("*.ogg")) for folder in sorted(corpus.iterdir())]
    return [[own[row] for row in np.unique(np.linspace(0, len(own) - 1, most).astype(int))] for own in speakers]


@dataclass(frozen=True)
class Reader:
    """`cache` serves models that differ only in their calibration."""

    model: LoadedModel
    libri7: Path
    cache: Path | None

    def voice(self, wave: Array) -> Voice | None:
        try:
            return self.model.voices([as_in_a_file(wave)], RATE)[0]
        except AudioError:
            return None

    def _read(self, corpus: Path, files: Sequence[Path], condition: str) -> Sample:
        rows, degrade = [], conditions(self.libri7)[condition]
        for file in files:
            rng = np.random.default_rng(zlib.crc32(f"{condition} {file.stem}".encode()))
            if voice := self.voice(degrade(soundfile.read(file, dtype="float32")[0], rng)):
                speaker, session, *_ = file.relative_to(corpus).parts  # Without sessions, a file is its own.
                rows.append((voice, speaker, f"{speaker}/{session}"))
        voices, speakers, sessions = zip(*rows, strict=True)
        return Sample(list(voices), np.array(speakers), np.array(sessions))

    def sample(self, corpus: Path, speakers: Sequence[Sequence[Path]], condition: str) -> Sample:
        files = [file for own in speakers for file in own]
        if self.cache is None:
            return self._read(corpus, files, condition)
        path = self.cache / f"{self.model.identity[:12]} {corpus.name} {len(files)} {condition}.pickle"
        if not path.is_file():
            self.cache.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(vars(self._read(corpus, files, condition))))
        return Sample(**pickle.loads(path.read_bytes()))


def _speech_alone(wave: Array, turns: Sequence[Turn], speaker: str) -> Array:
    """The samples in which nobody else speaks."""
    is_own = np.zeros(len(wave), bool)
    for start, end, name in sorted(turns, key=lambda turn: turn.speaker != speaker):
        is_own[round(start * RATE) : round(end * RATE)] = name == speaker
    return wave[is_own]


def conversation_sample(reader: Reader, meetings: Path, condition: str, most: int) -> Sample:
    """Excerpts of one speaker each. A label of the clips names one person in all of them."""
    rows, degrade, rng = [], conditions(reader.libri7)[condition], np.random.default_rng(0)
    for part in ("clips", "talks"):
        for recording, turns in read_rttm(meetings / f"{part}.rttm").items():
            wave = pyspk.read_audio(next((meetings / part).glob(f"{recording}.*")), RATE)[0]
            for speaker in sorted({turn.speaker for turn in turns}):
                speech = _speech_alone(wave, turns, speaker)
                for start in range(0, len(speech) - _EXCERPT_SAMPLES + 1, _EXCERPT_SAMPLES)[:most]:
                    if voice := reader.voice(degrade(speech[start : start + _EXCERPT_SAMPLES], rng)):
                        rows.append((voice, speaker if part == "clips" else f"{recording} {speaker}"))
    voices, speakers = zip(*rows, strict=True)
    return Sample(list(voices), np.array(speakers), np.arange(len(voices)))


def _several_voices(sample: Sample) -> float:
    return float(np.mean(["several voices" in (voice.problem or "") for voice in sample.voices]))


def rates(decider: Decider, enrolled: Sample, tested: Sample) -> tuple[float, float, float]:
    """The EER, and the shares of impostors and of targets accepted, over all pairs that share no session."""
    llrs, accepted = decider.verify_all(enrolled.voices, tested.voices)
    is_trial = enrolled.session[:, None] != tested.session
    is_target, accepted = (enrolled.speaker[:, None] == tested.speaker)[is_trial], accepted[is_trial]
    return eer(llrs[is_trial], is_target), accepted[~is_target].mean(), accepted[is_target].mean()


def adapted(model: LoadedModel, heap: Sample) -> Decider:
    """As after `pyspk calibrate --unlabelled`."""
    calibration = fit_unlabelled(UnlabelledSpeech.balanced(heap.voices), model.backend, model.system)
    return Decider(model.card, model.backend, model.system, calibration)


def _rows(reader: Reader, others: Path | None, most: int, only: Sequence[str]) -> Iterator[tuple[str, Sample, Array]]:
    """A name, a corpus in one condition, and which of its recordings (n,) the row is about."""
    dev = reader.libri7 / "dev"
    for condition in only or [name for name in conditions(reader.libri7) if name != "8 kHz"]:
        sample = reader.sample(dev, files_by_speaker(dev, most), condition)
        yield f"dev, {condition}", sample, np.ones(len(sample.voices), bool)
    for condition, suffix in (("clean", ""), ("8 kHz", ", 8 kHz")) if others else ():
        ages = read_counts(others / "learners.spk2age")
        sample = reader.sample(others / "learners", files_by_speaker(others / "learners", most), condition)
        is_child = np.array([ages[speaker] <= _OLDEST_CHILD for speaker in sample.speaker])
        yield f"adult learners{suffix}", sample, ~is_child
        yield f"children{suffix}", sample, is_child
        sample = reader.sample(others / "words", files_by_speaker(others / "words", most)[:_WORD_SPEAKERS], condition)
        yield f"single words{suffix}", sample, np.ones(len(sample.voices), bool)


def _percent(*shares: float) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]


@click.command()
@click.option("--corpus", type=_FOLDER, required=True, help="The libri7 folder.")
@click.option("--others", type=_FOLDER, help="The folder with learners/ and words/.")
@click.option("--meetings", type=_FOLDER, help="The folder of real conversations that docs/diarization.md describes.")
@click.option("--files", "most", type=click.IntRange(min=2), default=8, help="The most files of a speaker.")
@click.option("--cache", type=click.Path(path_type=Path), help="Keep the embeddings here.")
@click.option("--only", multiple=True, help="A condition of dev; may be repeated.  [default: all]")
@click.argument("model_dir", type=_FOLDER)
def main(
    corpus: Path,
    others: Path | None,
    meetings: Path | None,
    most: int,
    cache: Path | None,
    only: tuple[str, ...],
    model_dir: Path,
) -> None:
    """Print, in percent: the EER, the impostors and targets accepted, and the files taken for several voices.

    The last two columns are after unlabelled adaptation on half of a corpus's speakers, tested on the other half.
    """
    model = LoadedModel(model_dir)
    reader, samples = Reader(model, corpus, cache), {}
    print_row("recordings", "EER", "impostors", "targets", "several voices", "adapted: impostors", "targets")
    for name, whole, is_in_row in _rows(reader, others, most, only):
        samples[name] = sample = whole[is_in_row]
        is_heap = whole.is_in_first_half()
        unseen = whole[is_in_row & ~is_heap]
        after = rates(adapted(model, whole[is_heap]), unseen, unseen)[1:]
        print_row(name, *_percent(*rates(model.decider, sample, sample), _several_voices(sample), *after))
    if {"dev, clean", "dev, telephone"} <= samples.keys():
        across = rates(model.decider, samples["dev, clean"], samples["dev, telephone"])
        print_row("dev, telephone against clean", *_percent(*across))
    for condition in ("clean", "8 kHz", "telephone") if meetings else ():
        sample = conversation_sample(reader, meetings, condition, most)
        name = f"conversations, {condition}: {len(sample.voices)} excerpts of {len(set(sample.speaker))} speakers"
        print_row(name, *_percent(*rates(model.decider, sample, sample), _several_voices(sample)))
    noises = list(filter(None, map(reader.voice, clips(corpus / "noise"))))
    accepted = np.triu(model.decider.verify_all(noises, noises)[1], 1).sum() if noises else 0
    print_row("pairs of noises accepted", str(accepted))


if __name__ == "__main__":
    main()
