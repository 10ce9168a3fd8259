"""Curves over the threshold, found against true counts, and the confusion matrix."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from partwise.evaluate.counts import Counts
from partwise.evaluate.curves import Curve
from partwise.plot.panels import Sheet

_MOST_NAMED = 12  # curves in a legend


def draw_curves(
    curves: Mapping[str, Curve], kind: str, thresholds: Mapping[str, float] | None = None
) -> Figure:
    """``kind`` is "precision", against recall, or "misses", against false positives a picture."""
    figure = Sheet(4.8, 3.7)
    axes = figure.add_subplot(ylim=(0, 1.02))
    lines = []
    for label, curve in curves.items():
        if kind == "precision":
            x, y = curve.recall, curve.precision
        else:
            x, y = curve.false_per_picture.clip(1e-3), curve.miss_rate
        lines += axes.plot(x, y)
        if thresholds and (last := np.count_nonzero(curve.thresholds >= thresholds[label])):
            axes.plot(x[last - 1], y[last - 1], "o", color=lines[-1].get_color())
    if kind == "precision":
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02))
    else:
        axes.set(
            xlabel="False positives a picture", ylabel="Miss rate", xscale="log", xlim=(1e-2, 10)
        )
    axes.grid(alpha=0.3)
    _add_legend(axes, lines, curves)
    return figure


def draw_counts(counts: Mapping[str, Counts]) -> Figure:
    """A dot for each picture and class. True counts lie on the diagonal."""
    figure = Sheet(4.8, 3.7)
    axes = figure.add_subplot(xlabel="True count", ylabel="Found count")
    most = 1.05 * max(int(np.max(tally)) for tally in counts.values()) + 0.5
    axes.plot([0, most], [0, most], color="grey", linewidth=1)
    dots = [axes.scatter(*tally, 22, alpha=0.6, linewidths=0) for tally in counts.values()]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
    axes.grid(alpha=0.3)
    _add_legend(axes, dots, counts)
    return figure


def _add_legend(axes: Axes, marks: Sequence[Any], names: Iterable[str]) -> None:
    if len(marks) <= _MOST_NAMED:
        legend = axes.legend(marks, [f" {name[:30]}" for name in names], fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)


def draw_confusion(confusion: ArrayLike, labels: Sequence[str]) -> Figure:
    counts = np.array(confusion)
    count = len(labels)
    side = float(np.clip(2.5 + 0.3 * count, 4, 14))
    figure = Sheet(side, side)
    axes = figure.add_subplot(xlabel="The model's class", ylabel="True class")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, "Blues", vmin=0, vmax=1)
    names = [label[:24] for label in labels]
    size = 9 if count <= 40 else 5
    axes.set_xticks(range(count), names, rotation=90, parse_math=False, fontsize=size)
    axes.set_yticks(range(count), names, parse_math=False, fontsize=size)
    for row, column in np.argwhere(counts * (count <= 30)):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(
            column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8
        )
    return figure
