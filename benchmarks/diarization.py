"""Diarization beside sherpa-onnx and senko on real conversations, and on a long recording."""

import json
import os
import shlex
import sys
from pathlib import Path

import click
import numpy as np
import onnx
import soundfile

from benchmarks.conversations import RATE, Conversation, write_conversations
from benchmarks.measure import PYSPK, compare, measure, report, seconds_and_memory
from benchmarks.shared import Shared, quoted
from pyspk.config.files import shipped_root
from pyspk.data.audio import join_blocks, write_audio
from pyspk.diarization.channels import AllChannelsLoader
from pyspk.diarization.network_source import DEFAULT_SEGMENTATION, network_file

_PYTHON = shlex.quote(sys.executable)
_SETS = ("clips", "talks")
# What each peer needs beyond pyspk's own packages.
_SENKO_PACKAGES = "umap-learn hdbscan numba llvmlite pynndescent termcolor colour-science"
_SHERPA_PACKAGES = "sherpa-onnx==2.0.4 sherpa-onnx-core==2.0.4"
_SEGMENTATION_METADATA = {
    "sample_rate": RATE,
    "window_size": 10 * RATE,
    "receptive_field_size": 991,
    "receptive_field_shift": 270,
    "num_speakers": 3,
    "powerset_max_classes": 2,
    "num_classes": 7,
}
_CAMPPLUS_METADATA = {
    "framework": "3d-speaker",
    "language": "English",
    "sample_rate": RATE,
    "output_dim": 192,
    "normalize_samples": 1,
    "feature_normalize_type": "global-mean",
}


def _installed(name: str, packages: str) -> str:
    if not (folder := shipped_root() / ".peers" / name).is_dir():
        measure(f"{_PYTHON} -m pip install --no-deps --only-binary :all: --target {quoted(folder)} {packages}")
    return quoted(folder)


def _script(name: str) -> str:
    return f"{_PYTHON} -P {quoted(Path(__file__).with_name(name))}"


def _senko_command(shared: Shared) -> str:
    packages = _installed("senko-needs", _SENKO_PACKAGES)
    return f"PYTHONPATH={quoted(shared.senko.parent)}:{packages} {_script('senko_diarize.py')}"


def _sherpa_command(shared: Shared) -> str:
    """It gets pyspk's two graphs, with the metadata that it needs."""
    measure(f"{PYSPK} export --format onnx {quoted(shared.campplus)} campplus.onnx")
    for source, target, metadata in (
        (network_file(DEFAULT_SEGMENTATION), "segmentation.onnx", _SEGMENTATION_METADATA),
        ("campplus.onnx", "embedding.onnx", _CAMPPLUS_METADATA),
    ):
        graph = onnx.load(source)
        onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
        onnx.save(graph, target)
    packages = _installed("sherpa-onnx", _SHERPA_PACKAGES)
    return f"PYTHONPATH={packages} {_script('sherpa_diarize.py')} segmentation.onnx embedding.onnx"


def _accuracy(reference: Path, hypothesis: str) -> str:
    """All of each recording is scored, so that false alarms at its ends count."""
    names = {line.split()[1] for line in reference.read_text().splitlines()}
    Path("uem").write_text("".join(f"{name} 1 0 100000\n" for name in names))
    shown = measure(f"{PYSPK} der --json --uem uem {quoted(reference)} {hypothesis} 2>/dev/null").output
    scores = json.loads(shown)
    right = [each["reference_speakers"] == each["hypothesis_speakers"] for each in scores["recordings"].values()]
    parts = " + ".join(f"{scores[key]:.1f}" for key in ("missed", "false_alarm", "confusion"))
    return f"{scores['der']:.2f}% ({parts}), JER {scores['jer']:.1f}%, {sum(right)} of {len(right)} counts"


def _warm_up(command: str) -> None:
    """The programs fill caches on their first run."""
    Path("first").mkdir(exist_ok=True)
    soundfile.write("first/first.wav", soundfile.read(max(Path("audio").iterdir()), frames=20 * RATE)[0], RATE)
    measure(f"{command} first first.rttm")


def _cpu_seconds(command: str, name: str) -> float:
    _warm_up(command)
    return measure(f"{command} audio {name}.rttm").cpu


def diarization(shared: Shared) -> None:
    if not (meetings := Path(os.environ.get("PYSPK_MEETINGS", ""))).is_absolute():
        raise click.UsageError("this benchmark needs the full path of the real conversations in PYSPK_MEETINGS.")
    Path("audio").mkdir()
    for path in (path for name in _SETS for path in (meetings / name).iterdir()):  # The peers take only mono at 16 kHz.
        samples = join_blocks(AllChannelsLoader(RATE, None).stream(path))
        write_audio(Path(f"audio/{path.stem}.wav"), samples.mean(axis=1), RATE)
    minutes = sum(soundfile.info(path).duration for path in Path("audio").iterdir()) / 60
    ours = _cpu_seconds(f"{PYSPK} diarize {quoted(shared.campplus)}", "pyspk")
    for peer, command in (("sherpa-onnx", _sherpa_command), ("senko", _senko_command)):
        compare(f"diarize {minutes:.0f} minutes with CAM++", peer, _cpu_seconds(command(shared), peer), ours)
        for name in _SETS:
            theirs, own = (_accuracy(meetings / f"{name}.rttm", f"{who}.rttm") for who in (peer, "pyspk"))
            report(f"its DER on the {name}", f"{peer} {theirs}", own)


def long_diarization(shared: Shared) -> None:
    """One broadcast of eight speakers, who come to repeat their utterances."""
    write_conversations(shared.corpus / "dev", Path(), [Conversation("broadcast", 8, 180 * 60)])
    command, [path] = f"{PYSPK} diarize {quoted(shared.campplus)}", Path("audio").iterdir()
    _warm_up(command)
    soundfile.write("start.wav", soundfile.read(path, frames=18 * 60 * RATE, dtype=np.int16)[0], RATE)
    short, long = (measure(f"{command} {audio} found.rttm") for audio in ("start.wav", path))
    work = "diarize 18 minutes, and 3 hours"
    report(work, seconds_and_memory(short), seconds_and_memory(long), f"{long.cpu / short.cpu:.1f}x")
    report("DER of the 3 hours", "", _accuracy(Path("reference.rttm"), "found.rttm"))
