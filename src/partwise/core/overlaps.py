"""The pairs of boxes that overlap, found without trying every pair of a crowded picture."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles, Ints
from partwise.core.boxes import iou

_BLOCK = 1 << 15  # pairs that are measured at once; any such size gives the same result
_FEW = 8  # boxes on one side, which are not worth sorting the other for


class Overlaps(NamedTuple):
    """For each pair: the rows of its two boxes, and how much they overlap."""

    left: Ints
    right: Ints
    values: Doubles

    def swapped(self) -> "Overlaps":
        return Overlaps(self.right, self.left, self.values)

    def where(self, wanted: Bools) -> "Overlaps":
        return Overlaps(self.left[wanted], self.right[wanted], self.values[wanted])

    def best_pairing(self) -> "Overlaps":
        """The pairs with the greatest sum of positive values, in which no box stands twice."""
        lefts, rows = np.unique(self.left, return_inverse=True)
        rights, columns = np.unique(self.right, return_inverse=True)
        if len(lefts) == len(rights) == len(rows):
            return self
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import min_weight_full_bipartite_matching

        # The solver must pair every left box, so each has a spare partner that is worth nothing.
        # It takes a weight of 0 for no edge, so all weights are raised by 1.
        spares = np.arange(len(lefts))
        places = np.array([[*rows, *spares], [*columns, *(len(rights) + spares)]], np.int32)
        weights = csr_array((np.append(self.values, 0 * spares) + 1, tuple(places)))
        _, partners = min_weight_full_bipartite_matching(weights, maximize=True)
        return self.where(partners[rows] == columns)

    def best_of_left(self) -> "Overlaps":
        """Each left box's pair of the greatest overlap, in the order of the left boxes."""
        order = np.lexsort((self.right, -self.values, self.left))
        _, firsts = np.unique(self.left[order], return_index=True)
        best = order[firsts]
        return Overlaps(self.left[best], self.right[best], self.values[best])

    def by_left(self) -> Iterator[tuple[int, Ints, Doubles]]:
        """Each left box that has pairs, with its right boxes in order, and their overlaps."""
        order = np.lexsort((self.right, self.left))
        rows, starts = np.unique(self.left[order], return_index=True)
        for row, pairs in zip(rows.tolist(), np.split(order, starts)[1:], strict=True):
            yield row, self.right[pairs], self.values[pairs]


def overlapping(
    left: Doubles,
    right: Doubles,
    least: float,
    measure: Callable[[Doubles, Doubles], Doubles] = iou,
) -> Overlaps:
    """The pairs, in no order, that ``measure`` puts at ``least`` or more, which must exceed 0."""
    parts = []
    for rows, columns in _blocks(left, right, np.arange(len(left)), np.arange(len(right))):
        values = measure(left[rows], right[columns])
        i, j = np.nonzero(values >= least)
        parts.append((rows[i], columns[j], values[i, j]))
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def _blocks(
    left: Doubles, right: Doubles, rows: Ints, columns: Ints
) -> Iterator[tuple[Ints, Ints]]:
    """Halve the left boxes as a k-d tree does, and keep the right ones that each half touches."""
    if len(rows) * len(columns) <= _BLOCK or min(len(rows), len(columns)) <= _FEW:
        yield rows, columns
        return
    widest = np.ptp(left[rows], axis=0).argmax()
    others = right[columns]
    for half in np.array_split(rows[np.argsort(left[rows, widest])], 2):
        top_left = np.fmin.reduce(left[half, :2])
        bottom_right = np.fmax.reduce(left[half, 2:])
        touched = ((others[:, :2] < bottom_right) & (others[:, 2:] > top_left)).all(axis=1)
        yield from _blocks(left, right, half, columns[touched])
