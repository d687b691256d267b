import json
import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import soundfile
from hypothesis import HealthCheck, settings

from pyspk.kaldi.tables import read_arrays

ROOT = Path(__file__).resolve().parent.parent
TINY = ROOT / "tests" / "tiny.yaml"
ENVIRONMENT = {"PYSPK_PYTHON": sys.executable}
quick = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def run_script(script, *arguments, status=0, root=ROOT, **options):
    """Run one of the project's shell scripts, and return all that it printed."""
    command = [root / script, *map(str, arguments)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | ENVIRONMENT, **options
    )
    assert done.returncode == status and "Traceback" not in done.stdout, done.stdout
    return done.stdout


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def visible_files(folder):
    """The content of each file below `folder` that is not hidden, by its name there."""
    files = {str(path.relative_to(folder)): path for path in Path(folder).rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if "/." not in f"/{name}"}


def data_dir(path, **tables):
    """Tables by keyword, with _ for the dot of .scp; each is text or a dict."""
    for name, table in tables.items():
        text = "".join(f"{key} {value}\n" for key, value in table.items()) if isinstance(table, dict) else table
        write(Path(path) / name.replace("_scp", ".scp"), text)
    return Path(path)


def speech_like(seconds=1.0, rate=16000, seed=0):
    """int16 noise with a wandering level and a quiet stretch."""
    rng, samples = np.random.default_rng(seed), int(seconds * rate)
    level = 3000 * np.abs(np.sin(np.arange(samples) / rate * 5 + seed)) ** 3 + 3
    return (np.convolve(rng.standard_normal(samples), [0.6, 0.5, 0.2], "same") * level + 40).astype(np.int16)


def wav(path, samples=None, rate=16000, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, speech_like(rate=rate) if samples is None else samples, rate, **options)
    return Path(path).absolute()


def table(rspecifier):
    return dict(read_arrays(rspecifier))


def relative_error(found, expected):
    return float(np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected))


def assert_same_tables(found, expected, tolerance):
    assert list(found) == list(expected) and len(expected) > 0
    errors = {key: relative_error(found[key], expected[key]) for key in expected}
    assert max(errors.values()) <= tolerance, errors


def score_column(path):
    return np.array([float(line.split()[2]) for line in Path(path).read_text().splitlines()])


def write_m4a(path, samples):
    """`samples` are floats at 16 kHz."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
        frame.sample_rate = 16000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return Path(path).absolute()


STANDARD_TDNN = [(24, [-2, -1, 0, 1, 2]), (24, [-2, 0, 2]), (24, [-3, 0, 3]), (24, [0]), (40, [0])]


def kaldi_network(kaldi, egs, speakers, directory, frame_layers=STANDARD_TDNN, passes=1):
    """Build an x-vector network as Kaldi's recipe does, and train it with nnet3-train."""
    lines, last, dim = ["input-node name=input dim=30"], "input", 30

    def add(name, settings, source=None):
        nonlocal last
        lines.append(f"component name={name} type={settings}")
        lines.append(f"component-node name={name} component={name} input={source or last}")
        last = name

    def layer(name, inputs, width, source=None):
        add(
            f"{name}.affine",
            f"NaturalGradientAffineComponent input-dim={inputs} output-dim={width} max-change=0.75",
            source,
        )
        add(f"{name}.relu", f"RectifiedLinearComponent dim={width} self-repair-scale=1e-05")
        add(f"{name}.batchnorm", f"BatchNormComponent dim={width} target-rms={0.5 if name == 'tdnn2' else 1.0}")

    for number, (width, offsets) in enumerate(frame_layers, 1):
        spliced = f"Append({', '.join(f'Offset({last}, {t})' if t else last for t in offsets)})"
        layer(f"tdnn{number}", dim * len(offsets), dim := width, spliced if len(offsets) > 1 else None)
    add(
        "extraction",
        f"StatisticsExtractionComponent input-dim={dim} input-period=1 output-period=1 include-variance=true",
    )
    add(
        "pooling",
        f"StatisticsPoolingComponent input-dim={2 * dim + 1} left-context=0 right-context=10000 output-stddevs=true",
    )
    layer("embedding", 2 * dim, 16, "Round(pooling, 1)")
    layer("second", 16, 16)
    add("output.affine", f"NaturalGradientAffineComponent input-dim=16 output-dim={speakers}")
    add("output.log-softmax", f"LogSoftmaxComponent dim={speakers}")
    write(f"{directory}/nnet.config", "\n".join([*lines, f"output-node name=output input={last} objective=linear", ""]))
    write(f"{directory}/extract.config", "output-node name=output input=embedding.affine\n")
    kaldi(f"""nnet3-init {directory}/nnet.config - | nnet3-copy --learning-rate=0.01 - {directory}/0.raw
        cp {directory}/0.raw {directory}/final.raw
        for pass in $(seq {passes}); do nnet3-train --use-gpu=no {directory}/final.raw \
            'ark:nnet3-merge-egs --minibatch-size=32 scp:{egs}/egs.1.scp ark:- |' {directory}/final.raw; done""")
    return Path(directory)


SMALL_NETWORKS = {
    "xvector": {"encoder": "xvector-small", "layers": [[48, 5, 1], [48, 3, 2], [96, 1, 1]], "dense": [32, 32]},
    "attentive": {
        "encoder": "xvector-small",
        "layers": [[48, 5, 1], [64, 1, 1]],
        "dense": [32],
        "pooling": "attentive",
    },
    "ecapa": {"encoder": "ecapa", "channels": 32, "dense": [32]},
    "resnet34": {"encoder": "resnet34", "channels": 4, "dense": [32], "squeeze_excitation": True},
    "rescnn": {"encoder": "rescnn", "channels": 4, "dense": [32]},
}


_SMALL_TRAINING = {
    "network": {"layers": [[32, 3, 1], [32, 3, 3], [64, 1, 1]], "dense": [32]},
    "batch": {"size": 32},
    "steps": 200,
    "epochs": 99,
    "validations": 1,
    "precision": "fp32",
    "projection": {"dim": 48, "chunks": 600, "chunk_frames": 100},
}
SMALL_DEFAULT = [
    "--config",
    ROOT / "conf/cpu.yaml",
    "--set",
    f"train={json.dumps(_SMALL_TRAINING)}",
]


def history(model):
    return json.loads(Path(model, "training.json").read_text())["history"]
