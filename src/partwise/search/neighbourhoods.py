"""Scattered windows, gathered into the regions whose features are worth computing in one go."""

from collections.abc import Iterator

import numpy as np

from partwise.core.arrays import Ints

_CALL_COST = 900  # of describing one more region, in its cells


def neighbourhoods(boxes: Ints) -> Iterator[tuple[Ints, list[int]]]:
    """Groups of boxes with their bounds, split wherever that leaves fewer cells to describe."""
    waiting = [np.arange(len(boxes))] if len(boxes) else []
    while waiting:
        group = waiting.pop()
        bounds = [*boxes[group, :2].min(axis=0).tolist(), *boxes[group, 2:].max(axis=0).tolist()]
        width, height = bounds[2] - bounds[0], bounds[3] - bounds[1]
        if len(group) > 1 and width * height > 3 * _CALL_COST:
            group = group[np.argsort(boxes[group, int(height > width)], kind="stable")]
            both = _running_areas(boxes[group[:-1]]) + _running_areas(boxes[group[:0:-1]])[::-1]
            if both.min() + _CALL_COST < width * height:
                waiting += np.split(group, [both.argmin() + 1])
                continue
        yield group, bounds


def _running_areas(boxes: Ints) -> Ints:
    return (np.maximum.accumulate(boxes[:, 2:]) - np.minimum.accumulate(boxes[:, :2])).prod(axis=1)
