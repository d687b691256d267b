"""Models and a work directory that release fee0a00 wrote, in /tmp/sample. The voices in them are synthetic."""

import json
import tarfile
from pathlib import Path
from shutil import copytree

import numpy as np
import pytest

import pyspk
from pyspk.egs.opening import open_egs
from pyspk.training.checkpoints import read_checkpoint
from tests.helpers import ROOT, assert_same_tables, relative_error, run_script, score_column, table

STORED = ROOT / "tests" / "formats" / "v2"


@pytest.fixture
def work():
    """The work directory, with the absolute paths in its tables and options moved to where it now is."""
    with tarfile.open(STORED / "work.tar.xz") as archive:
        archive.extractall(filter="data")
    for path in [*Path("work").rglob("*.scp"), Path("work/exp/experiment.json"), Path("work/exp/config.yaml")]:
        path.write_text(path.read_text().replace("/tmp/sample/", f"{Path.cwd()}/"))
    return Path("work")


@pytest.mark.parametrize("name", ["silero_model", "imported_model"])
def test_a_stored_model_gives_its_embeddings_and_scores(work, name):
    expected, model = (
        json.loads((STORED / "expected.json").read_text())[name],
        pyspk.load(copytree(STORED / name, name)),
    )
    first, *others = sorted((work / "data/test").rglob("*.opus"))[:3]
    assert relative_error(model.embed(first), expected["embedding"]) < 1e-3
    answers = [model.verify(first, other) for other in others]
    assert [answer.score for answer in answers] == pytest.approx(expected["scores"], rel=1e-2)
    assert [answer.llr for answer in answers] == pytest.approx(expected["llrs"], abs=0.02)


def test_a_stored_work_directory_gives_its_results_embeddings_and_scores(cli, work):
    exp = work / "exp"
    eer = f"{json.loads((exp / 'results.json').read_text())['final']['eer']:.2f}"
    shown = cli("results", work)
    assert eer in shown and "out of date" not in shown and eer in cli("table", exp)
    stored = exp / "xvector/xvectors_test/xvector.scp"
    cli("extract", exp / "final", exp / "data/test", "ark:again.ark")
    assert_same_tables(table("again.ark"), table(stored), 1e-3)
    cli("score", "--model", exp / "final", exp / "trials", stored, stored, "scores")
    assert np.allclose(score_column("scores"), score_column(exp / "scores"), atol=1e-4)
    assert len(open_egs(exp / "egs").index.speakers) == 5
    assert read_checkpoint(exp / "xvector/checkpoints/last.pt")

    continued = run_script("run.sh", "--work-dir", work, "--stop-stage", 0)
    assert "Continuing" in continued and "small.yaml" in continued and "valid: 5 speakers" in continued
    (exp / "xvector").rename(exp / "xvector.old-1")
    assert "out of date: xvector" in cli("results", work)
