"""path.sh and tests/run.sh with real pip, on a stand-in project that installs at once and needs no package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, write

pytestmark = pytest.mark.slow
BACKEND = """
import os, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    if os.path.exists("interrupt"):
        raise KeyboardInterrupt
    with zipfile.ZipFile(f"{folder}/standin-1-py3-none-any.whl", "w") as wheel:
        needs = "Provides-Extra: test\\nRequires-Dist: torch>=2.9; extra == 'test'"
        wheel.writestr("standin-1.dist-info/METADATA", f"Metadata-Version: 2.1\\nName: standin\\nVersion: 1\\n{needs}")
        wheel.writestr("standin-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("standin-1.dist-info/RECORD", "")
        wheel.writestr("pytest.py", "print('the tests run')")
    return "standin-1-py3-none-any.whl"
"""


@pytest.fixture(autouse=True)
def _checkout():
    write("pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n')
    write("backend.py", BACKEND)
    for name in ("path.sh", "constraints.txt", "tests/run.sh"):
        write(name, (ROOT / name).read_text())
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "system"], check=True)


def shell(script):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYSPK_", "PYTHON"))}
    environment |= {"PATH": f"{Path('system/bin').absolute()}:{os.environ['PATH']}", "PIP_NO_INDEX": "1"}
    done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def use():
    return shell('. ./path.sh; "$PYSPK_PYTHON" -m pytest')


def packages():
    return next(Path(".venv/lib").glob("*/site-packages"))


def test_an_interrupted_install_starts_again():
    write("interrupt", "")
    assert "the tests run" not in use()
    half_written = write(packages() / "numpy/__init__.py", "")
    Path("interrupt").unlink()
    assert "the tests run" in use() and not half_written.exists()
    assert use() == "the tests run\n"


def test_an_environment_without_a_working_pip_is_moved_aside():
    shutil.copytree("system", ".venv", symlinks=True)
    write(packages() / "pip/__init__.py", "")
    write(".venv/mine", "")
    assert "the tests run" in use() and list(Path().glob(".venv.broken-*/mine"))


def test_the_users_torch_stays():
    use()
    own = write(
        packages() / "torch-2.9.1+cu128.dist-info/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 2.9.1+cu128"
    )
    assert "the tests run" in shell("PYSPK_PYTHON=$PWD/.venv/bin/python bash tests/run.sh") and own.exists()
