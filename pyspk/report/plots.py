"""The report's figures, as PNG data URLs. Users' ids never go into a figure."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from pyspk.scoring.metrics import ErrorCurve
from pyspk.training.progress import read_progress
from pyspk.util.arrays import Array, unit_length

_DET_TICKS = np.array([0.1, 0.5, 2, 5, 10, 20, 40])


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5, 4), dpi=120, layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    return axes


def _data_url(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    image = io.BytesIO()
    axes.figure.figure.savefig(image, format="png")
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def det_curves(scores: Mapping[str, Array], is_target: Array) -> str:
    axes = _axes("false accepts, %", "misses, %")
    for name, values in scores.items():
        curve = ErrorCurve.of(values, is_target)
        axes.plot(*(ndtri(rates.clip(1e-6, 1 - 1e-6)) for rates in (curve.false_accept, curve.miss)), label=name)
    ticks, labels, limits = ndtri(_DET_TICKS / 100), [f"{tick:g}" for tick in _DET_TICKS], ndtri([0.0005, 0.6])
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.set(xlim=limits, ylim=limits)
    return _data_url(axes)


def score_histograms(scores: Array, is_target: Array) -> str:
    axes, edges = _axes("score", "density"), np.histogram_bin_edges(scores, 60).tolist()
    for name, side in (("nontarget", ~is_target), ("target", is_target)):
        axes.hist(scores[side], edges, density=True, alpha=0.6, label=name)
    return _data_url(axes)


def training_curves(histories: Mapping[str, list[dict[str, Any]]], key: str, label: str) -> str:
    axes = _axes("share of training done", label)
    for name, history in histories.items():
        if points := [(row["step"] / history[-1]["step"], row[key]) for row in history if key in row]:
            axes.plot(*zip(*points, strict=True), marker=".", label=name)
    return _data_url(axes)


def loss_curves(model_dirs: Mapping[str, Path]) -> str:
    """The loss in each model's progress.tsv. Models without one are left out."""
    axes = _axes("step", "loss")
    for name, model_dir in model_dirs.items():
        if rows := read_progress(model_dir):
            axes.plot([row.step for row in rows], [row.loss for row in rows], linewidth=1, label=name)
    return _data_url(axes)


def embedding_map(embeddings: Array, speakers: Array) -> str:
    """The first two principal components, a colour a speaker."""
    points = unit_length(embeddings)
    points = points - points.mean(axis=0)
    left, strengths, _ = np.linalg.svd(points, full_matrices=False)
    plane = np.pad(left[:, :2] * strengths[:2], ((0, 0), (0, max(0, 2 - len(strengths)))))
    axes = _axes("first component", "second component")
    axes.scatter(plane[:, 0], plane[:, 1], c=speakers, cmap="tab20", vmin=0, vmax=19, s=14)
    return _data_url(axes)
