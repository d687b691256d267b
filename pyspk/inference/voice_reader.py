"""From a recording to the one voice that a decision is about: its channel, its embedding and its problems."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pyspk.data.audio import AudioLoader
from pyspk.inference.analysis import Analysis, analyse
from pyspk.inference.audio_inputs import Audio, log_notes, name_of, no_speech, rereadable, sample_blocks
from pyspk.inference.decision import Decider, is_narrowband
from pyspk.inference.extractor import Extractor
from pyspk.inference.quality import Quality
from pyspk.inference.voices import Voice
from pyspk.util.arrays import Array

log = logging.getLogger(__name__)
_WINDOW_SECONDS = 1.5
_FEWEST_WINDOWS, _MOST_WINDOWS = 3, 24
# Less speech than this on a further channel is a stray sound.
_LEAST_CHANNEL_SECONDS = 1.0
# Of channels with one voice, the model's own is used unless another has this many times its energy of speech.
_CLEARER_CHANNEL_RATIO = 4


class _ChannelLoader(AudioLoader):
    """Notes in `others` which other channels differ from its own."""

    def __init__(self, rate: int, channel: int) -> None:
        super().__init__(rate, channel, all_tracks=True)
        self.others: set[int] = set()

    def note_conversions(self, rate: int, channels: int, channel: int | None = None) -> None:
        super().note_conversions(rate, 1)

    def pick_channel(self, samples: Array, channel: int | None = None) -> Array:
        own = super().pick_channel(samples, channel)
        if samples.shape[1] > 1:
            self.others.update(np.flatnonzero((samples != own[:, None]).any(axis=0)).tolist())
        return own


@dataclass(frozen=True)
class _Channel:
    """`inputs` are the network's: all the speech, and then the windows in which a second voice would show."""

    number: int
    quality: Quality
    inputs: list[Array]

    @property
    def speech_energy(self) -> float:
        return self.quality.speech_seconds * 10 ** (self.quality.level / 10)


@dataclass(frozen=True)
class VoiceReader:
    """Unless the user has chosen a `channel`, all are looked at."""

    extractor: Extractor
    decider: Decider
    channel: int | None

    def _windows(self, analysis: Analysis) -> Iterator[Array]:
        frames = np.arange(len(analysis.features)) if analysis.voiced is None else np.flatnonzero(analysis.voiced)
        length = round(_WINDOW_SECONDS * analysis.frames_per_second)
        count = min(round(len(frames) / length), _MOST_WINDOWS)
        if count < _FEWEST_WINDOWS or self.decider.calibration is None:
            return
        frontend = self.extractor.card.frontend
        for start in np.linspace(0, len(frames) - length, count).round().astype(int):
            window = frames[start : start + length]
            span = np.arange(window[0], window[-1] + 1)
            yield frontend.prepare(analysis.features[span], np.isin(span, window))

    def _analyse(self, audio: Audio, sample_rate: int | None, loader: AudioLoader) -> _Channel | None:
        """None if the channel has no speech."""
        frontend = self.extractor.card.frontend
        analysis = analyse(sample_blocks(audio, sample_rate, loader), frontend, quality=True)
        assert analysis.quality is not None
        speech = frontend.prepare(analysis.features, analysis.voiced)
        return _Channel(loader.channel, analysis.quality, [speech, *self._windows(analysis)]) if len(speech) else None

    def _channels(self, audio: Audio, sample_rate: int | None) -> list[_Channel]:
        """Those with speech, the one to use first."""
        frontend, source = self.extractor.card.frontend, rereadable(audio)
        rate = frontend.audio_options().rate
        loader = _ChannelLoader(rate, frontend.channel if self.channel is None else self.channel)
        found = [self._analyse(source, sample_rate, loader)]
        log_notes(audio, loader)
        others = sorted(loader.others) if self.channel is None else []
        found += [self._analyse(source, sample_rate, _ChannelLoader(rate, number)) for number in others]
        if not (channels := list(filter(None, found))):
            raise no_speech(audio)
        best, *rest = sorted(
            channels, key=lambda own: -own.speech_energy * (_CLEARER_CHANNEL_RATIO if own is found[0] else 1)
        )
        if others:
            log.info("%s: of its channels, number %d is used", name_of(audio), best.number)
        return [best, *(channel for channel in rest if channel.quality.speech_seconds >= _LEAST_CHANNEL_SECONDS)]

    def _problem(self, quality: Quality, channels: list[list[Voice]]) -> str | None:
        """Each of `channels` has the voices of its `inputs`."""
        (voice, *windows), *others = channels
        if any(self.decider.are_different_voices(voice, other[0]) for other in others):
            return "has different voices on its channels. Choose one with --channel (in Python, channel=N)"
        if problem := self.decider.quality_problem(quality):
            return problem
        if windows and self.decider.has_several_voices(windows):
            return "has several voices. Cut out the one that you mean; pyspk diarize says who speaks when"
        return None

    def _voice(self, audio: Audio, sample_rate: int | None) -> Voice:
        best, *others = self._channels(audio, sample_rate)
        inputs = [best.inputs, *(other.inputs[:1] for other in others)]
        narrowband = is_narrowband(best.quality, self.extractor.card.frontend)
        embeddings = (vector for _, vector in self.extractor(("", features) for own in inputs for features in own))
        voices = [[Voice(next(embeddings), len(features), None, narrowband) for features in own] for own in inputs]
        problem = self._problem(best.quality, voices)
        return dataclasses.replace(voices[0][0], problem=problem and f"{name_of(audio)} {problem}")

    def read(self, recordings: Sequence[Audio], sample_rate: int | None) -> list[Voice]:
        return [self._voice(audio, sample_rate) for audio in recordings]
