"""From a recording to the embeddings of short windows of its speech."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.utterances import MAX_OVERSHOOT_SECONDS
from pyspk.diarization.turns import TIME_PRECISION, join_spans
from pyspk.diarization.windows import Windows, spread_windows
from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.features.silero import SileroOptions, SpeechProbabilities
from pyspk.inference.extractor import Extractor
from pyspk.util.arrays import Array

# Speech goes on through weaker evidence than for verification, where losing some of it costs nothing.
_DETECTOR = SileroOptions(off_threshold=0.15)

Spans = Sequence[tuple[float, float]]


class MixingLoader(AudioLoader):
    """Hears all channels together, because a call often has one speaker on each."""

    def note_conversions(self, rate: int, channels: int, channel: int | None = None) -> None:
        super().note_conversions(rate, 1)
        if channels > 1:
            self.notes["with several channels, which were mixed"] += 1

    def pick_channel(self, samples: Array, channel: int | None = None) -> Array:
        return samples.mean(axis=1) if samples.shape[1] > 1 else samples[:, 0]


@dataclass(frozen=True)
class Speech:
    """A recording of `seconds`: its raw `features` (frames, dim), and its `segments` of speech as (start, end) (n, 2).

    `voiced` (frames,) marks the frames that the front end's own detector keeps, if it has one.
    """

    seconds: float
    features: Array
    voiced: Array | None
    frames_per_second: float
    segments: Array

    def frames(self, start: float, end: float) -> slice:
        return frames_between(start, end, self.frames_per_second, len(self.features))


def frames_between(start: float, end: float, frames_per_second: float, total: int) -> slice:
    """Never empty. Equal durations give equal lengths, which can share a batch."""
    length = max(round((end - start) * frames_per_second), 1)
    first = min(round(start * frames_per_second), total - 1)
    return slice(first, first + length)


def _within_recording(segments: Spans, seconds: float) -> Array:
    """An end of infinity is that of the recording."""
    for start, end in segments:
        if start >= seconds or seconds + MAX_OVERSHOOT_SECONDS < end < np.inf:
            raise AudioError(f"the segment {start}-{end} s lies outside its recording of {seconds:.2f} s")
    return np.minimum(join_spans(segments, max_gap=-2 * TIME_PRECISION), seconds)


def find_speech(blocks: Iterable[Array], frontend: Frontend, segments: Spans | None, progress: bool) -> Speech:
    """From consecutive blocks of samples. Without `segments`, Silero finds the speech, whatever the model's own VAD."""
    options = frontend.audio_options()
    detector = SpeechProbabilities(options.rate)
    samples = 0

    def heard() -> Iterator[Array]:
        nonlocal samples
        with tqdm(desc="finding speech", unit=" s", disable=None if progress else True, leave=False) as bar:
            for block in blocks:
                if segments is None:
                    detector.hear(block)
                samples += len(block)
                bar.update(samples // options.rate - bar.n)
                yield block

    features, voiced = frontend.analyse(heard())
    seconds = samples / options.rate
    if segments is None:
        found = np.minimum(join_spans(_DETECTOR.regions(detector.finish()).tolist()), seconds)
    else:
        found = _within_recording(segments, seconds)
    return Speech(
        seconds, features, voiced, options.rate / options.shift_samples, found if len(features) else found[:0]
    )


def _window_inputs(speech: Speech, segment: Array, windows: Array, frontend: Frontend) -> Iterator[Array]:
    """The network's input for each of a segment's `windows` (n, 2).

    A sliding mean reaches over the segment. To a model that takes an utterance's mean, a window is the utterance.
    """
    features, by_window = speech.features[speech.frames(*segment)], frontend.cmn_window == WHOLE_UTTERANCE
    if not by_window:
        features = frontend.prepare(features, None)
    for start, end in windows - segment[0]:
        cut = features[frames_between(start, end, speech.frames_per_second, len(features))]
        yield frontend.prepare(cut, None) if by_window else cut


def embed_windows(speech: Speech, extractor: Extractor, progress: bool) -> Windows:
    """There must be some speech."""
    frontend = extractor.card.frontend
    windows = [spread_windows(start, end) for start, end in speech.segments]

    def inputs() -> Iterator[tuple[str, Array]]:
        for segment, own in zip(speech.segments, windows, strict=True):
            yield from (("", features) for features in _window_inputs(speech, segment, own, frontend))

    total = sum(map(len, windows))
    embedded = tqdm(extractor(inputs()), "embedding", total, False, unit="window", disable=None if progress else True)
    return Windows(np.concatenate(windows), np.array([embedding for _, embedding in embedded]))
