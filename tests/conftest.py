import importlib.metadata
import os

# Tests run in parallel, one a core. This must precede the first import of numpy or torch.
os.environ["OMP_NUM_THREADS"] = "1"
if importlib.metadata.version("torch").endswith("+cpu"):  # Training would refuse a GPU that torch cannot use.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.conversations import Conversation, write_conversations
from pyspk.cli.main import run
from pyspk.data.demo import make_demo
from pyspk.data.opening import open_data
from pyspk.util.files import locked
from tests.helpers import SMALL_DEFAULT, TINY, run_script


def _lacking(what, remedy):
    if os.environ.get("PYSPK_REQUIRE_ALL"):
        pytest.fail(f"{what} is required here: {remedy}")
    pytest.skip(f"needs {what}: {remedy}")


@pytest.fixture(scope="session")
def kaldi():
    """Runs a shell command with real Kaldi's programs on PATH, and returns its output."""
    path = os.pathsep.join(filter(None, [os.environ["PATH"], os.environ.get("PYSPK_KALDI_BIN")]))
    if not shutil.which("nnet3-xvector-compute", path=path):
        _lacking("real Kaldi", "put its programs on PATH, or set PYSPK_KALDI_BIN to their folder")

    def call(command):
        environment = os.environ | {"PATH": path, "LC_ALL": "C"}
        done = subprocess.run(["bash", "-o", "pipefail", "-ec", command], capture_output=True, env=environment)
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
        return done.stdout.decode(errors="replace")

    return call


@pytest.fixture(scope="session")
def libri7():
    if not (Path(os.environ.get("PYSPK_LIBRI7", "")) / "dev.trials").is_file():
        pytest.skip("needs real speech: set PYSPK_LIBRI7 to the libri7 folder")
    return Path(os.environ["PYSPK_LIBRI7"]).resolve()


@pytest.fixture(scope="session")
def others():
    if not (Path(os.environ.get("PYSPK_OTHERS", "")) / "learners").is_dir():
        pytest.skip("needs speech unlike libri7: set PYSPK_OTHERS to the folder that docs/results.md describes")
    return Path(os.environ["PYSPK_OTHERS"]).resolve()


@pytest.fixture(scope="session")
def campplus(built_once):
    """The real CAM++, without a calibration."""
    if not (weights := os.environ.get("PYSPK_CAMPPLUS")):
        _lacking("real weights", "set PYSPK_CAMPPLUS to 3D-Speaker's campplus_cn_en_common.pt")
    return built_once("real-campplus", lambda path: run(["import-model", weights, str(path)]))


@pytest.fixture(scope="session")
def talks(built_once, libri7):
    """audio/broadcast00.wav has one speaker and audio/call01.wav three. reference.rttm says who they are."""
    conversations = [Conversation("broadcast", 1, 15), Conversation("call", 3, 40)]
    return built_once("talks", lambda path: write_conversations(libri7 / "train", path, conversations))


class Cli:
    """Calls pyspk commands in this process."""

    def __init__(self, capture):
        self._capture, self.log = capture, ""

    def _call(self, arguments):
        self._capture.readouterr()
        status = run([str(argument) for argument in arguments])
        out, self.log = self._capture.readouterr()
        return status, out

    def __call__(self, *arguments):
        status, out = self._call(arguments)
        assert status == 0, self.log
        return out

    def refuses(self, *arguments, saying):
        status, _ = self._call(arguments)
        assert status == 1 and self.log.count("Error: ") >= 1 and "Traceback" not in self.log, self.log
        for words in [saying] if isinstance(saying, str) else saying:
            assert words in self.log[self.log.index("Error: ") :], self.log


@pytest.fixture
def cli(capfd):
    return Cli(capfd)


@pytest.fixture(autouse=True)
def _in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Builds a named directory once for all parallel workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def get(name, build):
        with locked(root / f"{name}.lock"):
            if not (root / f"{name}.built").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                build(root / name)
                (root / f"{name}.built").touch()
        return root / name

    return get


@pytest.fixture(scope="session")
def corpus(built_once):
    """Synthetic voices: 16 speakers in train/ and 6 in test/."""
    return built_once("corpus", lambda path: make_demo(path, train_speakers=16, test_speakers=6))


@pytest.fixture(scope="session")
def experiment(built_once, corpus):
    """exp/ of a whole small run. Tests must not change it."""
    data = ["--train-data", corpus / "train", "--test-data", corpus / "test"]
    return (
        built_once("experiment", lambda path: run_script("run.sh", "--work-dir", path, "--config", TINY, *data)) / "exp"
    )


@pytest.fixture
def model(experiment, tmp_path):
    """A trained model that the test may change."""
    return Path(shutil.copytree(experiment / "final", tmp_path / "model"))


@pytest.fixture(scope="session")
def small_default_run(built_once, libri7):
    """data/ of real speech, and model/: a small form of the default one, calibrated on other speakers."""

    def build(root):
        data = open_data(libri7 / "train")
        several = [own for own in data.spk2utt().values() if len(own) > 8]
        data.subset([key for own in several[:12] for key in own[:3]]).write(root / "data")
        data.subset([key for own in several[12:28] for key in own[:3]]).write(root / "others")
        for command in (
            ["make-features", *SMALL_DEFAULT, "--train-data", root / "data", root / "data", root / "mfcc"],
            ["get-egs", *SMALL_DEFAULT, root / "data", root / "egs"],
            ["train-xvector", *SMALL_DEFAULT, root / "egs", root / "model"],
            ["calibrate", root / "model", root / "others"],
        ):
            assert run(list(map(str, command))) == 0

    return built_once("small-default-run", build)
