"""The report's charts, as SVG whose text stays text, so that a browser can draw any script."""

import io
import re
import warnings
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from rich.cells import cell_len

from streamnb.consumers.replay.summary import Summary
from streamnb.consumers.replay.trial import Trial
from streamnb.consumers.replay.wording import shortened
from streamnb.evaluation.metrics import CALIBRATION_BINS, Calibration, LearningCurve

_BLUE, _LIGHT_BLUE, _ORANGE, _GREY, _INK = "#1f5fbf", "#9dbdea", "#d9730d", "#8a94a3", "#1c2430"
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9.5,
    "text.color": _INK,
    "axes.edgecolor": _GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e8ebf0",
    "legend.frameon": False,
    "savefig.transparent": True,
}
_SMOOTHED_POINTS = 40
_LABEL_WIDTH = 26


def draw(summary: Summary, trial: Trial, classes: list[str]) -> dict[str, str]:
    """Return each chart by its name. The confusion matrix shows only `classes`."""
    majority = summary.baselines["majority"]
    drifts = [age - trial.first_age for age in summary.drifts]
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figures = {
            "learning_curve": _learning_curve(trial.metrics.curve, majority, drifts),
            "reliability": _reliability(trial.metrics.calibration),
            "confusion_matrix": _confusion_matrix(summary, classes),
        }
        return {name: _svg(figure, name) for name, figure in figures.items()}


def _svg(figure: Figure, name: str) -> str:
    file = io.StringIO()
    matplotlib.rcParams["svg.hashsalt"] = name  # Each chart on the page needs ids of its own.
    figure.savefig(
        file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    svg = file.getvalue()
    return re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2)


def _axes(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.add_subplot(axisbelow=True)
    axes.grid(axis="y")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure, axes


def _learning_curve(curve: LearningCurve, majority: float, drifts: list[int]) -> Figure:
    figure, axes = _axes(7.4, 3.3)
    seen, hits = curve.points()
    span = max((len(seen) + 1) // _SMOOTHED_POINTS, -(-20 // seen[0]))  # Intervals in the window.
    back = np.maximum(np.arange(len(seen)) + 1 - span, 0)
    recent = (hits - np.r_[0, hits][back]) / (seen - np.r_[0, seen][back])
    axes.plot(seen, recent, color=_LIGHT_BLUE, linewidth=1.3, label=f"last {span * seen[0]:,}")
    axes.plot(seen, hits / seen, color=_BLUE, linewidth=2, label="so far")
    axes.axhline(majority, color=_GREY, linestyle="--", linewidth=1, label="commonest class")
    if drifts:
        axes.vlines(drifts, 0, 1, color=_ORANGE, linestyle=":", label="drift", gid="drifts")
    lowest = min(majority, recent[len(recent) // 20 :].min())
    axes.set(xlim=(0, seen[-1]), ylim=(max(0, lowest - 0.08), 1.005), xlabel="labelled messages")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside upper right", ncols=4)
    return figure


def _reliability(calibration: Calibration) -> Figure:
    figure, axes = _axes(3.6, 3.3)
    used = calibration.counts > 0
    counts = calibration.counts[used]
    centres = (np.flatnonzero(used) + 0.5) / CALIBRATION_BINS
    share = counts / max(1, counts.sum())
    axes.bar(centres, share, 0.9 / CALIBRATION_BINS, color="#dbe5f5", label="share of messages")
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle="--", linewidth=1)
    points = calibration.confidence_sums[used] / counts, calibration.hits[used] / counts
    sizes = np.clip(np.sqrt(counts) * 2.5, 4, 45)
    axes.scatter(*points, sizes, color=_BLUE, label="accuracy", zorder=3, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="confidence")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=2, columnspacing=1, handletextpad=0.4)
    return figure


def _confusion_matrix(summary: Summary, classes: list[str]) -> Figure:
    counts = np.array([[summary.confusion.get(a, {}).get(b, 0) for b in classes] for a in classes])
    supports = [summary.per_class[label].support for label in classes]
    size, names = len(classes), [shortened(name, _LABEL_WIDTH) for name in classes]
    # matplotlib cannot measure glyphs that its fonts lack, so margins are counted in characters.
    names_width = 0.083 * max(map(cell_len, names))
    side = float(np.clip(0.55 * size, 1.9, max(3.3, 0.42 * size)))
    left, bottom, right = 0.5 + names_width, 0.55 + 0.72 * names_width, 0.05
    width, height = left + side + right, bottom + side + right
    figure = Figure((width, height))
    axes = figure.add_axes((left / width, bottom / height, side / width, side / height))
    shade = np.sqrt(counts / np.maximum(supports, 1)[:, None])
    diagonal = np.eye(size, dtype=bool)
    for colours, hidden in (("Blues", ~diagonal), ("Oranges", diagonal | (counts == 0))):
        cells = np.ma.masked_array(shade, hidden)
        axes.pcolormesh(cells, cmap=colours, vmin=0, vmax=1.2, edgecolors="white", linewidth=1)
    for row, column in zip(*np.nonzero(counts), strict=True):
        count = int(counts[row, column])
        fits = len(f"{count:,}") <= 12 * side / size
        text = f"{count:,}" if fits else EngFormatter(sep="")(float(f"{count:.2g}"))
        colour = "white" if shade[row, column] > 0.75 else _INK
        axes.text(column + 0.5, row + 0.5, text, color=colour, size=8.5, ha="center", va="center")
    ticks = np.arange(size) + 0.5
    axes.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(ticks, names)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    middle = (left + side / 2) / width, (bottom + side / 2) / height
    figure.text(middle[0], 0.08 / height, "prediction", color=_GREY, ha="center")
    figure.text(0.05 / width, middle[1], "label", color=_GREY, rotation=90, va="center")
    return figure
