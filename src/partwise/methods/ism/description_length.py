"""Choosing the hypotheses that explain a picture best, so that each pixel is paid for once.

References
----------
Leibe, Leonardis and Schiele, "Combined Object Categorization and Segmentation with an Implicit
Shape Model", ECCV Workshop on Statistical Learning in Computer Vision, 2004.
"""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import sizes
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


class SavingsMatrix(NamedTuple):
    """A sparse, symmetric ``Q``: its diagonal, and for each row the other entries by column."""

    diagonal: Doubles
    interactions: list[dict[int, float]]


def _overlapping_pairs(frames: Doubles) -> Iterator[tuple[int, int]]:
    """Sweep from the left, so that each frame meets only those that start within its width."""
    order = np.argsort(frames[:, 0], kind="stable")
    ordered = frames[order]
    ends = np.searchsorted(ordered[:, 0], ordered[:, 2])
    for first, end in enumerate(ends.tolist()):
        later = ordered[first + 1 : end]
        overlaps = (later[:, 1] < ordered[first, 3]) & (later[:, 3] > ordered[first, 1])
        for second in order[first + 1 : end][overlaps].tolist():
            yield int(order[first]), second


def savings_matrix(savings: Sequence[Floats], frames: Doubles) -> SavingsMatrix:
    """``Q``, given what each hypothesis saves at each pixel of its figure, over its frame.

    ``Q[i, i]`` is the sum of hypothesis i's savings. ``2 Q[i, j]`` is minus what the weaker of
    the two saves on the pixels that they share.
    """
    totals = np.array([saved.sum() for saved in savings], np.float64)
    steps = sizes(frames) / [saved.shape[::-1] for saved in savings]
    interactions: list[dict[int, float]] = [{} for _ in savings]
    for i, j in _overlapping_pairs(frames):
        weak, strong = (i, j) if totals[i] < totals[j] else (j, i)
        left, top = (frames[weak, :2] - frames[strong, :2]) / steps[strong]
        across, along = steps[weak] / steps[strong]
        shared = _shared(savings[weak], savings[strong], left, top, across, along)
        interactions[i][j] = interactions[j][i] = -shared / 2
    return SavingsMatrix(totals, interactions)


def select_greedily(matrix: SavingsMatrix, model_cost: float = 0.0) -> tuple[Ints, Doubles]:
    """Approach ``max m^T Q m - model_cost * sum(m)`` over Boolean ``m``, best gain first.

    Returns the chosen hypotheses in order, and what each added to ``m^T Q m``. Since no
    interaction is positive, a higher cost only cuts that list short.
    """
    gains = matrix.diagonal.tolist()
    chosen, added = [], []
    queue = sorted((-gain, index) for index, gain in enumerate(gains))
    while queue and -queue[0][0] > model_cost:
        queued_loss, best = heapq.heappop(queue)
        if gains[best] < -queued_loss:  # it has lost pixels while it waited
            heapq.heappush(queue, (-gains[best], best))
            continue
        chosen.append(best)
        added.append(gains[best])
        for other, interaction in matrix.interactions[best].items():
            gains[other] += 2 * interaction
    return np.array(chosen, np.int64), np.array(added)
