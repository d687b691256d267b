"""python -m benchmarks.diarization_methods MODEL AUDIO REFERENCE prints the DER of each way of clustering.

Each recording is embedded once. The collar is 0.25 s, and overlapping speech is scored. The last rows leave out one
part of the default clustering each.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import click
import numpy as np

from pyspk.diarization.centroids import CentroidSettings
from pyspk.diarization.channels import split_sides
from pyspk.diarization.clustering import Clustering
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.der import compare_recordings, total_errors
from pyspk.diarization.diarizer import Diarizer
from pyspk.diarization.inputs import open_recordings
from pyspk.diarization.network_source import DEFAULT_SEGMENTATION, load_network
from pyspk.diarization.rttm import Turns, read_rttm
from pyspk.diarization.segmenters import segmenter_for
from pyspk.diarization.transcripts.segments import Segment, Word, with_speakers
from pyspk.diarization.turns import MAX_SECONDS, Turn
from pyspk.inference.loaded_model import LoadedModel

_PATH = click.Path(exists=True, path_type=Path)
_WORD_SECONDS = 0.3
_LEFT_OUT = {
    "most_common_share": 0,
    "noise_allowance": 0,
    "minor_bonus": 0,
    "local_speaker_weight": 0,
    "neighbour_weight": 0,
    "overlap_penalty": 0,
    "least_seconds": (0, 0),
}


def _systems(model: LoadedModel) -> Iterator[tuple[str, Clustering, bool]]:
    """(title, clustering, whether the count is given)"""
    scorings = ["cosine", *["plda"] * bool(model.backend.plda), *["relation"] * bool(model.card.network.relation)]
    by_pairs = [(method, scoring) for method in ("ahc", "spectral") for scoring in scorings]
    for method, scoring in [("centroid", "cosine"), *by_pairs, ("vbx", "cosine")]:
        yield f"{method}, {scoring}", Clustering(method, scoring), False
        yield f"{method}, {scoring}, count given", Clustering(method, scoring), True
    for name, value in _LEFT_OUT.items():
        yield f"{name} = {value}", Clustering(centroids=replace(CentroidSettings(), **{name: value})), False


def _right_words(truth: list[Turn], found: list[Turn], matches: dict[str, str]) -> tuple[list[bool], list[bool]]:
    """Whether each word gets its speaker: all words, and those that nobody else talks over.

    The reference's turns are cut into words of about _WORD_SECONDS.
    """
    right, is_solo = [], []
    for start, end, speaker in truth:
        edges = np.linspace(start, end, max(round((end - start) / _WORD_SECONDS), 1) + 1)
        words = tuple(Word(*times, "word") for times in pairwise(edges))
        labelled = with_speakers([Segment(start, end, "", words)], found)
        right += [matches.get(word.speaker) == speaker for segment in labelled for word in segment.words]
        others = [turn for turn in truth if turn.speaker != speaker and turn.start < end and turn.end > start]
        is_solo += [not any(turn.start < word.end and turn.end > word.start for turn in others) for word in words]
    return right, [each for each, solo in zip(right, is_solo, strict=True) if solo]


def _row(title: str, truth: Turns, found: Turns, with_words: bool) -> str:
    comparisons = compare_recordings(truth, found, {name: [(0, MAX_SECONDS)] for name in truth}, collar=0.25)
    total = total_errors(comparisons.values()).as_json()
    right = sum(each.errors.reference_speakers == each.errors.hypothesis_speakers for each in comparisons.values())
    cells = [f"{total[key]:.2f}" for key in ("der", "missed", "false_alarm", "confusion")] + [
        f"{right} of {len(truth)}"
    ]
    if with_words:
        words = [_right_words(truth[name], found.get(name, []), each.matches) for name, each in comparisons.items()]
        cells += [f"{100 * np.concatenate(own).mean():.1f}" for own in zip(*words, strict=True)]
    return f"| {title} | {' | '.join(cells)} |"


@click.command()
@click.option("--segmentation", default=DEFAULT_SEGMENTATION)
@click.argument("directory", metavar="MODEL", type=_PATH)
@click.argument("audio", type=_PATH)
@click.argument("reference", type=_PATH)
def main(segmentation: str, directory: Path, audio: Path, reference: Path) -> None:
    model, segmenter = LoadedModel(directory), segmenter_for(load_network(segmentation))
    default, truth, embedded = Diarizer(model, segmenter, Clustering()), read_rttm(reference), {}
    for recording, path in open_recordings(audio).audio.items():
        [blocks], _ = split_sides(default.loader().stream(path), model.sample_rate, default.channels, most=1)
        if windows := default.windows(analysis := default.analyse(blocks)):
            embedded[recording] = windows, analysis

    print("| clustering | DER | missed | false alarm | confusion | counts right | words right | outside overlap |")
    for number, (title, clustering, is_known) in enumerate(_systems(model)):
        diarizer, found = Diarizer(model, segmenter, clustering), {}
        for recording, (windows, analysis) in embedded.items():
            count = SpeakerCount.given(len({turn.speaker for turn in truth[recording]}) if is_known else None)
            found[recording] = segmenter.turns(analysis, windows.times, diarizer.labels(windows, count).astype(str))
        print(_row(title, truth, found, with_words=number == 0), flush=True)


if __name__ == "__main__":
    main()
