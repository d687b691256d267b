import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from pyspk.report import plots
from pyspk.training import loop
from pyspk.training.progress import read_progress
from tests.helpers import ROOT, history

STORED = ROOT / "tests/formats/v1"


def training(model, *settings):
    sets = [word for setting in settings for word in ("--set", setting)]
    return ["train-xvector", "--config", STORED / "config.yaml", *sets, STORED / "egs", model]


def without_time(model):
    return [dataclasses.replace(row, seconds=0) for row in read_progress(Path(model))]


def test_progress_grows_and_is_right_after_a_resume(cli, monkeypatch):
    settings = ["train.steps=90", "train.validations=2", "runtime.tensorboard=true"]
    cli(*training("whole", *settings))
    rows = read_progress(Path("whole"))
    assert [row.step for row in rows] == [20, 40, 45, 60, 80, 90]
    mean_loss = np.average([row.loss for row in rows[:3]], weights=[20, 20, 5])
    assert mean_loss == pytest.approx(history("whole")[0]["loss"], rel=1e-4)
    assert rows[0].learning_rate > rows[-1].learning_rate > 0

    update = loop.Trainer.update

    def stop_after_the_checkpoint(trainer, batches):
        if trainer.step == 85:
            trainer._board.close()
            raise KeyboardInterrupt
        update(trainer, batches)

    with monkeypatch.context() as patched:
        patched.setattr(loop.Trainer, "update", stop_after_the_checkpoint)
        assert cli._call(training("broken", *settings))[0] == 130
    with Path("broken/progress.tsv").open("a") as file:
        file.write("85\t1.")
    assert without_time("broken") == without_time("whole")[:5]

    cli(*training("broken", *settings))
    assert "Resuming from step 45" in cli.log and without_time("broken") == without_time("whole")
    assert (np.diff([row.seconds for row in read_progress(Path("broken"))]) >= 0).all()
    assert Path("broken/weights.safetensors").read_bytes() == Path("whole/weights.safetensors").read_bytes()
    board = EventAccumulator("broken/tensorboard").Reload()
    assert [event.step for event in board.Tensors("progress/loss")] == [row.step for row in rows]
    logged, validated = plots.loss_curves({"logged": Path("whole"), "not logged": STORED / "model"}).lines
    assert list(logged.get_ydata()) == [row.loss for row in rows]
    assert list(validated.get_ydata()) == [row["loss"] for row in history(STORED / "model")]


def test_a_checkpoint_without_progress_is_logged_from_where_it_resumes(cli):
    shutil.copytree(STORED / "interrupted", "model")
    cli(*training("model"))
    assert "Resuming from step 10" in cli.log and [row.step for row in read_progress(Path("model"))] == [20]
