"""Error rates and decisions in everyday conditions, built from libri7's dev part. See docs/results.md."""

import hashlib
import io
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import click
import numpy as np
import scipy.signal
import soundfile
import soxr
from numpy.random import Generator
from pyspk.inference.speaker_model import SpeakerModel

import pyspk
from benchmarks.measure import print_row
from pyspk.data.opening import open_data
from pyspk.evaluation.metrics import eer
from pyspk.features import effects
from pyspk.inference.gallery import Gallery
from pyspk.inference.voices import Voice
from pyspk.trials.lists import read_trials
from pyspk.util.arrays import Array

RATE = 16_000
_TELEPHONE_BAND = scipy.signal.butter(4, [300, 3400], "bandpass", fs=RATE, output="sos")
Voices = dict[str, Voice | None]


def _as_in_a_file(wave: Array) -> Array:
    return (np.round(wave * 32767 / max(1, np.abs(wave).max())) / 32768).astype(np.float32)


def _coded(wave: Array, rate: int, container: str, codec: str) -> Array:
    file = io.BytesIO()
    soundfile.write(file, np.clip(soxr.resample(wave, RATE, rate), -1, 1), rate, codec, format=container)
    file.seek(0)
    return soxr.resample(soundfile.read(file, dtype="float32")[0], rate, RATE)


def _sines(frequencies: list[int], samples: int) -> Array:
    return np.sin(2 * np.pi / RATE * np.outer(frequencies, np.arange(samples))).sum(axis=0).astype(np.float32)


@cache
def _clips(folder: Path) -> list[Array]:
    return [soundfile.read(path, dtype="float32")[0] for path in sorted(folder.iterdir())]


