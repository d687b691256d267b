"""Training on two GPUs."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pyspk.model.card import ModelCard
from tests.helpers import TINY

pytestmark = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")


def test_one_rank_waits_while_the_other_estimates_the_projection(cli, corpus):
    config = ["--config", TINY, "--set", "train={steps: 4, projection: {dim: 4, chunks: 100, chunk_frames: 50}}"]
    cli("get-egs", *config, corpus / "train", "egs")
    command = [sys.executable, "-m", "pyspk", "train-xvector", "--ngpu=2", *config, "egs", "model"]
    subprocess.run(command, check=True, timeout=200)
    assert ModelCard.read(Path("model")).network.dense == (4,)
