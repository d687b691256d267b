"""Generated inputs. Paths are relative to the benchmark's scratch directory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch

from pyspk.convert.onnx_graph import trace
from pyspk.data.audio import AudioLoader, write_audio
from pyspk.data.datadir import DataDir
from pyspk.data.opening import open_data
from pyspk.egs.hdf5 import write_hdf5
from pyspk.egs.store import Index
from pyspk.features.frontend import Frontend
from pyspk.kaldi.tables import write_arrays
from pyspk.nn.segmentation import Segmentation
from pyspk.util.arrays import Array
from pyspk.util.files import write_lines


def as_pcm(source: Path, target: Path) -> float:
    """A data directory with the audio of `source` as 16-bit WAV. Returns its seconds."""
    data, loader, seconds = open_data(source), AudioLoader(16000), 0.0
    files = {key: str((target / "wav" / f"{number}.wav").absolute()) for number, key in enumerate(data.utterances())}
    for key, file in files.items():
        write_audio(Path(file), wave := loader.load(data["wav.scp"][key]), 16000)
        seconds += len(wave) / 16000
    DataDir({"wav.scp": files, "utt2spk": data["utt2spk"]}, target).write(target)
    return seconds


def utterance_id(number: int, speakers: int) -> str:
    return f"id{number % speakers:05d}-video{number // speakers // 8:06d}-{number // speakers % 8:05d}"


def embeddings(name: str, count: int, dim: int, speakers: int) -> None:
    """NAME.ark and NAME.utt2spk."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((speakers, dim), np.float32) / 2

    def records() -> Iterator[tuple[str, Array]]:
        for number in range(count):
            yield utterance_id(number, speakers), centres[number % speakers] + rng.standard_normal(dim, np.float32)

    write_arrays(f"ark:{name}.ark", records())
    write_lines(Path(f"{name}.utt2spk"), (f"{(key := utterance_id(n, speakers))} {key[:7]}" for n in range(count)))


def trials(path: Path, count: int, utterances: int, speakers: int, labelled: bool) -> None:
    rng, ids = np.random.default_rng(0), [utterance_id(number, speakers) for number in range(utterances)]
    first, second = rng.integers(utterances, size=(2, count))
    second[::10] = (first[::10] + speakers * rng.integers(1, utterances // speakers, len(first[::10]))) % utterances
    labels = [" nontarget", " target"] if labelled else ["", ""]
    write_lines(
        path,
        (
            f"{ids[a]} {ids[b]}{labels[a % speakers == b % speakers]}"
            for a, b in zip(first.tolist(), second.tolist(), strict=True)
        ),
    )


def noise_egs(directory: Path, speakers: int, utterances: int, frontend: Frontend, dim: int, dtype: str) -> None:
    """Utterances of 800 frames. With the type int16 they are waveforms."""
    rng, rows, frames = np.random.default_rng(0), np.arange(utterances), 800
    names = [f"s{number}" for number in range(speakers)], [f"u{number}" for number in rows]
    index = Index(*names, rows % speakers, rows, rows, 0 * rows, np.full(utterances, frames))
    scale = 1000 if dtype == "int16" else 1
    directory.mkdir()
    values = (scale * rng.standard_normal((frames, dim), np.float32) for _ in rows)
    write_hdf5(directory, values, lambda: index, dim, dtype, frontend)


def random_segmentation(path: Path) -> Path:
    """An ONNX file of the shape of pyannote's segmentation-3.0."""
    torch.manual_seed(0)
    network = Segmentation([(80, 1, 251), (60, 80, 5), (60, 60, 5)], 128, 4, [128, 128, 7]).eval()
    onnx.save(trace(network, {"waves": torch.zeros(1, 1, 160_000)}, ["logits"], {}), path)
    return path
