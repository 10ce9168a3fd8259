"""OpenCV's way of merging windows: groups of near-equal boxes, counted and averaged."""

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.kernel import kernel, step

_TOLERANCE = 0.2  # of a box's size


@step
def _root(parents: Ints, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _link(boxes: Doubles, parents: Ints) -> None:
    """Join boxes whose four edges are all close. They are sorted by their left edge."""
    for a in range(len(boxes)):
        width, height = boxes[a, 2] - boxes[a, 0], boxes[a, 3] - boxes[a, 1]
        for b in range(a + 1, len(boxes)):
            if boxes[b, 0] - boxes[a, 0] > _TOLERANCE * (width + height) * 0.5:
                break
            sides = min(width, boxes[b, 2] - boxes[b, 0]) + min(height, boxes[b, 3] - boxes[b, 1])
            gap = 0.0
            for edge in range(4):
                gap = max(gap, abs(boxes[a, edge] - boxes[b, edge]))
            if gap <= _TOLERANCE * sides * 0.5:
                parents[_root(parents, b)] = _root(parents, a)
    for a in range(len(boxes)):
        parents[a] = _root(parents, a)


@kernel
def _mark_nested(boxes: Doubles, counts: Ints, nested: Ints) -> None:
    for outer in range(len(boxes)):
        dx = np.rint(_TOLERANCE * (boxes[outer, 2] - boxes[outer, 0]))
        dy = np.rint(_TOLERANCE * (boxes[outer, 3] - boxes[outer, 1]))
        for inner in range(len(boxes)):
            if (
                boxes[inner, 0] >= boxes[outer, 0] - dx
                and boxes[inner, 2] <= boxes[outer, 2] + dx
                and boxes[inner, 1] >= boxes[outer, 1] - dy
                and boxes[inner, 3] <= boxes[outer, 3] + dy
                and inner != outer
                and (counts[outer] > max(3, counts[inner]) or counts[inner] < 3)
            ):
                nested[inner] = 1


def group_windows(boxes: Doubles, scores: Doubles, more_than: int) -> tuple[Doubles, Ints, Doubles]:
    """The mean box, the count and the best score of each group of more than so many windows.

    A group that lies inside a larger and stronger one is dropped.
    """
    order = np.argsort(boxes[:, 0], kind="stable")
    boxes = boxes[order]
    parents = np.arange(len(boxes))
    _link(boxes, parents)
    _, groups, counts = np.unique(parents, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), 4), np.float32)
    best = np.full(len(counts), -np.inf)
    np.add.at(sums, groups, np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]))
    np.maximum.at(best, groups, scores[order])
    means = np.rint(sums * (1 / counts.astype(np.float32))[:, None]).astype(np.float64)
    means[:, 2:] += means[:, :2]
    large = counts > more_than
    means, best, counts = means[large], best[large], counts[large]
    nested = np.zeros(len(counts), np.int64)
    _mark_nested(means, counts, nested)
    return means[nested == 0], counts[nested == 0], best[nested == 0]
