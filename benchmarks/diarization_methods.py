"""python -m benchmarks.diarization_methods MODEL AUDIO REFERENCE prints the DER of each way of clustering.

Each recording is embedded once. The collar is 0.25 s, and overlapping speech is scored.
"""

from pathlib import Path

import click

from pyspk.diarization.clustering import Clustering
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.der import compare_recordings, total_errors
from pyspk.diarization.diarizer import Diarizer
from pyspk.diarization.embedding import embed_windows
from pyspk.diarization.inputs import open_recordings
from pyspk.diarization.rttm import read_rttm
from pyspk.diarization.segmenters import SileroSegmenter
from pyspk.inference.extractor import Extractor
from pyspk.inference.loaded_model import LoadedModel
from pyspk.scoring.backend import Backend

_PATH = click.Path(exists=True, path_type=Path)


def _systems(extractor: Extractor, backend: Backend) -> list[tuple[str, str]]:
    scorings = ["cosine", *["plda"] * bool(backend.plda), *["relation"] * bool(extractor.card.network.relation)]
    by_pairs = [(method, scoring) for method in ("ahc", "spectral") for scoring in scorings]
    return [("centroid", "cosine"), *by_pairs, ("vbx", "cosine")]


@click.command()
@click.argument("directory", metavar="MODEL", type=_PATH)
@click.argument("audio", type=_PATH)
@click.argument("reference", type=_PATH)
def main(directory: Path, audio: Path, reference: Path) -> None:
    model, segmenter = LoadedModel(directory), SileroSegmenter()
    default, truth, embedded = Diarizer(model, segmenter, Clustering()), read_rttm(reference), {}
    for recording, path in open_recordings(audio).audio.items():
        analysis = default.analyse(default.loader().stream(path))
        if len(segments := segmenter.segments(analysis)):
            embedded[recording] = embed_windows(analysis, segments, model.extractor, progress=False), analysis

    print("| method | scoring | count | DER | missed | false alarm | confusion | counts right |")
    for method, scoring in _systems(model.extractor, model.backend):
        diarizer = Diarizer(model, segmenter, Clustering(method, scoring))
        for is_known in (False, True):
            found = {}
            for recording, (windows, analysis) in embedded.items():
                count = SpeakerCount.given(len({turn.speaker for turn in truth[recording]}) if is_known else None)
                labels = diarizer.clustering.labels(windows, count, model.backend, diarizer.scorer).astype(str)
                found[recording] = segmenter.turns(analysis, windows.times, labels)
            comparisons = compare_recordings(truth, found, collar=0.25).values()
            total = total_errors(comparisons).as_json()
            rates = " | ".join(f"{total[key]:.2f}" for key in ("der", "missed", "false_alarm", "confusion"))
            right = sum(len({t.speaker for t in truth[r]}) == len({t.speaker for t in found[r]}) for r in found)
            print(
                f"| {method} | {scoring} | {'known' if is_known else 'estimated'} | {rates} | {right} of {len(truth)} |"
            )


if __name__ == "__main__":
    main()
