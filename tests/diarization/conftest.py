import os
from pathlib import Path

import pytest

import pyspk
from benchmarks.conversations import Conversation, write_conversations
from pyspk.cli.main import run
from tests.conftest import _lacking


@pytest.fixture(scope="session")
def meetings():
    if not (Path(os.environ.get("PYSPK_MEETINGS", "")) / "clips.rttm").is_file():
        pytest.skip("needs real meetings: set PYSPK_MEETINGS to the folder that docs/diarization.md describes")
    return Path(os.environ["PYSPK_MEETINGS"]).resolve()


@pytest.fixture(scope="session")
def campplus(built_once):
    """The real CAM++, without a calibration."""
    if not (weights := os.environ.get("PYSPK_CAMPPLUS")):
        _lacking("real weights", "set PYSPK_CAMPPLUS to 3D-Speaker's campplus_cn_en_common.pt")
    return built_once("diarization-campplus", lambda path: run(["import-model", weights, str(path)]))


@pytest.fixture(scope="session")
def loaded(campplus):
    return pyspk.load(campplus)


@pytest.fixture(scope="session")
def talks(built_once, libri7):
    """audio/broadcast00.wav has one speaker and audio/call01.wav three. reference.rttm says who they are."""
    conversations = [Conversation("broadcast", 1, 15), Conversation("call", 3, 40)]
    return built_once("talks", lambda path: write_conversations(libri7 / "train", path, conversations))
