"""Figures, for a page or for a file. Ids from users' data never go into one, and names only as plain text."""

import base64
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from pyspk.evaluation.metrics import ErrorCurve
from pyspk.model.card import TRAINING_FILE
from pyspk.report.formats import spreadsheet_text
from pyspk.training.progress import read_progress
from pyspk.util.arrays import Array, unit_length
from pyspk.util.files import read_json

IMAGE_FORMATS = ("pdf", "svg", "png")
_DET_TICKS = np.array([0.001, 0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80, 95])
# Curves stay apart in a grey print.
_LINE_STYLES = ("-", "--", "-.", ":")
# Publishers refuse Type 3 fonts. Without the salt and the date, the same plot always gives the same file.
_FILE_SETTINGS: dict[Any, Any] = {"pdf.fonttype": 42, "svg.hashsalt": "pyspk"}
_WITHOUT_DATE: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def _axes(x_label: str, y_label: str, size: tuple[float, float] = (5, 4)) -> Axes:
    width, height = size  # Fixed margins, in inches: a layout engine would draw everything twice.
    margins = {"left": 0.7 / width, "right": 1 - 0.15 / width, "bottom": 0.55 / height, "top": 1 - 0.15 / height}
    axes = Figure(figsize=size).subplots(gridspec_kw=margins)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    return axes


def _add_legend(axes: Axes, names: list[str], place: Literal["best", "upper right", "lower left"] = "best") -> None:
    """`names` has one entry for each line."""
    if names:
        # Matplotlib would hide a label that starts with an underscore, and read dollar signs as mathematics.
        legend = axes.legend(axes.lines, ["name"] * len(names), loc=place)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, parse_math=False)


def image(axes: Axes, image_format: str, dpi: int = 300) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context(_FILE_SETTINGS):
        axes.figure.figure.savefig(content, format=image_format, dpi=dpi, metadata=_WITHOUT_DATE[image_format])
    return content.getvalue()


def data_url(axes: Axes) -> str:
    return "data:image/png;base64," + base64.b64encode(image(axes, "png", dpi=120)).decode()


def det_curves(curves: Mapping[str, ErrorCurve]) -> Axes:
    """Both axes are normal deviates, and a dot marks each EER."""
    axes = _axes("False accept rate (%)", "Miss rate (%)", (4.35, 4.2))
    eers = [curve.equal_error()[0] for curve in curves.values()]
    for number, (curve, eer) in enumerate(zip(curves.values(), eers, strict=True)):
        corners = curve.corners()
        style = _LINE_STYLES[number % len(_LINE_STYLES)]
        [line] = axes.plot(_deviates(corners.false_accept), _deviates(corners.miss), style, linewidth=1.3)
        axes.scatter(_deviates(np.array(eer)), _deviates(np.array(eer)), s=14, color=line.get_color(), zorder=3)
    lowest = np.clip(min(eers) / 10, 5e-6, 5e-4)
    highest = 0.6 if max(eers) < 0.3 else 0.97
    labels = [f"{tick:g}" for tick in _DET_TICKS]
    axes.set_xticks(ndtri(_DET_TICKS / 100), labels)
    axes.set_yticks(ndtri(_DET_TICKS / 100), labels)
    axes.set(xlim=ndtri([lowest, highest]), ylim=ndtri([lowest, highest]), aspect="equal")
    _add_legend(axes, list(curves), "upper right" if max(eers) < 0.05 else "lower left")
    return axes


def _deviates(rates: Array) -> Array:
    return ndtri(rates.clip(1e-9, 1 - 1e-9))


def det_points(curves: Mapping[str, ErrorCurve]) -> Iterator[str]:
    """Tab-separated lines with the corners of each curve, in percent."""
    yield "system\tthreshold\tfalse_accept\tmiss"
    for name, curve in curves.items():
        corners, cell = curve.corners(), spreadsheet_text(name)
        if '"' in cell:  # A spreadsheet would strip the quotes, and run what they held.
            cell = '"' + cell.replace('"', '""') + '"'
        for threshold, false_accept, miss in zip(corners.thresholds, corners.false_accept, corners.miss, strict=True):
            yield f"{cell}\t{float(threshold)!r}\t{100 * false_accept:.8g}\t{100 * miss:.8g}"


def score_histograms(scores: Array, is_target: Array) -> Axes:
    axes, edges = _axes("score", "density"), np.histogram_bin_edges(scores, 60)
    for name, side in (("nontarget", ~is_target), ("target", is_target)):
        axes.stairs(np.histogram(scores[side], edges, density=True)[0], edges, fill=True, alpha=0.6, label=name)
    axes.legend(loc="best")
    return axes


def _history(model_dir: Path) -> list[dict[str, Any]]:
    path = model_dir / TRAINING_FILE
    return read_json(path).get("history", []) if path.is_file() else []


def validation_curves(model_dirs: Mapping[str, Path]) -> Axes | None:
    """None if no model was validated during its training."""
    axes, names = _axes("share of training done", "EER, %"), []
    for name, model_dir in model_dirs.items():
        history = _history(model_dir)
        if rows := [row for row in history if "valid_eer" in row]:
            shares = [row["step"] / history[-1]["step"] for row in rows]
            axes.plot(shares, [row["valid_eer"] for row in rows], marker=".")
            names.append(name)
    _add_legend(axes, names)
    return axes if names else None


def loss_curves(model_dirs: Mapping[str, Path]) -> Axes | None:
    """The loss in each model's progress.tsv, or else at its validations. None if no model was trained by pyspk."""
    axes, names = _axes("step", "loss"), []
    for name, model_dir in model_dirs.items():
        rows = [vars(row) for row in read_progress(model_dir)] or [row for row in _history(model_dir) if "loss" in row]
        if rows:
            axes.plot([row["step"] for row in rows], [row["loss"] for row in rows], linewidth=1)
            names.append(name)
    _add_legend(axes, names)
    return axes if names else None


def embedding_map(embeddings: Array, speakers: Array) -> Axes:
    """The first two principal components, a colour a speaker."""
    points = unit_length(embeddings)
    points = points - points.mean(axis=0)
    variances, directions = np.linalg.eigh(points @ points.T)  # There are fewer points than dimensions, as a rule.
    plane = directions[:, [-1, -2]] * np.sqrt(np.maximum(variances[[-1, -2]], 0))
    axes = _axes("first component", "second component")
    axes.scatter(plane[:, 0], plane[:, 1], c=speakers, cmap="tab20", vmin=0, vmax=19, s=14)
    return axes
