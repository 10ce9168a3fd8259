"""Curves over the threshold, and the confusion matrix."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from partwise.evaluate.classification import Classification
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
    if len(lines) <= _MOST_NAMED:
        legend = axes.legend(lines, [f" {name[:30]}" for name in curves], fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def draw_confusion(result: Classification) -> Figure:
    counts = np.array(result.confusion)
    count = len(result.labels)
    side = float(np.clip(2.5 + 0.3 * count, 4, 14))
    figure = Sheet(side, side)
    axes = figure.add_subplot(xlabel="The model's class", ylabel="True class")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, "Blues", vmin=0, vmax=1)
    names = [label[:24] for label in result.labels]
    size = 9 if count <= 40 else 5
    axes.set_xticks(range(count), names, rotation=90, parse_math=False, fontsize=size)
    axes.set_yticks(range(count), names, parse_math=False, fontsize=size)
    for row, column in np.argwhere(counts * (count <= 30)):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(
            column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8
        )
    return figure
