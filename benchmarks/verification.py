"""One recording at a time: verifying and identifying."""

import shlex
import shutil
import sys
from pathlib import Path

import numpy as np

import pyspk
from benchmarks.measure import PYSPK, call_seconds, measure, report, seconds_and_memory
from benchmarks.shared import Shared, quoted
from pyspk.api.speaker_model import SpeakerModel
from pyspk.data.audio import AudioLoader, write_audio
from pyspk.data.opening import open_data

_ENROLLED = 10_000
_SECONDS = 5


def write_pair(corpus: Path) -> None:
    """a.wav and b.wav"""
    loader = AudioLoader(16000)
    waves = (loader.load(entry) for entry in open_data(corpus / "dev")["wav.scp"].values())
    long_enough = (wave[: _SECONDS * loader.rate] for wave in waves if len(wave) >= _SECONDS * loader.rate)
    for name in ("a.wav", "b.wav"):
        write_audio(Path(name), next(long_enough), loader.rate)


def calibrated_campplus(shared: Shared) -> Path:
    """On a few speakers: what a calibration costs in use does not depend on their number."""
    shutil.copytree(shared.campplus, "campplus")
    data = open_data(shared.corpus / "dev")
    data.subset([key for keys in list(data.spk2utt().values())[:12] for key in keys[::5]]).write(Path("few"))
    measure(f"{PYSPK} calibrate --device cpu campplus few")
    return Path("campplus")


def enrol_random(model: SpeakerModel, directory: Path, people: int) -> None:
    size, rng = len(model.embed("a.wav")), np.random.default_rng(0)
    for first in range(0, people, _ENROLLED):
        values = rng.normal(size=(min(_ENROLLED, people - first), size)).astype(np.float32)
        speakers = {f"speaker{first + row}": pyspk.Embedding(each) for row, each in enumerate(values)}
        model.enroll_all(directory, speakers, force=True)


def _time_model(name: str, directory: Path, importing_torch: float) -> None:
    model = pyspk.load(directory, "cpu")
    command = measure(f"{PYSPK} verify --device cpu {quoted(directory)} a.wav b.wav", 5)
    share = command.cpu / importing_torch
    work, peer = f"`pyspk verify` of two {_SECONDS} s files, {name}", f"`import torch` {importing_torch:.2f} s"
    report(work, peer, seconds_and_memory(command), f"{share:.2f} of it")

    pair = call_seconds(lambda: (model.embed("a.wav"), model.embed("b.wav")))
    verifying = call_seconds(lambda: model.verify("a.wav", "b.wav"))
    peer, share = f"two embeddings {1000 * pair:.0f} ms", verifying / pair
    report("`verify` on the loaded model", peer, f"{1000 * verifying:.0f} ms", f"{share:.2f} of it")

    enrol_random(model, enrolments := Path(f"enrolled with {name}"), _ENROLLED)
    known = pyspk.Embedding(model.embed("a.wav"))
    one = 1000 * call_seconds(lambda: model.verify(known, "b.wav"))
    identifying = 1000 * call_seconds(lambda: model.identify(enrolments, "b.wav"))
    work, extra = f"`identify` among {_ENROLLED:,} on the loaded model", identifying - one
    report(work, f"`verify` against one embedding {one:.0f} ms", f"{identifying:.0f} ms", f"{extra:+.0f} ms")
    command = measure(f"{PYSPK} identify --device cpu {quoted(directory)} {quoted(enrolments)} b.wav", 3)
    report("the same as a command", "", seconds_and_memory(command))


def verify(shared: Shared) -> None:
    write_pair(shared.corpus)
    importing_torch = measure(f"{shlex.quote(sys.executable)} -c 'import torch'", 3).cpu
    _time_model("CAM++", calibrated_campplus(shared), importing_torch)
    if shared.model:
        _time_model(shared.model.name, shared.model, importing_torch)
