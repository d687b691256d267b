"""A new user's way in: install outside the checkout, then follow the README."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.helpers import ROOT, TINY, run_script, visible_files, wav, write


def shell(script, environment, **options):
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], env=environment, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def installed():
    """Installs into a new environment that borrows this one's dependencies, but not its pyspk."""
    if not os.environ.get("PYSPK_REQUIRE_ALL"):
        pytest.skip("building a wheel needs the package index: .ci/run runs this")

    def install(requirement):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
        write(next(Path("env/lib").glob("*/site-packages")) / "borrowed.pth", sysconfig.get_path("purelib"))
        pip = [sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "-q", "--no-deps"]
        subprocess.run([*pip, "--ignore-installed", requirement], check=True)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYSPK_")}
        environment["PATH"] = f"{Path('env/bin').absolute()}:{os.environ['PATH']}"
        assert "/env/lib/" in shell("python -c 'import pyspk; print(pyspk.__file__)'", environment)
        return environment

    return install


def assert_verifies_and_diarizes(environment, corpus):
    """With the model of a finished run in recipe/."""
    first, second = (sorted((corpus / "test" / name).rglob("*.wav"))[:4] for name in ("voice016", "voice017"))
    meeting = wav("meeting.wav", np.concatenate([soundfile.read(path)[0] for path in first + second]))
    assert shell(f"pyspk verify recipe/exp/final {first[0]} {first[0]}", environment).startswith("same speaker")
    shell(f"pyspk diarize --num-speakers 2 recipe/exp/final {meeting} turns.rttm", environment)
    assert len({line.split()[7] for line in Path("turns.rttm").read_text().splitlines()}) == 2


@pytest.mark.slow
def test_from_a_wheel_through_the_readme(installed, corpus):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", ROOT], check=True)
    [wheel] = Path().glob("pyspk_kaldi-*.whl")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "/exp/" in name or name.startswith("tests")]
    environment = installed(wheel)
    shell("pyspk init recipe", environment)
    assert "synthetic" in shell("./run.sh", environment, cwd="recipe")
    assert_verifies_and_diarizes(environment, corpus)
    trained = json.loads(Path("recipe/exp/results.json").read_text())["systems"][0]
    shell("./run.sh --work-dir ../untrained --set train.steps=0 --stop-stage 3", environment, cwd="recipe")
    scoring = "score {0}/data/test/trials x/xvector.scp x/xvector.scp - | pyspk eval --json {0}/data/test/trials -"
    untrained = shell(
        f"pyspk extract untrained/exp/xvector recipe/exp/data/test x; pyspk {scoring.format('recipe/exp')}", environment
    )
    assert trained["backend"] == "cosine" and trained["eer"] < 0.6 * json.loads(untrained)["eer"]

    shutil.copytree(corpus, "recipe/recordings")
    speech, stranger = (
        soundfile.read(corpus / f"test/{name}/a/{name}-a-0.wav")[0] for name in ("voice016", "voice017")
    )
    for name, samples in {
        "a": speech,
        "b": speech[1000:],
        "c": stranger,
    }.items():  # The small model is sure of no less.
        wav(f"recipe/{name}.wav", samples)
    write("recipe/conf/cpu.yaml", (ROOT / "tests/tiny.yaml").read_text())  # The real one trains for minutes.
    readme = (ROOT / "README.md").read_text().partition("## Your own recordings")[2].partition("\n## ")[0]
    printed = shell("\n".join(re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)), environment, cwd="recipe")
    assert re.search("^same speaker.*\ndifferent speakers", printed, re.MULTILINE), printed
    write("recipe/example.py", "\n".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)))
    assert "True" in shell("python example.py", environment, cwd="recipe")


@pytest.mark.slow
def test_from_a_git_url(installed, corpus):
    environment = installed(f"git+{ROOT.as_uri()}")
    shell(f"pyspk init recipe && cd recipe && ./run.sh --config {TINY}", environment)
    assert_verifies_and_diarizes(environment, corpus)
    assert all(os.access(f"recipe/{name}", os.X_OK) for name in ("egs/voxceleb/run.sh", "sid/compute_min_dcf.py"))


def test_init_overwrites_nothing_and_any_path_will_do(cli):
    odd = Path("""it's a "recipe" $HOME;é""").absolute()
    cli("init", odd)
    assert all(visible_files(odd / name) == visible_files(ROOT / name) for name in ("utils", "steps", "sid", "local"))
    cli.refuses("init", odd, saying="nothing is overwritten")
    assert "Stage 0" in run_script("run.sh", "--stop-stage", 0, root=odd)


def test_parse_options_evaluates_nothing():
    write("s.sh", f'#!/bin/bash\nsome_name=x\n. {ROOT}/utils/parse_options.sh\necho "$some_name" "$@"\n').chmod(0o755)
    assert run_script("s.sh", "--some-name=$(touch ran)", "rest", root=Path.cwd()) == "$(touch ran) rest\n"
    assert "unknown option" in run_script("s.sh", "--other", 1, root=Path.cwd(), status=1) and not Path("ran").exists()
