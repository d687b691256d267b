import os
from pathlib import Path

import pytest

import pyspk


@pytest.fixture(scope="session")
def meetings():
    if not (Path(os.environ.get("PYSPK_MEETINGS", "")) / "clips.rttm").is_file():
        pytest.skip("needs real meetings: set PYSPK_MEETINGS to the folder that docs/diarization.md describes")
    return Path(os.environ["PYSPK_MEETINGS"]).resolve()


@pytest.fixture(scope="session")
def loaded(campplus):
    return pyspk.load(campplus)
