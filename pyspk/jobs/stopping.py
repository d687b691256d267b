"""Stopping a command together with the processes that it started."""

import signal
from contextlib import suppress
from types import FrameType

_GRACE_SECONDS = 5


def stop_children() -> None:
    import psutil

    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.terminate()
    for child in psutil.wait_procs(children, _GRACE_SECONDS)[1]:
        with suppress(psutil.NoSuchProcess):
            child.kill()


def stop_cleanly_on_sigterm() -> None:
    """Make SIGTERM unwind the stack as Ctrl-C does, so that temporary files go and jobs are stopped."""

    def leave(number: int, _frame: FrameType | None) -> None:
        stop_children()  # First, while a launcher still links its jobs to this process.
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
