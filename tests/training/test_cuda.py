"""The CUDA path. These need no Kaldi, network or recorded speech."""

import pytest
import torch

from tests.helpers import TINY, assert_same_tables, history, table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    "setting",
    [
        "train.precision=auto",
        "train.precision=fp16",
        "runtime.resident=false",
        "runtime.compile=true",
        "egs.source=waveform",
        "train={optimiser: sgd, learning_rate: 0.05, precision: fp16}",
    ],
)
def test_trains_and_extracts_as_the_cpu_does(cli, corpus, setting):
    config = ["--config", TINY, "--set", setting]
    if setting == "egs.source=waveform":
        config += ["--set", "augment={reverb: 0.2, additive: 0.2}"]
    cli("get-egs", *config, corpus / "train", "egs")
    cli("train-xvector", *config, "--valid-data", corpus / "test", "egs", "model")
    assert "on cuda" in cli.log and history("model")[-1]["accuracy"] > 0.5
    cli("train-meta", "--head", "relation", *config, "--valid-data", corpus / "test", "egs", "model", "relation")
    for device in ("cpu", "cuda"):
        cli("extract", "--device", device, "model", corpus / "test", f"ark:{device}.ark")
    assert_same_tables(table("cuda.ark"), table("cpu.ark"), 1e-4)
