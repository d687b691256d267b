"""python -m benchmarks.diarization_linking MODEL SPEAKERS prints how many turns linking gives the right label.

Ten simulated recordings draw on twelve people. Each recording takes a person's speech from a new random place.
"""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from scipy.optimize import linear_sum_assignment

import pyspk
from benchmarks.conversations import STYLES, read_speakers, record, simulate, varied
from pyspk.diarization.turns import Turn, share_covered, spans_by_speaker
from pyspk.util.arrays import Array

_RECORDINGS, _PEOPLE, _SECONDS = 10, 12, 50
_PATH = click.Path(exists=True, path_type=Path)


def _right_turns(references: Sequence[Sequence[Turn]], found: Sequence[Sequence[Turn]]) -> Array:
    """(turns,): whether its person's label covers most of each turn, under one mapping for all the recordings."""
    labels, people = sorted({turn.speaker for own in found for turn in own}), []
    covered = []
    for truth, own in zip(references, found, strict=True):
        times, spans = np.array([turn[:2] for turn in truth]), spans_by_speaker(own)
        shares = [share_covered(spans[label], times) if label in spans else np.zeros(len(times)) for label in labels]
        covered.append(np.column_stack(shares) > 0.5)
        people += [turn.speaker for turn in truth]
    is_covered, person = np.concatenate(covered), np.unique(people, return_inverse=True)[1]
    label_of = dict(
        zip(*linear_sum_assignment(np.eye(person.max() + 1)[person].T @ is_covered, maximize=True), strict=True)
    )
    return np.array([one in label_of and row[label_of[one]] for one, row in zip(person, is_covered, strict=True)])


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
    is_long = np.array([turn.end - turn.start >= 1 for truth in references for turn in truth])

    def shown(right: Array) -> str:
        return f"{100 * right.mean():.1f}% of all turns, {100 * right[is_long].mean():.1f}% of those from 1 s"

    alone = [_right_turns([truth], [own]) for truth, own in zip(references, found, strict=True)]
    print(f"within each recording: {shown(np.concatenate(alone))}")
    for threshold in (None, 0.25, 0.35, 0.45):
        linked = model.link(found, threshold=threshold)
        labels = len({name for each in linked for name in each.speakers})
        print(f"threshold {threshold or 'by default'}: {shown(_right_turns(references, linked))}, {labels} labels")


if __name__ == "__main__":
    main()