def conditions(corpus: Path) -> dict[str, Callable[[Array, Generator], Array]]:
    def pick(folder: str, rng: Generator) -> Array:
        return _clips(corpus / folder)[rng.integers(len(_clips(corpus / folder)))]

    def noise(samples: int, rng: Generator) -> Array:
        clip = pick("noise", rng)
        return np.resize(np.roll(clip, rng.integers(len(clip))), samples)

    def between_pauses(wave: Array, rng: Generator) -> Array:
        padded = np.pad(wave, 10 * RATE)
        sound = noise(len(padded), rng)
        return padded + sound * np.sqrt(effects.power(wave) / effects.power(sound) / 100)

    def telephone(wave: Array, rng: Generator) -> Array:
        return _coded(scipy.signal.sosfilt(_TELEPHONE_BAND, wave).astype(np.float32), 8000, "WAV", "ULAW")

    def clipped(wave: Array, rng: Generator) -> Array:
        limit = np.quantile(np.abs(wave), 0.95)
        return np.clip(wave, -limit, limit)

    return {
        "clean": lambda wave, rng: wave,
        "quiet": lambda wave, rng: wave / 10,
        "tone": lambda wave, rng: np.concatenate([0.15 * _sines([770, 1336], 3 * RATE // 4), wave]),
        "pauses": between_pauses,
        "telephone": telephone,
        "noise": lambda wave, rng: effects.add_at_snr(wave, noise(len(wave), rng), rng.uniform(5, 15)),
        "room": lambda wave, rng: effects.reverberate(wave, pick("rirs", rng)),
        "short": lambda wave, rng: wave[max(len(wave) // 2 - RATE, 0) :][: 2 * RATE],
        "gsm": lambda wave, rng: _coded(wave, 8000, "WAV", "GSM610"),
        "clipped": clipped,
    }


def _voice(model: SpeakerModel, wave: Array) -> Voice | None:
    try:
        return model._voices([_as_in_a_file(wave)], RATE)[0]
    except pyspk.UserError:
        return None


def _heard(model: SpeakerModel, corpus: Path, name: str, cache_dir: Path | None) -> Voices:
    """Each utterance in one condition. The cache serves models that differ only in their scoring."""
    files, degrade = open_data(corpus / "dev")["wav.scp"], conditions(corpus)[name]
    inspected = model._inspector.begin() is not None
    key = hashlib.sha256(f"{model._identity} {name} {inspected}".encode()).hexdigest()[:16]
    if cache_dir and (cache_dir / f"{key}.npz").is_file():
        with np.load(cache_dir / f"{key}.npz") as stored:
            columns = zip(stored["ids"], stored["embeddings"], stored["frames"], stored["doubts"], strict=True)
            return dict.fromkeys(files) | {str(k): Voice(e, int(n), str(d) or None) for k, e, n, d in columns}
    voices: Voices = {}
    for utterance, file in files.items():
        rng = np.random.default_rng(zlib.crc32(f"{name} {utterance}".encode()))
        voices[utterance] = _voice(model, degrade(soundfile.read(file, dtype="float32")[0], rng))
    if cache_dir:
        cache_dir.mkdir(parents=True, exist_ok=True)
        rows = [(k, v.embedding, v.frames, v.doubt or "") for k, v in voices.items() if v]
        ids, embeddings, frames, doubts = zip(*rows, strict=True)
        np.savez(cache_dir / f"{key}.npz", ids=ids, embeddings=embeddings, frames=frames, doubts=doubts)
    return voices


def _all_against_all(model: SpeakerModel, enrolled: Voices, tested: Voices) -> tuple[Array, Array]:
    """(enrolled, tested) twice: the ratio, or else the score, and whether `verify` would decide at all."""
    heard = {key: [voice] for key, voice in enrolled.items() if voice}
    gallery = Gallery(heard, model._system, model._choice.calibration)
    values = np.full((len(enrolled), len(tested)), -1e3)
    rows = [row for row, voice in enumerate(enrolled.values()) if voice]
    for column, voice in enumerate(tested.values()):
        if voice:
            scores, llrs = gallery.compare(voice)
            values[rows, column] = scores if llrs is None else llrs
    judged = [[bool(v) and not model._inspector.doubt(v) for v in side.values()] for side in (enrolled, tested)]
    return values, np.outer(*judged)


def _threshold(model: SpeakerModel) -> float:
    return model._choice.calibration.caution if model._choice.calibration else 0


def _verification_row(model: SpeakerModel, corpus: Path, enrolled: Voices, tested: Voices) -> list[str]:
    trials, position = read_trials(corpus / "dev.trials"), {key: row for row, key in enumerate(enrolled)}
    rows = np.array([position[key] for key in trials.enroll_ids])[trials.enroll]
    columns = np.array([position[key] for key in trials.test_ids])[trials.test]
    values, judged = (matrix[rows, columns] for matrix in _all_against_all(model, enrolled, tested))
    is_target, accepted = trials.labels(), judged & (values >= _threshold(model))
    shares = [accepted[~is_target].mean(), accepted[is_target].mean(), 1 - judged.mean()]
    decisions = [f"{100 * share:.1f}" for share in shares] if model._choice.calibration else []
    return [f"{100 * eer(values, is_target):.2f}", *decisions]


def _identification_rows(model: SpeakerModel, voices: Voices) -> Iterator[list[str]]:
    """Each speaker enrols one utterance, and is tested on other chapters."""
    assert model._choice.calibration
    values, judged = _all_against_all(model, voices, voices)
    speakers = np.array([key.split("-")[0] for key in voices])
    chapters = np.array([key.rpartition("-")[0] for key in voices])
    rng = np.random.default_rng(0)
    for count in (5, 15, 30):
        strangers, known = [], []
        for _ in range(100):
            people = rng.permutation(np.unique(speakers))[:count]
            enrolled = np.array([rng.choice(np.flatnonzero(speakers == person)) for person in people])
            margin = model._choice.calibration.identification_margin(count)
            is_named = (values[enrolled].max(axis=0) >= margin) & judged.diagonal()
            is_right = is_named & (people[values[enrolled].argmax(axis=0)] == speakers)
            is_enrolled = np.isin(speakers, people)
            strangers += list(is_named[~is_enrolled])
            known += list(is_right[is_enrolled & ~np.isin(chapters, chapters[enrolled])])
        yield [f"identify, {count} enrolled", "", f"{100 * np.mean(strangers):.1f}", f"{100 * np.mean(known):.1f}"]


@click.command()
@click.option("--corpus", type=click.Path(exists=True, path_type=Path), required=True, help="The libri7 folder.")
@click.option("--cache", "cache_dir", type=click.Path(path_type=Path), help="Keep the embeddings here.")
@click.option("--only", multiple=True, help="A condition; may be repeated.  [default: all]")
@click.argument("model_dir", type=click.Path(exists=True, path_type=Path))
def main(corpus: Path, cache_dir: Path | None, only: tuple[str, ...], model_dir: Path) -> None:
    """Print a row a condition: EER, strangers accepted, targets accepted, and trials without a decision, in percent."""
    model, heard = pyspk.load(model_dir), {}
    for name in only or conditions(corpus):
        heard[name] = _heard(model, corpus, name, cache_dir)
        print_row(name, *_verification_row(model, corpus, heard[name], heard[name]))
    if {"clean", "telephone"} <= heard.keys():
        print_row("telephone against clean", *_verification_row(model, corpus, heard["clean"], heard["telephone"]))
    if "clean" in heard and model._choice.calibration:
        for row in _identification_rows(model, heard["clean"]):
            print_row(*row)
        noises = {str(number): _voice(model, clip) for number, clip in enumerate(_clips(corpus / "noise"))}
        accepted = np.zeros((len(noises),) * 2, bool)
        if any(noises.values()):
            values, judged = _all_against_all(model, noises, noises)
            accepted = judged & (values >= _threshold(model))
        print_row("pairs of noises", "", f"{100 * accepted[np.triu_indices(len(noises), 1)].mean():.1f}")


if __name__ == "__main__":
    main()
