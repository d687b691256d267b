"""Computing features, and packing them."""

from pathlib import Path

from benchmarks.measure import PYSPK, compare, measure, report
from benchmarks.shared import Shared
from pyspk.config.files import shipped_root
from pyspk.jobs.ranks import usable_cores
from pyspk.util.files import write_lines
from pyspk.util.text import read_text

_MOST_JOBS = 4


def features(shared: Shared) -> None:
    hours = shared.copy_pcm("train", "train")
    kaldi = "compute-mfcc-feats --config=mfcc.conf scp:train/wav.scp ark:- | copy-feats --compress=true ark:- ark:k.ark"
    for work, dither in ((f"compressed MFCCs of {hours:.1f} h", 1), ("the same without dither", 0)):
        write_lines(Path("mfcc.conf"), [read_text(shipped_root() / "conf/mfcc.conf"), f"--dither={dither}"])
        ours = measure(f"{PYSPK} make-mfcc --mfcc-config mfcc.conf train", 2, before="rm -rf train/data")
        compare(work, "Kaldi", measure(kaldi, 2).cpu, ours.cpu)


def egs(shared: Shared) -> None:
    """The one benchmark that uses several cores, and so wall-clock time."""
    hours, cores = shared.copy_pcm("train", "train"), usable_cores()
    jobs = min(max(cores, 2), _MOST_JOBS)
    one, several = (measure(f"{PYSPK} get-egs --nj {count} train egs", 2, "rm -rf egs").wall for count in (1, jobs))
    work = f"`get-egs --nj {jobs}` on {hours:.1f} h of audio, wall-clock (cores: {cores})"
    report(work, f"one job {one:.2f} s", f"{several:.2f} s", f"{one / several:.1f}x")
