"""python -m benchmarks.diarization_methods MODEL AUDIO REFERENCE prints the DER of each way of clustering.

Each recording is embedded once. The collar is 0.25 s, and overlapping speech is scored.
"""

import dataclasses
from pathlib import Path

import click

from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.der import compare_recordings, total_errors
from pyspk.diarization.hearing import embed_windows, find_speech
from pyspk.diarization.inputs import open_recordings
from pyspk.diarization.model import DiarizingModel
from pyspk.diarization.rttm import read_rttm
from pyspk.diarization.turns import MAX_PAUSE_SECONDS, turns_of_detected_speech
from pyspk.inference.extractor import Extractor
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
    model, extractor, backend = DiarizingModel(directory), Extractor(directory), Backend.read(directory)
    truth, heard = read_rttm(reference), {}
    frontend = dataclasses.replace(extractor.card.frontend, vad=None)
    for recording, path in open_recordings(audio).audio.items():
        speech = find_speech(model.loader().stream(path), frontend, None, progress=False)
        if len(speech.segments):
            heard[recording] = embed_windows(speech, extractor, progress=False), speech.seconds

    print("| method | scoring | count | DER | missed | false alarm | confusion | counts right |")
    for method, scoring in _systems(extractor, backend):
        plan = model.plan(None, method, scoring, None, MAX_PAUSE_SECONDS, progress=False)
        for is_known in (False, True):
            found = {}
            for recording, (windows, seconds) in heard.items():
                count = SpeakerCount.given(len({turn.speaker for turn in truth[recording]}) if is_known else None)
                labels = plan.clustering.labels(windows, count, backend, plan.scorer).astype(str)
                found[recording] = turns_of_detected_speech(windows.times, labels, seconds, plan.max_pause)
            comparisons = compare_recordings(truth, found, collar=0.25).values()
            total = total_errors(comparisons).as_json()
            rates = " | ".join(f"{total[key]:.2f}" for key in ("der", "missed", "false_alarm", "confusion"))
            right = sum(len({t.speaker for t in truth[r]}) == len({t.speaker for t in found[r]}) for r in found)
            print(
                f"| {method} | {scoring} | {'known' if is_known else 'estimated'} | {rates} | {right} of {len(truth)} |"
            )


if __name__ == "__main__":
    main()
