"""Scoring and evaluating long trial lists, of generated embeddings."""

from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import PYSPK, compare, measure, report, seconds_and_memory
from benchmarks.shared import Shared


def scoring(shared: Shared) -> None:
    inputs.embeddings("x", 5000, 200, 250)
    inputs.trials(Path("pairs"), 1_000_000, 5000, 250, labelled=False)
    measure(f"{PYSPK} train-backend x.ark x.utt2spk backend")
    side = "'ark:ivector-normalize-length ark:x.ark ark:- |'"
    theirs = measure(f"ivector-compute-dot-products pairs {side} {side} k", 2)
    ours = measure(f"{PYSPK} score pairs x.ark x.ark scores", 3)
    compare("cosine, 1 million trials, 200 dimensions", "Kaldi", theirs.cpu, ours.cpu)
    side = (
        "'ark:ivector-subtract-global-mean backend/mean.vec ark:x.ark ark:- |"
        " transform-vec backend/transform.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |'"
    )
    theirs = measure(f"ivector-plda-scoring backend/plda {side} {side} pairs k", 2)
    ours = measure(f"{PYSPK} score --backend-dir backend pairs x.ark x.ark scores", 3)
    compare("PLDA, the same trials", "Kaldi", theirs.cpu, ours.cpu)


def trials(shared: Shared) -> None:
    """As many utterances as VoxCeleb1-E has, and a cohort as large as VoxCeleb2's speakers."""
    inputs.embeddings("x", 146_000, 256, 1250)
    inputs.embeddings("cohort", 5994, 256, 5994)
    inputs.trials(Path("list"), 10_000_000, 145_000, 1250, labelled=True)
    usage = measure(f"{PYSPK} score --norm asnorm --cohort cohort.ark list x.ark x.ark scores")
    work = "10 million trials of 145,000 utterances, 256 dimensions, AS-norm by 5,994"
    report(work, "", seconds_and_memory(usage))
    usage = measure(f"{PYSPK} eval list scores")
    report("`eval` of them, with the bootstrap", "", seconds_and_memory(usage))
