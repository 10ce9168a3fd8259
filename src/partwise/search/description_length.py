"""Choosing the hypotheses that explain a picture best, so that each pixel is paid for once.

References
----------
Leibe, Leonardis and Schiele, "Combined Object Categorization and Segmentation with an Implicit
Shape Model", ECCV Workshop on Statistical Learning in Computer Vision, 2004.
"""

from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import intersections
from partwise.core.kernel import kernel
from partwise.core.lanes import peek


@kernel
def _shared(
    weak: Floats, strong: Floats, left: float, top: float, across: float, along: float
) -> float:
    """Sum ``weak`` where ``strong`` is not 0. The last four map weak's pixels to strong's."""
    height, width = strong.shape
    shared = 0.0
    for row in range(weak.shape[0]):
        y = top + (row + 0.5) * along
        for column in range(weak.shape[1] if 0 <= y < height else 0):
            x = left + (column + 0.5) * across
            if 0 <= x < width and peek(strong, int(y) * width + int(x)):
                shared += peek(weak, row * weak.shape[1] + column)
    return shared


def savings_matrix(savings: Sequence[Floats], frames: Doubles) -> Doubles:
    """``Q``, given what each hypothesis saves at each pixel of its figure, over its frame.

    ``Q[i, i]`` is the sum of hypothesis i's savings. ``2 Q[i, j]`` is minus what the weaker of
    the two saves on the pixels that they share.
    """
    totals = np.array([own.sum() for own in savings], np.float64)
    matrix = np.diag(totals)
    for i, j in np.argwhere(np.triu(intersections(frames, frames), 1)).tolist():
        weak, strong = (i, j) if totals[i] < totals[j] else (j, i)
        weak_step, strong_step = (
            (frames[k, 2:] - frames[k, :2]) / savings[k].shape[::-1] for k in (weak, strong)
        )
        (left, top) = (frames[weak, :2] - frames[strong, :2]) / strong_step
        (across, along) = weak_step / strong_step
        matrix[i, j] = matrix[j, i] = (
            -_shared(savings[weak], savings[strong], left, top, across, along) / 2
        )
    return matrix


def select_greedily(matrix: Doubles, model_cost: float = 0.0) -> tuple[Ints, Doubles]:
    """Approach ``max m^T Q m - model_cost * sum(m)`` over Boolean ``m``, best gain first.

    Returns the chosen hypotheses in order, and what each added to ``m^T Q m``. Since no
    interaction is positive, a higher cost only cuts that list short.
    """
    gains, chosen, added = np.diag(matrix).copy(), [], []
    while len(gains) and gains.max() > model_cost:
        best = int(gains.argmax())
        chosen.append(best)
        added.append(gains[best])
        gains += 2 * matrix[best]
        gains[best] = -np.inf
    return np.array(chosen, np.int64), np.array(added)
