"""Simulated conversations with their reference, from a folder that has a sub-folder a speaker.

python -m benchmarks.conversations SPEAKERS OUT writes OUT/audio/*.wav and OUT/reference.rttm.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import click
import numpy as np
import soundfile

from pyspk.data.audio import AudioLoader, as_int16
from pyspk.data.audio_files import audio_files
from pyspk.diarization.rttm import write_rttm
from pyspk.diarization.turns import Turn, join_spans
from pyspk.features import effects, sounds
from pyspk.features.degrading import CONDITIONS
from pyspk.util.arrays import Array

RATE = 16_000
_FRAME = RATE // 100
_UNDER_PEAK_DECIBELS, _OVER_FLOOR_DECIBELS = 30, 10
_MARKED_PAUSE_SECONDS, _SHORTEST_SOUND_SECONDS = 0.3, 0.15
_MIN_UTTERANCES = 12
_CROSSTALK_DELAY = RATE // 50
_TURN_SPREAD, _TURN_SECONDS = 0.9, (0.6, 30)
_GAP_SPREAD_SECONDS = 0.45
_BACK_CHANNEL_SECONDS = (0.3, 0.8)
_CUT_SEARCH_FRAMES = 15
_LEVEL, _GAIN_DECIBELS, _NOISE_FLOOR = 1500, 4, 10
_ROOM_RT60, _SNR, _NOISE_SECONDS = (0.2, 0.7), (12, 30), 20


@dataclass(frozen=True)
class Style:
    """`turn` is the median length of a turn, and `gap` the mean time to the next, which may start early."""

    sizes: tuple[int, ...]
    turn: float
    gap: float
    back_channels_a_minute: float
    channels: tuple[str, ...]


STYLES = {
    "call": Style((2, 2, 2, 3), turn=2.5, gap=0.2, back_channels_a_minute=5, channels=("telephone", "mobile", "clean")),
    "meeting": Style((3, 4, 5, 4), turn=2.5, gap=0.0, back_channels_a_minute=7, channels=("room",)),
    "broadcast": Style((1, 2, 4, 6, 8), turn=8, gap=0.35, back_channels_a_minute=1, channels=("clean",)),
}


class Voice:
    """A speaker's utterances, one after another without end, session by session."""

    def __init__(self, files: Sequence[Path], rng: np.random.Generator) -> None:
        first = int(rng.integers(len(files)))
        self._files = cycle([*files[first:], *files[:first]])
        self._level = _LEVEL * 10 ** (rng.uniform(-_GAIN_DECIBELS, _GAIN_DECIBELS) / 20)
        self._frames, self._is_speech = np.zeros((0, _FRAME), np.float32), np.zeros(0, bool)

    def _read_utterance(self) -> None:
        """Speech is found by energy, so that the reference owes nothing to the detectors under test."""
        wave = AudioLoader(RATE).load(next(self._files))
        frames = wave[: len(wave) // _FRAME * _FRAME].reshape(-1, _FRAME)
        decibels = 10 * np.log10(frames.var(axis=1) + 1e-3)
        floor, peak = np.quantile(decibels, [0.05, 0.95])
        is_speech = np.zeros(len(frames), bool)
        for start, end in _spans(decibels > max(peak - _UNDER_PEAK_DECIBELS, floor + _OVER_FLOOR_DECIBELS)):
            is_speech[round(100 * start) : round(100 * end)] = end - start > _SHORTEST_SOUND_SECONDS
        if is_speech.any():
            kept = slice(is_speech.argmax(), len(frames) - is_speech[::-1].argmax() + 40)
            self._frames = np.concatenate([self._frames, frames[kept] * self._level / frames[is_speech].std()])
            self._is_speech = np.concatenate([self._is_speech, is_speech[kept]])

    def say(self, seconds: float) -> tuple[Array, Array]:
        """About so many seconds, cut where it is quietest: the samples, and their spans of speech (n, 2)."""
        length = round(100 * seconds)
        while not self._is_speech.any() or len(self._frames) < self._is_speech.argmax() + length + _CUT_SEARCH_FRAMES:
            self._read_utterance()
        start = int(self._is_speech.argmax())
        near = np.arange(start + length - _CUT_SEARCH_FRAMES // 2, start + length + _CUT_SEARCH_FRAMES)
        end = near[self._frames[near].var(axis=1).argmin()]
        wave, spans = self._frames[start:end].ravel(), _spans(self._is_speech[start:end])
        self._frames, self._is_speech = self._frames[end:], self._is_speech[end:]
        distance_to_edge = np.minimum(np.arange(len(wave)), np.arange(len(wave))[::-1])
        return wave * np.minimum(distance_to_edge / _FRAME, 1), spans


def _spans(is_speech: Array) -> Array:
    edges = np.flatnonzero(np.diff(is_speech, prepend=False, append=False)).reshape(-1, 2)
    return join_spans((edges / 100).tolist(), _MARKED_PAUSE_SECONDS)


def _speaking_order(speakers: int, rng: np.random.Generator) -> Iterator[int]:
    """Everyone gets an early turn. The other turns are shared unequally."""
    shares, order = rng.dirichlet(np.full(speakers, 2.0)), rng.permutation(speakers)
    yield from order
    last = order[-1]
    while True:
        others = shares * (np.arange(speakers) != last) if speakers > 1 else shares
        yield (last := rng.choice(speakers, p=others / others.sum()))


def simulate(
    files: dict[str, Sequence[Path]], style: Style, seconds: float, rng: np.random.Generator, sides: int = 1
) -> tuple[Array, list[Turn]]:
    """The samples (samples, sides) of at least `seconds`, and their turns. The speakers take the sides in turn."""
    names, voices = list(files), [Voice(own, rng) for own in files.values()]
    samples = np.zeros((int((seconds + 2 * _TURN_SECONDS[1]) * RATE), sides), np.float32)
    turns, busy_until = [], np.zeros(len(names))

    def add(speaker: int, start: float, length: float) -> float:
        wave, spans = voices[speaker].say(length)
        first = round(max(start, busy_until[speaker]) * RATE)
        samples[first : first + len(wave), speaker % sides] += wave
        turns.extend(Turn(first / RATE + a, first / RATE + b, names[speaker]) for a, b in spans.tolist())
        busy_until[speaker] = turns[-1].end + _MARKED_PAUSE_SECONDS
        return turns[-1].end

    start = rng.uniform(0, 1)
    for speaker in _speaking_order(len(names), rng):
        end = add(speaker, start, np.clip(style.turn * rng.lognormal(0, _TURN_SPREAD), *_TURN_SECONDS))
        back_channels = rng.poisson(style.back_channels_a_minute * (end - start) / 60) if len(names) > 1 else 0
        for time in np.sort(rng.uniform(start, end, back_channels)):
            add((speaker + rng.integers(1, len(names))) % len(names), time, rng.uniform(*_BACK_CHANNEL_SECONDS))
        if end >= seconds:
            break
        start = max(end + rng.normal(style.gap, _GAP_SPREAD_SECONDS), (start + end) / 2)
    return samples[: int(busy_until.max() * RATE)], sorted(turns)


def record(wave: Array, channel: str, rng: np.random.Generator) -> Array:
    """int16 samples, as one microphone or line gives them. Sharing it makes the speakers more alike."""
    if channel == "room":
        wave = effects.reverberate(wave, sounds.everyday_room(RATE, rng, _ROOM_RT60))
    if channel != "clean":
        noise = np.resize(sounds.everyday_noise(_NOISE_SECONDS * RATE, RATE, rng), len(wave))
        wave = effects.add_at_snr(wave, noise, rng.uniform(*_SNR))
    wave = wave + _NOISE_FLOOR * rng.standard_normal(len(wave), np.float32)
    return as_int16(wave if channel == "room" else CONDITIONS[channel](wave, RATE, rng))


def read_speakers(folder: Path) -> dict[str, list[Path]]:
    files = {speaker.name: sorted(audio_files(speaker)) for speaker in sorted(folder.iterdir()) if speaker.is_dir()}
    return {name: own for name, own in files.items() if len(own) >= _MIN_UTTERANCES}


@dataclass(frozen=True)
class Conversation:
    style: str
    speakers: int
    seconds: float
    channel: str = "clean"
    crosstalk: float | None = None  # In decibels. With it, the speakers are on two channels.


def varied(count: int, seconds: Sequence[float] = (30, 120, 60, 240), seed: int = 0) -> list[Conversation]:
    """Calls, meetings and broadcasts in turn. Broadcasts last twice as long."""
    rng, conversations = np.random.default_rng(seed), []
    for _, (name, style), length in zip(range(count), cycle(STYLES.items()), cycle(seconds)):
        size, channel = int(rng.choice(style.sizes)), str(rng.choice(style.channels))
        conversations.append(Conversation(name, size, length * (2 if name == "broadcast" else 1), channel))
    return conversations


def write_conversations(speakers: Path, out: Path, conversations: Sequence[Conversation], seed: int = 0) -> None:
    rng, files, references = np.random.default_rng(seed), read_speakers(speakers), {}
    (out / "audio").mkdir(parents=True, exist_ok=True)
    for number, each in enumerate(conversations):
        name = f"{each.style}{number:02}"
        chosen = {str(speaker): files[speaker] for speaker in rng.choice(list(files), each.speakers, replace=False)}
        sides = 1 if each.crosstalk is None else 2
        samples, references[name] = simulate(chosen, STYLES[each.style], each.seconds, rng, sides)
        if each.crosstalk is not None:
            samples += 10 ** (each.crosstalk / 20) * np.roll(samples[:, ::-1], _CROSSTALK_DELAY, axis=0)
        recorded = np.column_stack([record(side, each.channel, rng) for side in samples.T])
        soundfile.write(out / "audio" / f"{name}.wav", recorded, RATE)
    write_rttm(out / "reference.rttm", references)


@click.command()
@click.option("--count", default=24, help="Conversations: calls, meetings and broadcasts in turn.")
@click.option("--seed", default=0)
@click.option("--crosstalk", type=float, help="Only telephone calls on two channels, which leak at so many decibels.")
@click.argument("speakers", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
def main(count: int, seed: int, crosstalk: float | None, speakers: Path, out: Path) -> None:
    calls = [Conversation("call", 2, 60, "telephone", crosstalk)] * count
    write_conversations(speakers, out, varied(count, seed=seed) if crosstalk is None else calls, seed)


if __name__ == "__main__":
    main()
