"""Kaldi's `plda` file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyspk.kaldi.reader import Reader
from pyspk.kaldi.streams import open_input
from pyspk.kaldi.writer import BINARY_MARK, encode, encode_text
from pyspk.util.arrays import Array
from pyspk.util.files import write_bytes


@dataclass(frozen=True)
class Plda:
    """`transform @ (x - mean)` has unit within-class covariance and between-class covariance diag(`psi`)."""

    mean: Array
    transform: Array
    psi: Array


def read_plda(path: Path) -> Plda:
    with open_input(path) as stream:
        reader = Reader(stream, path)
        reader.begin_object()
        reader.expect("<Plda>")
        mean, transform, psi = parts = [reader.array() for _ in range(3)]
        reader.expect("</Plda>")
    if mean.ndim != 1 or transform.shape != mean.shape * 2 or psi.shape != mean.shape:
        raise reader.error(f"the sizes {mean.shape}, {transform.shape} and {psi.shape} do not make a PLDA model")
    if not all(np.isfinite(part).all() for part in parts) or (psi < 0).any():
        raise reader.error("the PLDA model holds NaN, infinite or negative variances")
    return Plda(*(part.astype(np.float64) for part in parts))


def write_plda(path: Path, plda: Plda, text: bool = False) -> None:
    parts = [part.astype(np.float64) for part in (plda.mean, plda.transform, plda.psi)]
    if text:
        write_bytes(path, b"<Plda> " + b"".join(map(encode_text, parts)) + b"</Plda> ")
    else:
        write_bytes(path, BINARY_MARK + encode("<Plda>", *parts, "</Plda>"))
