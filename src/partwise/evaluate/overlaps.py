"""The pairs of boxes that overlap, found without trying every pair of a crowded picture."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import iou

_BLOCK = 1 << 15  # pairs that are measured at once; any such size gives the same result


class Overlaps(NamedTuple):
    """For each pair: the row of a detection, the row of an object, and how much they overlap."""

    found: Ints
    truth: Ints
    values: Doubles


def overlapping(
    found: Doubles,
    truth: Doubles,
    least: float,
    measure: Callable[[Doubles, Doubles], Doubles] = iou,
) -> Overlaps:
    """The pairs, in no order, that ``measure`` puts at ``least`` or more, which must exceed 0."""
    parts = []
    for rows, columns in _blocks(found, truth, np.arange(len(found)), np.arange(len(truth))):
        values = measure(found[rows], truth[columns])
        i, j = np.nonzero(values >= least)
        parts.append((rows[i], columns[j], values[i, j]))
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def _blocks(
    found: Doubles, truth: Doubles, rows: Ints, columns: Ints
) -> Iterator[tuple[Ints, Ints]]:
    """Halve the detections as a k-d tree does, and keep the objects that each half touches."""
    if len(rows) * len(columns) <= _BLOCK or len(rows) == 1:
        yield rows, columns
        return
    widest = np.ptp(found[rows], axis=0).argmax()
    objects = truth[columns]
    for half in np.array_split(rows[np.argsort(found[rows, widest])], 2):
        top_left = np.fmin.reduce(found[half, :2])
        bottom_right = np.fmax.reduce(found[half, 2:])
        touched = ((objects[:, :2] < bottom_right) & (objects[:, 2:] > top_left)).all(axis=1)
        yield from _blocks(found, truth, half, columns[touched])
