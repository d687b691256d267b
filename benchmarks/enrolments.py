"""Very many voices: enrolling and identifying among them, grouping them, and auditing them. They are synthetic."""

import itertools
import json
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import pyspk
from benchmarks.measure import PYSPK, measure, report, seconds_and_memory
from benchmarks.shared import Shared, quoted
from benchmarks.verification import calibrated_campplus, enrol_random, write_pair
from pyspk.kaldi.tables import write_arrays
from pyspk.kaldi.text_tables import write_table

_COLLECTION, _UTTERANCES_A_SPEAKER = 100_000, 20
_SERVICE = """
import json, sys, pyspk
from benchmarks.measure import call_seconds
model = pyspk.load(sys.argv[1], "cpu")
known = pyspk.Embedding(model.embed("a.wav"))
calls = lambda: model.verify(known, "b.wav"), lambda: model.identify("1000000", "b.wav")
print(json.dumps([call_seconds(call) for call in calls]))
"""


def _median_wall_seconds(call: Callable[[], object], repeats: int = 15) -> float:
    """A commit waits for the disk, which CPU time leaves out."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def _enrol_and_identify(directory: Path, people: int) -> float:
    model, numbers = pyspk.load(directory, "cpu"), itertools.count()
    enrol_random(model, enrolments := Path(f"{people}"), people)
    model.identify(enrolments, "b.wav")
    store = pyspk.open_enrolments(enrolments)

    def once() -> None:
        model.enroll(enrolments, name := f"new{next(numbers)}", "a.wav")
        model.identify(enrolments, "b.wav")
        store.forget(name)  # Or the voice would be refused next time.

    return 1000 * _median_wall_seconds(once)


def enrolments(shared: Shared) -> None:
    write_pair(shared.corpus)
    directory = calibrated_campplus(shared)
    few, many = (_enrol_and_identify(directory, people) for people in (20, 100_000))
    work = "`enroll`, `identify` and `forget` among 100,000 on the loaded model"
    report(work, f"among 20: {few:.0f} ms", f"{many:.0f} ms", f"{many / few:.2f} of it")

    enrol_random(pyspk.load(directory, "cpu"), Path("1000000"), 1_000_000)
    root = quoted(Path(__file__).parent.parent)
    service = measure(f"PYTHONPATH={root} {shlex.join([sys.executable, '-c', _SERVICE, str(directory)])}")
    one, identifying = (1000 * seconds for seconds in json.loads(service.output.splitlines()[-1]))
    ours, extra = f"{identifying:.0f} ms, {service.megabytes:,.0f} MB", identifying - one
    work = "`identify` among 1,000,000 on the loaded model"
    report(work, f"`verify` against one embedding {one:.0f} ms", ours, f"{extra:+.0f} ms")
    command = measure(f"{PYSPK} identify --device cpu {quoted(directory)} 1000000 b.wav")
    report("the same as a command", "", seconds_and_memory(command))


def collection(shared: Shared) -> None:
    rng, speakers = np.random.default_rng(0), np.arange(_COLLECTION) // _UTTERANCES_A_SPEAKER
    embeddings = rng.normal(size=(speakers[-1] + 1, 192))[speakers] + rng.normal(0, 0.65, (_COLLECTION, 192))
    keys = [f"s{speaker:05d}-{row:06d}" for row, speaker in enumerate(speakers)]
    write_arrays(Path("x.ark"), zip(keys, embeddings.astype(np.float32), strict=True))
    write_table(Path("data/wav.scp"), {key: f"/{key}.wav" for key in keys})
    write_table(Path("data/utt2spk"), {key: key[:6] for key in keys})
    for command, out in (("group", "out"), ("audit", "")):
        usage = measure(f"{PYSPK} {command} --embeddings x.ark {quoted(shared.campplus)} data {out}")
        work = f"`pyspk {command}` of {_COLLECTION:,} embeddings"
        report(work, "", seconds_and_memory(usage))
