"""Training on a CPU whose cores other programs use too.

torch's threads meet hundreds of times in a step, and spin while they wait. That is fastest on free cores. On busy ones
they spin for a thread that is not running, and a step takes several times as long as on one thread. Fewer threads
would round differently, and a resumed run must repeat exactly. So only how and where the threads wait is changed.
"""

import enum
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import psutil
import torch

_SAMPLE_SECONDS = 0.4
# Spinning threads that got less of the time than this are sharing their cores.
_FREE_CORE_SHARE = 0.8
# The fastest mode is kept for this many times as long as the last was tried, so that trying costs little.
_KEPT_FOR = 60
_PARALLEL_ELEMENTS = 1 << 16  # torch works on smaller tensors without its threads.


class Waiting(enum.Enum):
    """In the order in which they are tried. The last is often best, but very slow where oneDNN spins by itself."""

    SPINNING = enum.auto()
    SLEEPING = enum.auto()
    SLEEPING_ON_ONE_CORE = enum.auto()


@contextmanager
def _sleeping_waits() -> Iterator[None]:
    """GNU OpenMP stops spinning while it has more threads than there are cores. These idle teams make it so."""
    ended = threading.Event()

    def hold_team() -> None:
        torch.ones(_PARALLEL_ELEMENTS)
        ended.wait()

    count = (os.cpu_count() or 1) // (torch.get_num_threads() - 1)
    holders = [threading.Thread(target=hold_team, daemon=True) for _ in range(count)]
    for holder in holders:
        holder.start()
    try:
        yield
    finally:
        ended.set()
        for holder in holders:
            holder.join()


def _confine_threads(cores: set[int]) -> None:
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):  # It has just ended.
            os.sched_setaffinity(thread.id, cores)


@contextmanager
def _on_one_core() -> Iterator[None]:
    """A thread that must wait then hands the core straight to the thread that it waits for."""
    allowed = os.sched_getaffinity(0)
    _confine_threads({psutil.Process().cpu_num()})
    try:
        yield
    finally:
        _confine_threads(allowed)


@dataclass
class Sample:
    """Of some steps."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0
    frames: int = 0


class CoreSharing:
    """When the cores are shared, it tries each mode of waiting for a few steps, and keeps the fastest for a while."""

    def __init__(self, device: torch.device) -> None:
        self.mode, self._threads = Waiting.SPINNING, torch.get_num_threads()
        self._has_choice = device.type == "cpu" and self._threads > 1 and psutil.LINUX
        self._in_force = ExitStack()
        self._sample, self._sample_seconds = Sample(), _SAMPLE_SECONDS
        self._tried: dict[Waiting, Sample] = {}

    def add_step(self, seconds: float, cpu_seconds: float, frames: int) -> None:
        sample = self._sample
        sample.seconds += seconds
        sample.cpu_seconds += cpu_seconds
        sample.frames += frames
        if self._has_choice and sample.seconds >= self._sample_seconds:
            self._choose(sample)

    def _choose(self, sample: Sample) -> None:
        tried, cores_were_free = self._tried, sample.cpu_seconds > _FREE_CORE_SHARE * self._threads * sample.seconds
        if len(tried) == len(Waiting) or (not tried and cores_were_free):
            tried.clear()
            self._enter(Waiting.SPINNING, _SAMPLE_SECONDS)
            return
        tried[self.mode] = sample
        if untried := [mode for mode in Waiting if mode not in tried]:
            self._enter(untried[0], _SAMPLE_SECONDS)
        else:
            fastest = min(tried, key=lambda mode: tried[mode].seconds / tried[mode].frames)
            self._enter(fastest, _KEPT_FOR * sample.seconds)

    def _enter(self, mode: Waiting, seconds: float) -> None:
        self._in_force.close()
        if mode is not Waiting.SPINNING:
            self._in_force.enter_context(_sleeping_waits())
        if mode is Waiting.SLEEPING_ON_ONE_CORE:
            self._in_force.enter_context(_on_one_core())
        self.mode, self._sample, self._sample_seconds = mode, Sample(), seconds

    def close(self) -> None:
        self._in_force.close()
