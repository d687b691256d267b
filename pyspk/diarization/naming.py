"""Names for the speakers of a recording."""

import logging
from collections.abc import Collection, Mapping, Sequence
from itertools import count

import numpy as np

from pyspk.diarization.turns import Turn
from pyspk.features.frontend import Frontend
from pyspk.inference.analysis import Analysis
from pyspk.inference.decision import Identification
from pyspk.inference.gallery import Gallery
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.voices import Voice
from pyspk.util.arrays import Array

log = logging.getLogger(__name__)
_SAMPLE_SECONDS = 30


def voice_sample(analysis: Analysis, turns: Sequence[Turn], frontend: Frontend) -> Array:
    """The network's input (frames, dim) for one speaker, from their longest turns, which are the surest."""
    spans = (analysis.frames(start, end) for start, end, _ in sorted(turns, key=lambda turn: turn.start - turn.end))
    frames = np.concatenate([np.arange(*span.indices(len(analysis.features))) for span in spans])
    frames = frames[: round(_SAMPLE_SECONDS * analysis.frames_per_second)]
    return frontend.prepare(analysis.features[frames], None if analysis.voiced is None else analysis.voiced[frames])


def enrolled_names(answers: Mapping[str, Identification]) -> dict[str, str]:
    """By cluster. A name goes to one cluster only: the one that is most like it."""
    names: dict[str, str] = {}
    for cluster, answer in sorted(answers.items(), key=lambda item: -item[1].candidates[0][1]):
        if answer.speaker is not None and answer.speaker not in names.values():
            names[cluster] = answer.speaker
    return names


def recognise(
    model: LoadedModel, gallery: Gallery, analysis: Analysis, turns: Sequence[Turn], recording: str
) -> dict[str, str]:
    """The enrolled name of each cluster that has one."""
    if analysis.quality and (problem := model.decider.quality_problem(analysis.quality)):
        log.warning("Nobody is named: %s %s", recording, problem)
        return {}
    samples = {
        cluster: voice_sample(analysis, [turn for turn in turns if turn.speaker == cluster], model.frontend)
        for cluster in sorted({turn.speaker for turn in turns})
    }
    embeddings = model.extractor((cluster, sample) for cluster, sample in samples.items() if len(sample))
    voices = {cluster: Voice(embedding, len(samples[cluster])) for cluster, embedding in embeddings}
    return enrolled_names({cluster: model.decider.identify(gallery, voice) for cluster, voice in voices.items()})


def with_names(turns: Sequence[Turn], known: Mapping[str, str], taken: Collection[str] = ()) -> list[Turn]:
    """The other clusters become speaker1, speaker2 and so on as they first speak, passing over `taken` names."""
    anonymous = (name for number in count(1) if (name := f"speaker{number}") not in taken)
    clusters = dict.fromkeys(turn.speaker for turn in turns)
    names = {cluster: known.get(cluster) or next(anonymous) for cluster in clusters}
    return [turn._replace(speaker=names[turn.speaker]) for turn in turns]
