"""Timing whole processes."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

PYSPK = f"{shlex.quote(sys.executable)} -P -m pyspk"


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


def report(work: str, *figures: str) -> None:
    print(f"| {work} | {' | '.join(figures)} |", flush=True)


def compare(work: str, theirs: Usage, ours: Usage) -> None:
    report(work, f"Kaldi {theirs.cpu:.2f} s", f"pyspk {ours.cpu:.2f} s", f"{theirs.cpu / ours.cpu:.1f}x")
