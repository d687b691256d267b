"""A work directory that a released version left, continued by this one."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers import ROOT, run_script


@pytest.mark.parametrize(("release", "records"), [("c4f079f", ".stages"), ("fee0a00", ".pyspk")])
def test_a_released_work_directory_keeps_its_models(corpus, monkeypatch, release, records):
    if not os.environ.get("PYSPK_REQUIRE_ALL"):
        pytest.skip("needs the project's git history: .ci/run runs this")
    released = Path("released").absolute()
    released.mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", release])
    subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
    options = ["--config", released / "tests/tiny.yaml", "--set", "protonet.enabled=false", "--set", "train.steps=40"]
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(released))
        run_script("run.sh", *options, "--train-data", corpus / "train", "--test-data", corpus / "test", root=released)
    assert Path("exp", records).is_dir()
    earlier = shutil.copytree("exp", "earlier")

    output = run_script("run.sh", "--stage", 3)
    assert "Continuing" in output and output.count("is already trained") == 2 and "Training " not in output
    old, new = (json.loads(Path(exp, "results.json").read_text())["systems"] for exp in (earlier, "exp"))
    assert [row["eer"] for row in new] == pytest.approx([row["eer"] for row in old], abs=0.1)
