"""Diarization beside senko, and on a long recording."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.conversations import RATE, two_to_eight, write_conversations
from benchmarks.measure import PYSPK, compare, measure, report, seconds_and_memory
from benchmarks.shared import Shared, quoted
from pyspk.config.files import shipped_root

_CONVERSATIONS = 14
# What senko needs beyond pyspk's own packages.
_SENKO_PACKAGES = "umap-learn hdbscan numba llvmlite pynndescent termcolor colour-science"


def _senko_command(shared: Shared) -> str:
    python, packages = shlex.quote(sys.executable), shipped_root() / ".peers/senko-needs"
    if not packages.is_dir():
        measure(f"{python} -m pip install --no-deps --only-binary :all: --target {quoted(packages)} {_SENKO_PACKAGES}")
    script = Path(__file__).with_name("senko_diarize.py")
    return f"PYTHONPATH={quoted(shared.senko.parent)}:{quoted(packages)} {python} -P {quoted(script)}"


def _accuracy(hypothesis: str) -> str:
    scores = json.loads(measure(f"{PYSPK} der --json reference.rttm {hypothesis}").output)
    right = [each["reference_speakers"] == each["hypothesis_speakers"] for each in scores["recordings"].values()]
    return f"{scores['der']:.2f}%, {sum(right)} of {len(right)} counts"


def _warm_up(command: str) -> None:
    """Both programs fill caches on their first run."""
    Path("first").mkdir(exist_ok=True)
    soundfile.write("first/first.wav", soundfile.read("audio/talk00.wav", frames=20 * RATE)[0], RATE)
    measure(f"{command} first first.rttm")


def diarization(shared: Shared) -> None:
    write_conversations(shared.corpus / "dev", Path(), two_to_eight(_CONVERSATIONS))
    minutes = sum(soundfile.info(path).duration for path in Path("audio").iterdir()) / 60
    seconds = {}
    for name, command in (("senko", _senko_command(shared)), ("pyspk", f"{PYSPK} diarize {quoted(shared.campplus)}")):
        _warm_up(command)
        seconds[name] = measure(f"{command} audio {name}.rttm").cpu
    compare(f"diarize {minutes:.0f} minutes with CAM++", "senko", seconds["senko"], seconds["pyspk"], goal=4)
    report("its DER", f"senko {_accuracy('senko.rttm')}", _accuracy("pyspk.rttm"))


def long_diarization(shared: Shared) -> None:
    """One conversation of eight speakers, who come to repeat their utterances."""
    write_conversations(shared.corpus / "dev", Path(), [8], turns_a_speaker=280)
    command, usages = f"{PYSPK} diarize {quoted(shared.campplus)}", {}
    _warm_up(command)
    for minutes in (18, 180):
        samples = soundfile.read("audio/talk00.wav", frames=minutes * 60 * RATE, dtype=np.int16)[0]
        assert len(samples) == minutes * 60 * RATE, "the corpus's utterances are too short"
        soundfile.write("talk00.wav", samples, RATE)
        usages[minutes] = measure(f"{command} talk00.wav found.rttm")
    short, long = usages.values()
    ratio, is_met = long.cpu / short.cpu, long.cpu <= 12 * short.cpu and long.megabytes < 1500
    work = "diarize 18 minutes, and 3 hours"
    report(work, seconds_and_memory(short), seconds_and_memory(long), f"{ratio:.1f}x", "12x at most, 1,500 MB", is_met)
    Path("uem").write_text(f"talk00 1 0 {180 * 60}\n")
    scores = json.loads(measure(f"{PYSPK} der --json --uem uem reference.rttm found.rttm").output)
    report("DER of the 3 hours", "", f"{scores['der']:.2f}%, {scores['hypothesis_speakers']} speakers for 8")
