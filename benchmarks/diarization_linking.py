"""python -m benchmarks.diarization_linking MODEL SPEAKERS prints how many turns linking gives the right label.

Ten simulated recordings draw on twelve people. Each recording takes a person's speech from a new random place.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from scipy.optimize import linear_sum_assignment

import pyspk
from benchmarks.conversations import STYLES, read_speakers, record, simulate, varied
from pyspk.diarization.turns import Turn, speakers_at

_RECORDINGS, _PEOPLE, _SECONDS = 10, 12, 50
_PATH = click.Path(exists=True, path_type=Path)


def _share_right(references: Sequence[Sequence[Turn]], found: Sequence[Sequence[Turn]]) -> float:
    """Of the reference's turns, under the best one mapping of labels to people for all recordings."""
    pairs: Counter[tuple[str, str | None]] = Counter()
    for truth, own in zip(references, found, strict=True):
        labels = speakers_at(np.array([turn[:2] for turn in truth]), own)
        pairs.update((turn.speaker, label) for turn, label in zip(truth, labels, strict=True))
    people, labels = (set(names) for names in zip(*pairs, strict=True))
    counts = np.array([[pairs[person, label] for label in labels] for person in people])
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum()


@click.command()
@click.option("--seed", default=0)
@click.option("--clean", is_flag=True, help="Leave out the rooms, lines and noise.")
@click.argument("directory", metavar="MODEL", type=_PATH)
@click.argument("speakers", type=_PATH)
def main(seed: int, clean: bool, directory: Path, speakers: Path) -> None:
    rng, files, model = np.random.default_rng(seed), read_speakers(speakers), pyspk.load(directory)
    people, references, found = rng.choice(list(files), _PEOPLE, replace=False), [], []
    for each in varied(_RECORDINGS, [_SECONDS], seed):
        chosen = {str(person): files[person] for person in rng.choice(people, each.speakers, replace=False)}
        samples, truth = simulate(chosen, STYLES[each.style], each.seconds, rng)
        references.append(truth)
        found.append(model.diarize(record(samples[:, 0], "clean" if clean else each.channel, rng)))
    alone = [_share_right([truth], [own]) for truth, own in zip(references, found, strict=True)]
    print(f"within each recording: {100 * np.average(alone, weights=list(map(len, references))):.1f}%")
    for threshold in (None, 0.3, 0.4, 0.5, 0.6, 0.7):
        linked = model.link(found, threshold=threshold)
        labels = len({name for each in linked for name in each.speakers})
        print(f"threshold {threshold or 'by default'}: {100 * _share_right(references, linked):.1f}%, {labels} labels")


if __name__ == "__main__":
    main()
