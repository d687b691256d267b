"""Training on a CPU whose cores other programs use too.

torch's threads meet hundreds of times in a step, and spin while they wait. That is fastest on free cores. On busy ones
they spin for a thread that is not running, and a step takes several times as long as on one thread. Fewer threads
would round differently, and a resumed run must repeat exactly. So only how and where the threads wait is changed.
"""

import enum
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil
import torch

_SAMPLE_SECONDS = 0.4
# Other programs may use this much of a core that the threads need, before the cores count as shared.
_TOLERATED_CORES = 0.4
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


class _FreeCores:
    """Each call gives how many of this process's cores other programs have left free since the call before."""

    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0)
        self._last = self._reading()

    def _reading(self) -> tuple[float, float]:
        """The time, and the CPU time of other programs."""
        own_cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores]
        used = sum(times.user + times.nice + times.system for times in own_cores)
        return time.monotonic(), used - time.process_time()

    def __call__(self) -> float:
        (before, used_before), (now, used) = self._last, self._reading()
        self._last = now, used
        return len(self._cores) - (used - used_before) / (now - before)


class CoreSharing:
    """While the cores are shared, it tries each mode of waiting for a few steps, and keeps the fastest for a while."""

    def __init__(self, device: torch.device) -> None:
        self.mode, self._threads = Waiting.SPINNING, torch.get_num_threads()
        has_choice = device.type == "cpu" and self._threads > 1 and psutil.LINUX
        self._free_cores = _FreeCores() if has_choice else None
        self._in_force = ExitStack()
        self._seconds, self._frames = 0.0, 0  # Of the steps since the last choice.
        self._frames_a_second: dict[Waiting, float] = {}
        self._seconds_to_keep = 0.0

    def add_step(self, seconds: float, frames: int) -> None:
        """`seconds` are those of computing, without waiting for data."""
        self._seconds += seconds
        self._frames += frames
        if self._free_cores and self._seconds >= _SAMPLE_SECONDS:
            is_shared = self._free_cores() < self._threads - _TOLERATED_CORES
            self._seconds_to_keep -= self._seconds
            self._enter(self._next_shared_mode() if is_shared else Waiting.SPINNING)
            self._seconds, self._frames = 0.0, 0

    def _next_shared_mode(self) -> Waiting:
        speeds = self._frames_a_second
        if len(speeds) < len(Waiting):
            speeds[self.mode] = self._frames / self._seconds
            self._seconds_to_keep = _KEPT_FOR * self._seconds
        elif self._seconds_to_keep < 0:
            speeds.clear()
        untried = [mode for mode in Waiting if mode not in speeds]
        return untried[0] if untried else max(speeds, key=speeds.__getitem__)

    def _enter(self, mode: Waiting) -> None:
        if mode is self.mode:
            return
        self._in_force.close()
        if mode is not Waiting.SPINNING:
            self._in_force.enter_context(_sleeping_waits())
        if mode is Waiting.SLEEPING_ON_ONE_CORE:
            self._in_force.enter_context(_on_one_core())
        self.mode = mode

    def close(self) -> None:
        self._in_force.close()
