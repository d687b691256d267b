"""The built-in demo corpus: synthetic voices from a source-filter model."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyspk.data.audio import write_audio
from pyspk.jobs.records import Step
from pyspk.util.arrays import Array
from pyspk.util.files import write_lines

log = logging.getLogger(__name__)
RATE = 16_000
NOTICE_FILE = "SYNTHETIC"
NOTICE = "These voices are synthetic. Results on them say nothing about real speech."
# Formants in Hz of a neutral adult voice, for six vowels.
_VOWELS = np.array(
    [
        [280, 2250, 2950, 3700],
        [480, 1900, 2550, 3600],
        [720, 1200, 2500, 3500],
        [520, 880, 2450, 3400],
        [320, 850, 2300, 3350],
        [500, 1450, 2400, 3500],
    ]
)


@dataclass(frozen=True)
class _Voice:
    pitch: float
    formants: Array
    bandwidths: Array
    tilt: float
    breathiness: float

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "_Voice":
        tract = rng.uniform(0.88, 1.18) * rng.normal(1, 0.03, 4) * rng.normal(1, 0.025, _VOWELS.shape)
        bandwidths = np.array([80, 110, 150, 200]) * rng.uniform(0.7, 1.5, 4)
        return cls(rng.uniform(90, 240), _VOWELS * tract, bandwidths, rng.uniform(0.3, 1), rng.uniform(0.03, 0.3))


def _syllable(voice: _Voice, pitch: float, rng: np.random.Generator) -> Array:
    samples = 256 * int(rng.integers(7, 17))
    contour = pitch * np.linspace(rng.normal(1, 0.06), rng.normal(1, 0.06), samples)
    pulses = np.diff(np.floor(np.cumsum(contour) / RATE), prepend=0) * np.sqrt(RATE / pitch)
    source = pulses + voice.breathiness * rng.standard_normal(samples)
    hertz = np.fft.rfftfreq(samples, 1 / RATE)[:, None]
    formants = voice.formants[rng.integers(len(_VOWELS))] * rng.normal(1, 0.025, 4)
    resonances = formants**2 / (formants**2 - hertz**2 + 1j * hertz * voice.bandwidths)
    sound = np.fft.irfft(np.fft.rfft(source) * resonances.prod(axis=1) * (1 + hertz[:, 0] / 300) ** -voice.tilt)
    return (sound - sound.mean()) / sound.std() * np.hanning(samples) ** 0.3 * rng.uniform(0.5, 1)


def _recording(voice: _Voice, pitch: float, microphone: Array, rng: np.random.Generator) -> Array:
    parts = []
    for _ in range(rng.integers(12, 20)):
        parts += [_syllable(voice, pitch, rng), np.zeros(256 * rng.choice([0, 0, 1, 8]))]
    wave = np.convolve(np.concatenate(parts), microphone, "same")
    noise = rng.standard_normal(len(wave)) * 10 ** (-rng.uniform(20, 40) / 20)
    return (wave / wave.std() + noise) * rng.uniform(500, 3000)


def _write_speaker(folder: Path, rng: np.random.Generator) -> None:
    """Each session has its own microphone and pitch."""
    voice = _Voice.draw(rng)
    for session in "abc":
        microphone = np.append(1, rng.normal(0, 0.4, 12) * np.linspace(1, 0.2, 12))
        pitch = voice.pitch * rng.normal(1, 0.08)
        for take in range(3):
            wave = _recording(voice, pitch, microphone, rng)
            write_audio(folder / session / f"{folder.name}-{session}-{take}.wav", wave, RATE)


def example_speech(count: int) -> list[Array]:
    """Always the same recordings, each of another voice, at RATE and on the int16 scale."""
    rng = np.random.default_rng(0)
    voices = [_Voice.draw(rng) for _ in range(count)]
    return [_recording(voice, voice.pitch, np.ones(1), rng).astype(np.float32) for voice in voices]


def make_demo(directory: Path, train_speakers: int = 100, test_speakers: int = 20, seed: int = 0) -> None:
    """Write `train/` and `test/` as speaker/session/utterance.wav."""

    def write(folder: Path) -> None:
        log.info("Generating the demo's synthetic voices")
        write_lines(folder / NOTICE_FILE, [NOTICE])
        for number in range(train_speakers + test_speakers):
            part = "train" if number < train_speakers else "test"
            _write_speaker(folder / part / f"voice{number:03d}", np.random.default_rng([seed, number]))

    step = Step(directory, "make-demo", inputs={"settings": [train_speakers, test_speakers, seed]})
    if not step.skips():
        step.run(write)


def is_synthetic(data: Path) -> bool:
    return (data.resolve().parent / NOTICE_FILE).is_file()
