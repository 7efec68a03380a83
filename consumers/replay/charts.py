"""The report's charts, as SVG whose text stays text, so that a browser can draw any script."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from rich.cells import cell_len

from streamnb.consumers.replay.wording import shortened
from streamnb.evaluation.metrics import CALIBRATION_BINS, Calibration, Counts, Floats, LearningCurve

Parameters = ParamSpec("Parameters")

_BLUE, _LIGHT_BLUE, _ORANGE, _GREY, _INK = "#1f5fbf", "#9dbdea", "#d9730d", "#8a94a3", "#1c2430"
_STYLE = {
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


def _svg(draw: Callable[Parameters, Figure]) -> Callable[Parameters, str]:
    @wraps(draw)
    def render(*args: Parameters.args, **kwargs: Parameters.kwargs) -> str:
        file = io.StringIO()
        style: list[Any] = ["default", _STYLE | {"svg.hashsalt": draw.__name__}]
        with matplotlib.style.context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*args, **kwargs).savefig(file, format="svg", metadata=metadata)
        svg = file.getvalue()
        return re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2)

    return render


def _axes(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.add_subplot(axisbelow=True)
    axes.grid(axis="y")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure, axes


def _smoothed(curve: LearningCurve) -> tuple[Counts, Floats, int]:
    """Return the accuracy over a moving window, and the window's length."""
    seen, hits = (np.r_[0, column] for column in curve.points())
    span = max(len(seen) // _SMOOTHED_POINTS, -(-20 // seen[1]))
    back = np.maximum(np.arange(1, len(seen)) - span, 0)
    return seen[1:], (hits[1:] - hits[back]) / (seen[1:] - seen[back]), int(span * seen[1])


@_svg
def learning_curve(curve: LearningCurve, majority: float, drifts: Sequence[int]) -> Figure:
    figure, axes = _axes(7.4, 3.3)
    seen, hits = curve.points()
    _, recent, window = _smoothed(curve)
    axes.plot(seen, recent, color=_LIGHT_BLUE, linewidth=1.3, label=f"last {window:,}")
    axes.plot(seen, hits / seen, color=_BLUE, linewidth=2, label="so far")
    axes.axhline(majority, color=_GREY, linestyle="--", linewidth=1, label="commonest class")
    if drifts:
        marks = {"color": _ORANGE, "linestyle": ":", "label": "drift", "gid": "drifts"}
        axes.vlines(drifts, 0, 1, **marks)  # type: ignore[arg-type]
    lowest = min(majority, recent[len(recent) // 20 :].min())
    axes.set(xlim=(0, seen[-1]), ylim=(max(0, lowest - 0.08), 1.005), xlabel="labelled messages")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside upper right", ncols=4)
    return figure


@_svg
def reliability(calibration: Calibration) -> Figure:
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


@_svg
def confusion_matrix(counts: Counts, supports: Sequence[int], classes: Sequence[str]) -> Figure:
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
