"""HOG filters drawn as the edges that they look for."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import sizes
from partwise.core.errors import PartwiseError
from partwise.features.dalal_triggs import DalalTriggsHOG
from partwise.features.dense import DenseExtractor
from partwise.features.hog31 import HOG31


def edge_weights(weights: Floats, extractor: DenseExtractor) -> tuple[Floats, Doubles]:
    """A filter's weight for each cell and unsigned gradient direction, and those directions."""
    directions = np.arange(9) * np.pi / 9
    if isinstance(extractor, HOG31):
        return weights[..., 18:27] + np.maximum(weights[..., :9], weights[..., 9:18]), directions
    if isinstance(extractor, DalalTriggsHOG):
        by_block = weights[..., :36].reshape(*weights.shape[:-1], 9, 4)
        return by_block.sum(axis=-1), directions + np.pi / 18
    raise PartwiseError(
        "Only filters over HOG features can be drawn. Give a picture, to see a heat map."
    )


def draw_glyphs(axes: Axes, weights: Floats, extractor: DenseExtractor, box: Doubles) -> None:
    """A stroke for each edge that raises the score, brighter for more, and the object's box."""
    draw_strokes(axes, *edge_weights(weights, extractor))
    draw_frame(axes, box, color="#F0E442", linestyle=":")


def draw_frame(axes: Axes, box: Doubles, **style: Any) -> None:
    axes.add_patch(Rectangle((box[0], box[1]), *sizes(box), fill=False, **style))


def draw_strokes(axes: Axes, strengths: Floats, directions: Doubles, width: float = 1.6) -> None:
    """For each cell and gradient direction, a stroke along the edge."""
    row, column, direction = np.unravel_index(np.argsort(strengths, axis=None), strengths.shape)
    brightness = np.clip(strengths[row, column, direction] / max(strengths.max(), 1e-12), 0, 1)
    middles = np.column_stack([column, row]) + 0.5
    along = 0.48 * np.column_stack([-np.sin(directions), np.cos(directions)])[direction]
    colours = np.column_stack([np.ones((len(row), 3)), brightness**1.3])
    strokes = np.stack([middles - along, middles + along], axis=1)
    axes.add_collection(LineCollection(list(strokes), colors=colours, linewidths=width))
    axes.set(xlim=(0, strengths.shape[1]), ylim=(len(strengths), 0), aspect=1, facecolor="black")
    axes.set(xticks=[], yticks=[])
