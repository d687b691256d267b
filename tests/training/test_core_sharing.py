import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import torch

from pyspk.training import core_sharing
from pyspk.training.core_sharing import CoreSharing, Waiting
from tests.helpers import ROOT, TINY
from tests.training.test_loop import moved

FREE = {Waiting.SPINNING: 0.05, Waiting.SLEEPING: 0.06, Waiting.SLEEPING_ON_ONE_CORE: 0.09}
BUSY = {Waiting.SPINNING: 0.6, Waiting.SLEEPING: 0.2, Waiting.SLEEPING_ON_ONE_CORE: 0.13}


@pytest.fixture
def sharing():
    torch.set_num_threads(2)
    sharing = CoreSharing(torch.device("cpu"))
    yield sharing
    sharing.close()
    torch.set_num_threads(1)


def simulate(sharing, seconds_a_step, free_cores, steps):
    """The mode of each step."""
    sharing._free_cores, modes = lambda: free_cores, []
    for _ in range(steps):
        modes.append(sharing.mode)
        sharing.add_step(seconds_a_step[sharing.mode], 1000)
    return modes


def test_on_free_cores_nothing_is_tried(sharing):
    assert set(simulate(sharing, FREE, 1.98, 1000)) == {Waiting.SPINNING}
    assert set(simulate(sharing, BUSY, 1.98, 1000)) == {Waiting.SPINNING}, "slow steps alone show no sharing"


def test_other_programs_use_cores_and_this_one_does_not(monkeypatch):
    def set_clocks(now, core_seconds, own_seconds):
        core = SimpleNamespace(user=core_seconds, nice=0, system=0)
        monkeypatch.setattr(core_sharing.psutil, "cpu_times", lambda percpu: [core] * 4)
        clocks = SimpleNamespace(monotonic=lambda: now, process_time=lambda: own_seconds)
        monkeypatch.setattr(core_sharing, "time", clocks)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    set_clocks(10, 5, 1)
    free_cores = core_sharing._FreeCores()
    set_clocks(12, 7, 5)
    assert free_cores() == 2
    set_clocks(14, 9, 6)
    assert free_cores() == 0.5


@pytest.mark.parametrize("on_one_core", [0.13, 2.0])
def test_on_busy_cores_the_fastest_mode_is_kept_until_they_are_free(sharing, on_one_core):
    times = BUSY | {Waiting.SLEEPING_ON_ONE_CORE: on_one_core}
    assert sum(times[mode] for mode in simulate(sharing, times, 0.7, 2000)) < 1.05 * 2000 * min(times.values())
    assert set(simulate(sharing, FREE, 1.98, 100)[10:]) == {Waiting.SPINNING}


def test_the_process_gets_its_cores_back(sharing):
    before = os.sched_getaffinity(0), threading.active_count()
    assert simulate(sharing, BUSY, 0.7, 20)[-1] is Waiting.SLEEPING_ON_ONE_CORE
    assert len(os.sched_getaffinity(0)) == 1 and threading.active_count() > before[1]
    sharing.close()
    assert (os.sched_getaffinity(0), threading.active_count()) == before


ALWAYS_TRYING = """
import sys
from pyspk.cli.main import main
from pyspk.training import core_sharing, run
run.usable_cores = lambda: 2
core_sharing._SAMPLE_SECONDS, core_sharing._KEPT_FOR, core_sharing._TOLERATED_CORES = 0, 0, float(sys.argv.pop(1))
main()
"""


def test_the_mode_does_not_change_the_weights(experiment):
    for model, tolerated_cores in (("spinning", 1e9), ("switching", -1e9)):
        command = ["train-xvector", "--config", TINY, "--set", "train.steps=6", experiment / "egs", model]
        environment = os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(ROOT)}
        subprocess.run(
            [sys.executable, "-c", ALWAYS_TRYING, str(tolerated_cores), *command], env=environment, check=True
        )
    assert not moved("spinning", "switching")
