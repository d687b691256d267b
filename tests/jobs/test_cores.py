import builtins
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pyspk.inference.extractor import Extractor
from pyspk.jobs.ranks import thread_count, usable_cores
from pyspk.nn.network import Network
from pyspk.training.recipe_config import Config
from pyspk.training.run import open_training
from tests.helpers import ROOT
from tests.inference.test_runtimes import UTTERANCES, saved

QUOTA_FILE = "/sys/fs/cgroup/cpu.max"


@pytest.fixture
def quota_of_one_core(monkeypatch):
    """As after `docker run --cpus 1`, where torch takes all the cores that it sees."""
    if usable_cores() < 2:
        pytest.skip("needs two cores")
    exists, real_open = os.path.exists, builtins.open

    def fake_open(path, *arguments, **options):
        return io.StringIO("100000 100000\n") if path == QUOTA_FILE else real_open(path, *arguments, **options)

    monkeypatch.setattr(os.path, "exists", lambda path: path == QUOTA_FILE or exists(path))
    monkeypatch.setattr(builtins, "open", fake_open)
    monkeypatch.delenv("OMP_NUM_THREADS")
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def test_jobs_and_training_keep_to_a_quota(experiment, quota_of_one_core):
    assert (usable_cores(), thread_count()) == (1, 1)
    config = Config()
    with open_training(experiment / "egs", None, config.augment, config.runtime):
        assert torch.get_num_threads() == 1


def test_embedding_on_torch_keeps_to_a_quota(quota_of_one_core, monkeypatch):
    saved("model")
    embed, seen = Network.embed, set()
    monkeypatch.setattr(Network, "embed", lambda *arguments: seen.add(torch.get_num_threads()) or embed(*arguments))
    list(Extractor(Path("model"), "cpu", "bf16")(UTTERANCES))
    assert seen == {1} and torch.get_num_threads() == 2


BLAS_THREADS = """
import atexit, threadpoolctl
from pyspk.cli.main import main
atexit.register(lambda: print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()}))
main()
"""


def test_a_command_gives_numpy_one_thread(experiment):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", BLAS_THREADS, "eval", experiment / "trials", experiment / "scores"]
    assert subprocess.check_output(command, env=environment, cwd=ROOT, text=True).endswith("{1}\n")
