"""Drawing effects for a waveform, and naming the augmented copies of an utterance."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyspk.data.audio_files import audio_files
from pyspk.data.datadir import DataDir
from pyspk.data.recording import INT16_SCALE
from pyspk.features import effects, sounds
from pyspk.features.augment_config import AugmentConfig
from pyspk.features.clips import Clips
from pyspk.kaldi.text_tables import Table
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

# How RIRS_NOISES, MUSAN and collections like them name their files and folders.
_ROOM_NAME = re.compile(r"(?<![a-z])(rirs?|impulse.?responses?|air_type\d)(?![a-z])", re.IGNORECASE)
_NOISE_NAME = re.compile(r"(?<![a-z])noises?(?![a-z])|^(music|speech)-.+-\d{4}\.", re.IGNORECASE)
_SIMULATED_ROOM_NAME = re.compile(r"Room\d+-\d+\.")


def _named_kind(relative: Path) -> str | None:
    """Whether it is a room or a noise, by its name or else that of the nearest folder which names one of the two."""
    for name in reversed(relative.parts):
        is_room = bool(_ROOM_NAME.search(name) or _SIMULATED_ROOM_NAME.match(name))
        if is_room != bool(_NOISE_NAME.search(name)):
            return "room" if is_room else "noise"
    return None


def _clips(folder: Path, kind: str) -> list[Path]:
    """The audio files that are not named as the other kind. Corpora keep room responses and noises side by side."""
    if not (files := list(audio_files(folder))):
        raise UserError(f"{folder} holds no audio to augment with.")
    if not (kept := [path for path in files if _named_kind(path.relative_to(folder.absolute())) in (kind, None)]):
        found, wanted = ("noises", "room responses") if kind == "room" else ("room responses", "noises")
        raise UserError(f"{folder} should hold {wanted}, but its files are named as {found}, such as {files[0]}.")
    return kept


def room_files(folder: Path) -> list[Path]:
    return _clips(folder, "room")


def noise_files(folder: Path) -> dict[str, list[Path]]:
    """Clips by kind. A MUSAN layout has noise, music and speech; any other folder is all noise."""
    if kinds := [kind for kind in ("music", "speech") if (folder / kind).is_dir()]:
        return {kind: _clips(folder / kind, "noise") for kind in ("noise", *kinds) if (folder / kind).is_dir()}
    return {"noise": _clips(folder, "noise")}


def sound_files(config: AugmentConfig) -> list[Path]:
    folders = {"room": config.rir_dir, "noise": config.noise_dir}
    return [path for kind, folder in folders.items() if folder for path in _clips(folder, kind)]


@dataclass
class Corruption:
    """What was drawn for one waveform, in the order in which it is applied. `noise` and `hiss` have its length."""

    room: Array | None = None
    noise: Array | None = None
    snr: float = 0.0
    peak_normalise: bool = False
    smoothing_width: float = 0.0
    hiss: Array | None = None
    gain: float = 1.0

    def apply(self, wave: Array) -> Array:
        """The result has the length of `wave` and is aligned with it."""
        if self.room is not None:
            wave = effects.reverberate(wave, self.room)
        if self.noise is not None:
            wave = effects.add_at_snr(wave, self.noise, self.snr)
        if self.peak_normalise:
            wave = effects.peak_normalise(wave)
        wave = effects.smooth(wave, self.smoothing_width)
        if self.hiss is not None:
            wave = wave + self.hiss
        return wave * np.float32(self.gain)


class Augmenter:
    """Applies a config's effects. Without folders of rooms and noises, it generates them."""

    def __init__(self, config: AugmentConfig, rate: int) -> None:
        self.config, self.rate = config, rate
        self._rooms = room_files(config.rir_dir) if config.rir_dir else []
        self._noises = noise_files(config.noise_dir) if config.noise_dir else {}
        self._clips = Clips(rate)

    def _excerpt(self, kind: str, samples: int, rng: np.random.Generator) -> Array:
        return self._clips.excerpt(self._noises[kind][rng.integers(len(self._noises[kind]))], samples, rng)

    def _noise_and_snr(self, samples: int, rng: np.random.Generator) -> tuple[Array, float]:
        config = self.config
        if not self._noises:
            return sounds.everyday_noise(samples, self.rate, rng), rng.uniform(*config.noise_snr)
        kind = sorted(self._noises)[rng.integers(len(self._noises))]
        clips = [self._excerpt(kind, samples, rng) for _ in range(rng.integers(3, 8) if kind == "speech" else 1)]
        mixed = np.sum([clip / np.float32(np.sqrt(effects.power(clip)) + 1e-9) for clip in clips], axis=0)
        snr = {"noise": config.noise_snr, "music": config.music_snr, "speech": config.babble_snr}[kind]
        return mixed, rng.uniform(*snr)

    def _room(self, rng: np.random.Generator) -> Array:
        if self._rooms:
            return self._clips.load(self._rooms[rng.integers(len(self._rooms))]) / np.float32(INT16_SCALE)
        return sounds.everyday_room(self.rate, rng, self.config.rt60)

    def _hiss(self, samples: int, rng: np.random.Generator) -> Array | None:
        layers = []
        while rng.random() < self.config.coloured_noise:
            level = abs(rng.normal(0, self.config.coloured_noise_level)) * INT16_SCALE
            noise = rng.standard_normal(samples, np.float32) * np.float32(level)
            layers.append(effects.smooth(noise, abs(rng.normal(0, 1.5))) if rng.random() < 0.8 else noise)
        return np.sum(layers, axis=0) if layers else None

    def draw(self, samples: int, rng: np.random.Generator) -> Corruption:
        config, drawn = self.config, Corruption(peak_normalise=self.config.peak_normalise)
        if rng.random() < config.reverb:
            drawn.room = self._room(rng)
        if rng.random() < config.additive:
            drawn.noise, drawn.snr = self._noise_and_snr(samples, rng)
        if rng.random() < config.smoothing:
            drawn.smoothing_width = abs(rng.normal(0, config.smoothing_width))
        drawn.hiss = self._hiss(samples, rng)
        if rng.random() < config.gain:
            drawn.gain = 10 ** (rng.uniform(*config.gain_db) / 20)
        return drawn

    def corrupt(self, wave: Array, rng: np.random.Generator) -> Array:
        return self.draw(len(wave), rng).apply(wave)

    def copies(self, utterance: str, wave: Array, seed: int) -> Iterator[tuple["Copy", Array]]:
        """Every copy of an utterance; each clean one comes before its corrupted ones. Jobs do not affect the draw."""
        for copy in planned_copies(self.config):
            if copy.number == 0:
                clean = effects.change_speed(wave, copy.speed, self.rate)
                yield copy, clean
            else:
                stream = hashlib.sha256(copy.utterance(utterance).encode()).digest()[:8]
                yield copy, self.corrupt(clean, np.random.default_rng([seed, *stream]))


@dataclass(frozen=True)
class Copy:
    """Number 0 is the clean copy. Each speed makes a new speaker."""

    speed: float = 1.0
    number: int = 0

    def speaker(self, name: str) -> str:
        return name if self.speed == 1 else f"sp{self.speed:g}-{name}"

    def utterance(self, name: str) -> str:
        return self.speaker(name) + (f"-aug{self.number}" if self.number else "")


def planned_copies(config: AugmentConfig) -> list[Copy]:
    return [Copy(speed, number) for speed in config.all_speeds for number in range(config.copies + 1)]


def augmented_labels(data: DataDir, config: AugmentConfig) -> dict[str, Table]:
    """utt2spk and utt2uniq for all the copies of `data`."""
    copies, utt2spk, utt2uniq = planned_copies(config), {}, {}
    for utterance, speaker in data["utt2spk"].items():
        for copy in copies:
            if (name := copy.utterance(utterance)) in utt2spk:
                raise UserError(f"{data.path}: a copy of '{utterance}' would be '{name}', which exists. Augment once.")
            utt2spk[name], utt2uniq[name] = copy.speaker(speaker), data.original(utterance)
    return {"utt2spk": utt2spk, "utt2uniq": utt2uniq}
