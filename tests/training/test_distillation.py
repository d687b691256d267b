import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pyspk
from pyspk.data.opening import open_data
from pyspk.features.frontend import Frontend
from pyspk.features.options import FbankOptions
from pyspk.kaldi.tables import write_arrays
from pyspk.model.card import ModelCard
from pyspk.model.weights import save_model
from pyspk.nn.config import NetworkConfig
from pyspk.nn.network import Network
from pyspk.training.distillation import student_targets
from pyspk.util.arrays import unit_length
from tests.helpers import history, table

SMALL = [
    "augment={speeds: [1.1], copies: 1, reverb: 0.1}",
    "features.vad=energy",
    "train.network={layers: [[48, 3, 1], [96, 1, 1]], dense: [24], level_range: null}",
    "train={steps: 150, learning_rate: 0.01, precision: fp32, batch: {size: 32}, augment: null, projection: null}",
]


def settings(*more):
    return [word for setting in (*SMALL, *more) for word in ("--set", setting)]


@pytest.fixture
def teacher():
    """Untrained, and with another front end and sample rate than the student's."""
    torch.manual_seed(0)
    network = Network(NetworkConfig(encoder="xvector-small", layers=[[64, 1, 1]], dense=[16], output="linear"), 23)
    frontend = Frontend(FbankOptions(sample_frequency=8000), None, 0)
    save_model(Path("teacher"), ModelCard(network.config, 23, frontend, 25, 10_000), network.state_dict())
    return "teacher"


@pytest.fixture
def flat(corpus):
    """A folder that says nothing of its speakers."""
    Path("flat").mkdir()
    for number, file in enumerate(list(open_data(corpus / "train")["wav.scp"].values())[::6]):
        shutil.copy(file, f"flat/{number}{Path(file).suffix}")
    return "flat"


def cosines(vectors):
    centred = unit_length(unit_length(vectors) - unit_length(vectors).mean(axis=0))
    return (centred @ centred.T)[np.triu_indices(len(vectors), 1)]


@pytest.mark.parametrize("dim", [3, 8, 20])
def test_targets_keep_the_teachers_cosines_at_any_width(dim):
    rng = np.random.default_rng(0)
    embeddings = (rng.standard_normal((50, 3)) @ rng.standard_normal((3, 8))).astype("f")
    targets = student_targets(embeddings, dim)
    assert targets.shape == (50, dim) and targets.std(axis=0).min() > 0.02
    assert np.allclose((targets @ targets.T)[np.triu_indices(50, 1)], cosines(embeddings), atol=1e-4)


def test_a_student_learns_from_unlabelled_audio_and_exports_to_kaldi(cli, teacher, flat):
    cli("distil", *settings(), teacher, flat, "work")
    files, taught = sorted(Path(flat).iterdir()), table("ark:work/teacher/embeddings.ark")
    of_teacher, of_student = (np.array(list(map(pyspk.load(name).embed, files))) for name in (teacher, "work/model"))
    assert np.allclose(taught[files[0].stem], of_teacher[0], rtol=1e-3, atol=1e-3) and len(taught) == 2 * len(files)
    assert not np.allclose(taught[f"sp1.1-{files[0].stem}"], of_teacher[0], rtol=1e-3, atol=1e-3)
    assert np.corrcoef(cosines(of_teacher), cosines(of_student))[0, 1] > 0.85
    cli("export", "--format", "kaldi", "work/model", "kaldi")

    cli("distil", *settings(), teacher, flat, "work")
    assert "Training" not in cli.log and "Wrote" not in cli.log
    cli.refuses("distil", *settings("train.loss.name=softmax"), teacher, flat, "work", saying="needs speaker labels")


def test_labels_add_their_loss_and_waveform_egs_find_the_targets_of_each_speed(cli, teacher, corpus):
    data = open_data(corpus / "train")
    data.subset([key for own in list(data.spk2utt().values())[:3] for key in own[:2]]).write(Path("data"))
    changes = settings("egs.source=waveform", "egs.dtype=null", "train.loss.name=softmax", "train.steps=2")
    cli("distil", *changes, teacher, "data", "work")
    assert len(ModelCard.read(Path("work/model")).speakers) == 6 and history("work/model")[0]["loss"] > 2

    taught = table("ark:work/teacher/embeddings.ark")
    write_arrays(Path("one_speed.ark"), ((key, taught[key]) for key in taught if not key.startswith("sp1.1-")))
    train = ["train-xvector", "--config", "distil.yaml", *changes]
    cli.refuses(*train, "work/egs", "other", saying="needs a teacher")
    own = ["--set", "train.objective.embeddings=one_speed.ark"]
    cli.refuses(*train, *own, "work/egs", "other", saying=["lacks 6 utterances", "sp1.1-"])
    cli.refuses("distil", "--unlabelled", *changes, teacher, "data", "work", saying="needs speaker labels")
