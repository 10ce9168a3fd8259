"""The weights of a ``cv2.HOGDescriptor`` as a template."""

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.errors import require
from partwise.features.dalal_triggs import BINS
from partwise.features.dense import FeatureSpace
from partwise.search.filter_bank import Template


def template_from_opencv(
    vector: ArrayLike, window: tuple[int, int], space: FeatureSpace
) -> Template:
    """OpenCV lists blocks column by column, and so the cells in a block. The bias comes last."""
    columns, rows = (side // space.cell - 1 for side in window)
    values = np.asarray(vector, np.float32).ravel()
    length = rows * columns * space.channels
    require(
        len(values) in (length, length + 1),
        f"The vector has {len(values)} values, but a window {window[0]} px wide and {window[1]} px "
        f"tall needs {length}, or one more for the bias. Pass the descriptor's winSize as window.",
    )
    require(np.isfinite(values).all(), "The vector holds values that are not finite.")
    weights = np.zeros((rows, columns, space.depth), np.float32)
    blocks = values[:length].reshape(columns, rows, 2, 2, BINS).transpose(1, 0, 4, 3, 2)
    weights[..., : space.channels] = blocks.reshape(rows, columns, -1)
    box = np.array([-0.5, -0.5, columns + 0.5, rows + 0.5])
    return Template(0, weights, float(values[length:].sum()), box, (0, 0), float(window[1]))
