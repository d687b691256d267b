"""Input past a stated limit is refused within a little memory and time."""

import json
import os
import resource
import struct
import subprocess
import sys
from pathlib import Path

from tests.helpers import ROOT, data_dir, speech_like, wav, write

MEGABYTES, CPU_SECONDS = 700, 20
RUN_EACH = """
import contextlib, io, json, sys
from pyspk.cli.main import run
for arguments in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        print(json.dumps([run(arguments), messages.getvalue()]))
"""


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEGABYTES << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)


def cases():
    """Each command, and words of its refusal."""
    aliases = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    configs = {
        aliases: "20,000 values",
        "train: " + "[" * 400_000: "20 levels",
        "train: {network: {dense: [1000000000]}}": "16384",
        "train: {network: {layers: [[16000, 1, 1], [16000, 999, 1]]}}": "500,000,000 weights",
    }
    for number, (config, words) in enumerate(configs.items()):
        yield ["get-egs", "--config", write(f"{number}.yaml", config), ".", "out"], words
    yield ["get-egs", "--config", "/dev/zero", ".", "out"], "UTF-8"

    long_line = write("line", "a " * 17_000_000)
    yield ["utt2spk-to-spk2utt", long_line], "32,000,000 characters"
    yield ["utt2spk-to-spk2utt", write("columns", "ab " * 10_000_000)], "expected 2 columns"
    yield ["eval", long_line, long_line], "100,000 characters"
    yield ["copy-table", write("text.ark", "k [ " + long_line.read_text()), "out"], "32,000,000 characters"
    yield ["copy-table", write("huge.ark", b"k \0BFM " + struct.pack("<bibi", 4, 1 << 30, 4, 80)), "out"], "1 GiB"
    yield ["copy-table", write("lie.ark", b"k \0BFV " + struct.pack("<bi", 4, 1 << 27)), "out"], "truncated"

    slow = data_dir("slow", wav_scp={"a": wav("slow.wav", speech_like(10), rate=1)})
    yield ["make-mfcc", slow], "1 Hz"
    yield ["make-mfcc", "--mfcc-config", long_line, slow], "32,000,000 characters"
    good = data_dir("good", wav_scp={"a": wav("a.wav")})
    confs = {
        "--num-mel-bins=1000000000": "--num-mel-bins",
        "--frame-length=1e9": "--frame-length",
        "--sample-frequency=1e9\n--frame-length=0.025": "--sample-frequency",
        "--" + "x" * 10_000_000: "unknown option",
    }
    for number, (conf, words) in enumerate(confs.items()):
        yield ["make-mfcc", "--mfcc-config", write(f"{number}.conf", conf), good], words


def test_refusals_under_a_cap_on_memory_and_time():
    commands, expected = zip(*cases(), strict=True)
    printed = subprocess.check_output(
        [sys.executable, "-c", RUN_EACH, json.dumps(commands, default=str)],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=cap,
    )
    for command, words, line in zip(commands, expected, printed.splitlines(), strict=True):
        status, message = json.loads(line)
        assert status == 1 and words in message and len(message) < 1000, (command, message[:1000])
    assert not Path("out").is_file()
