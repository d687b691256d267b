"""Simulated conversations with their reference, from a folder that has a sub-folder a speaker.

python -m benchmarks.conversations SPEAKERS OUT writes OUT/audio/*.wav and OUT/reference.rttm.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import click
import numpy as np
import soundfile

from pyspk.data.audio import AudioLoader, as_int16
from pyspk.data.audio_files import audio_files
from pyspk.diarization.rttm import write_rttm
from pyspk.diarization.turns import Turn
from pyspk.features import effects, sounds
from pyspk.features.degrading import CONDITIONS
from pyspk.util.arrays import Array

RATE = 16_000
_FRAME = RATE // 100
_SILENCE_DECIBELS = 30
_MIN_UTTERANCES = 12
_SHORT_TURN_SHARE, _SHORT_TURN_SECONDS = 0.25, (1.0, 3.0)
_NO_PAUSE_SHARE, _PAUSE_SECONDS = 0.25, (0.1, 1.0)
_GAIN_DECIBELS = 4
_NOISE_FLOOR = 10
_TELEPHONE_SHARE = 1 / 3
_ROOM_RT60, _ROOM_SNR, _NOISE_SECONDS = (0.2, 0.8), (10, 20), 20


def _without_silent_ends(wave: Array) -> Array:
    """By energy, so that the reference owes nothing to the speech detector under test."""
    power = np.square(wave[: len(wave) // _FRAME * _FRAME]).reshape(-1, _FRAME).mean(axis=1)
    loud = np.flatnonzero(power > np.quantile(power, 0.95) / 10 ** (_SILENCE_DECIBELS / 10))
    return wave[loud[0] * _FRAME : (loud[-1] + 1) * _FRAME]


def _speaking_order(speakers: int, turns: int, rng: np.random.Generator) -> Iterator[int]:
    """Everyone speaks twice. The other turns are shared unequally."""
    shares = rng.dirichlet(np.full(speakers, 2.0))
    order = [*range(speakers), *range(speakers), *rng.choice(speakers, max(turns - 2 * speakers, 0), p=shares)]
    return iter(rng.permutation(order))


def simulate(voices: dict[str, Sequence[Path]], turns: int, rng: np.random.Generator) -> tuple[Array, list[Turn]]:
    """int16 samples and their turns. A turn is an utterance from any of the speaker's sessions, or the start of one."""
    names, loader = list(voices), AudioLoader(RATE)
    utterances = [cycle([files[i] for i in rng.permutation(len(files))]) for files in voices.values()]
    gains = 10 ** (rng.uniform(-_GAIN_DECIBELS, _GAIN_DECIBELS, len(names)) / 20)
    parts, reference, position = [], [], 0
    for speaker in _speaking_order(len(names), turns, rng):
        speech = _without_silent_ends(loader.load(next(utterances[speaker])))
        if rng.random() < _SHORT_TURN_SHARE:
            speech = _without_silent_ends(speech[: int(rng.uniform(*_SHORT_TURN_SECONDS) * RATE)])
        pause = 0 if rng.random() < _NO_PAUSE_SHARE else int(rng.uniform(*_PAUSE_SECONDS) * RATE)
        part = np.concatenate([np.zeros(pause), speech * gains[speaker]])
        parts.append(as_int16(part + _NOISE_FLOOR * rng.standard_normal(len(part))))
        reference.append(Turn((position + pause) / RATE, (position + len(part)) / RATE, names[speaker]))
        position += len(part)
    return np.concatenate(parts), reference


def degrade(samples: Array, rng: np.random.Generator) -> Array:
    """All speakers share one telephone line, or one noisy room, which makes them more alike."""
    wave = samples.astype(np.float32)
    if rng.random() < _TELEPHONE_SHARE:
        return as_int16(CONDITIONS["telephone"](wave, RATE, rng))
    wave = effects.reverberate(wave, sounds.everyday_room(RATE, rng, _ROOM_RT60))
    noise = np.resize(sounds.everyday_noise(_NOISE_SECONDS * RATE, RATE, rng), len(wave))
    return as_int16(effects.add_at_snr(wave, noise, rng.uniform(*_ROOM_SNR)))


def write_conversations(
    speakers: Path, out: Path, sizes: Sequence[int], seed: int = 0, turns_a_speaker: int = 4, degraded: bool = False
) -> None:
    """One conversation for each entry of `sizes`, with that many speakers."""
    rng = np.random.default_rng(seed)
    voices = {folder.name: list(audio_files(folder)) for folder in sorted(speakers.iterdir()) if folder.is_dir()}
    usable = [name for name, files in voices.items() if len(files) >= _MIN_UTTERANCES]
    (out / "audio").mkdir(parents=True, exist_ok=True)
    references = {}
    for number, size in enumerate(sizes):
        name = f"talk{number:02}"
        chosen = {str(speaker): voices[speaker] for speaker in rng.choice(usable, size, replace=False)}
        samples, references[name] = simulate(chosen, turns_a_speaker * (size + 1), rng)
        soundfile.write(out / "audio" / f"{name}.wav", degrade(samples, rng) if degraded else samples, RATE)
    write_rttm(out / "reference.rttm", references)


def two_to_eight(count: int) -> list[int]:
    return [2 + number % 7 for number in range(count)]


@click.command()
@click.option("--count", default=28, help="Conversations, of 2 to 8 speakers in turn.")
@click.option("--seed", default=0)
@click.option("--degraded", is_flag=True, help="Put each on a telephone line or in a noisy room.")
@click.argument("speakers", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
def main(count: int, seed: int, degraded: bool, speakers: Path, out: Path) -> None:
    write_conversations(speakers, out, two_to_eight(count), seed, degraded=degraded)


if __name__ == "__main__":
    main()
