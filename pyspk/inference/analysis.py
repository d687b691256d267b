"""One pass over a recording, which verification, enrolment and diarization all start from."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pyspk.features.frontend import Frontend
from pyspk.features.options import Listener
from pyspk.features.silero import SileroOptions, SpeechProbabilities
from pyspk.features.spectral import extractor_for
from pyspk.inference.local_speakers import LocalSpeakerFinder, LocalSpeakers, SegmentationNetwork
from pyspk.inference.quality import Quality, QualityMeter
from pyspk.util.arrays import Array
from pyspk.util.blas import one_blas_thread


@dataclass(frozen=True)
class Analysis:
    """A recording of `seconds`, with its raw `features` (frames, dim).

    voiced: (frames,), the frames that the model's own VAD keeps, if it has one.
    speech_probabilities: Silero's, one for each of its windows. This and the rest are None unless asked for.
    """

    seconds: float
    frames_per_second: float
    features: Array
    voiced: Array | None
    speech_probabilities: Array | None = None
    quality: Quality | None = None
    local_speakers: LocalSpeakers | None = None

    def frames(self, start: float, end: float) -> slice:
        return frames_between(start, end, self.frames_per_second, len(self.features))


def frames_between(start: float, end: float, frames_per_second: float, total: int) -> slice:
    """Never empty. Equal durations give equal lengths, which can share a batch."""
    length = max(round((end - start) * frames_per_second), 1)
    first = min(round(start * frames_per_second), total - 1)
    return slice(first, first + length)


@one_blas_thread()
def analyse(
    blocks: Iterable[Array],
    frontend: Frontend,
    *,
    speech: bool = False,
    quality: bool = False,
    segmentation: SegmentationNetwork | None = None,
) -> Analysis:
    """From consecutive blocks of samples. Silero runs once, for the model's VAD, `speech` and `quality` together."""
    options, vad = frontend.audio_options(), frontend.vad
    silero_vad = vad if type(vad) is SileroOptions else None
    other_vad = vad.listener(options) if vad and not silero_vad else None
    silero = SpeechProbabilities(options.rate) if speech or quality or silero_vad else None
    meter = QualityMeter(options.rate) if quality else None
    listeners: list[Listener | SpeechProbabilities | QualityMeter] = [
        listener for listener in (other_vad, silero, meter) if listener
    ]
    finder = LocalSpeakerFinder(segmentation, options.rate) if segmentation else None
    samples = 0

    def shared_blocks() -> Iterator[Array]:
        nonlocal samples
        for block in blocks:
            for listener in listeners:
                listener.hear(block)
            if finder:
                finder.add(block)
            samples += len(block)
            yield block

    features, log_energy = extractor_for(options)(shared_blocks())
    voiced = other_vad.decide(log_energy) if other_vad else None
    analysis = Analysis(samples / options.rate, options.rate / options.shift_samples, features, voiced)
    if finder:
        analysis = dataclasses.replace(analysis, local_speakers=finder.finish())
    if silero is None:
        return analysis
    probabilities = silero.finish()
    if silero_vad:
        voiced = silero_vad.voiced_frames(probabilities, log_energy, options)
    input_frames = np.arange(len(features)) if voiced is None else np.flatnonzero(voiced)
    measured = meter.finish(probabilities, input_frames * options.shift_samples) if meter else None
    return dataclasses.replace(analysis, voiced=voiced, speech_probabilities=probabilities, quality=measured)
