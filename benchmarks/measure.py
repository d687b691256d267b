"""Timing whole processes and single calls, and printing the rows of the table."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

PYSPK = f"{shlex.quote(sys.executable)} -P -m pyspk"
# benchmarks/run.sh sets these to 1.
ON_ALL_CORES = "env -u OMP_NUM_THREADS -u OPENBLAS_NUM_THREADS -u MKL_NUM_THREADS"


@dataclass(frozen=True)
class Usage:
    cpu: float
    wall: float
    megabytes: float
    output: str


def measure(command: str, repeats: int = 1, before: str = "") -> Usage:
    """The fastest of some runs of a shell command, its children included. `before` is not timed."""
    path = os.pathsep.join(filter(None, [os.environ["PATH"], os.environ.get("PYSPK_KALDI_BIN")]))
    environment, runs = os.environ | {"PATH": path}, []
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    for _ in range(repeats):
        subprocess.run(before, shell=True, check=True)
        with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("r") as usage:
            started = time.perf_counter()
            # A child's peak memory starts from its parent's, so a small process stands between.
            runner = [sys.executable, "-S", "-c", _RUNNER, usage.name, command]
            status = subprocess.run(runner, env=environment, stdout=output, stderr=output).returncode
            wall = time.perf_counter() - started
            output.seek(0)
            if status:
                sys.exit(f"{command} failed:\n{output.read()[-2000:]}")
            cpu, kilobytes = map(float, usage.read().split())
            runs.append(Usage(cpu, wall, kilobytes / 1000, output.read()))
    return min(runs, key=lambda run: run.cpu)


_RUNNER = """
import os, sys
_, status, usage = os.wait4(os.spawnlp(os.P_NOWAIT, "bash", "bash", "-eo", "pipefail", "-c", sys.argv[2]), 0)
open(sys.argv[1], "w").write(f"{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}")
sys.exit(bool(status))
"""


def call_seconds(call: Callable[[], object], repeats: int = 7) -> float:
    """The CPU time of the fastest of some calls in this process."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return min(times)


def print_header() -> None:
    print("| work | peer | pyspk | result |\n|---|---|---|---|", flush=True)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def report(work: str, peer: str, ours: str, result: str = "") -> None:
    print_row(work, peer, ours, result)


def compare(work: str, peer: str, theirs: float, ours: float) -> None:
    """`theirs` and `ours` are seconds."""
    report(work, f"{peer} {theirs:.2f} s", f"{ours:.2f} s", f"{theirs / ours:.1f}x")


def seconds_and_memory(usage: Usage) -> str:
    return f"{usage.cpu:.{1 if usage.cpu >= 10 else 2}f} s, {usage.megabytes:,.0f} MB"
