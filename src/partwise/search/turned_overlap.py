"""The area that two turned boxes share.

In the frame of one box, Green's theorem gives it as a sum over the edges of the other::

    area = | sum_edges  integral of clamp(y, -h, h) dx,  over -w < x < w |
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Doubles
from partwise.core.boxes import areas, bounds, centres, from_corners, intersections, sizes
from partwise.core.kernel import kernel, step
from partwise.core.lanes import peek, poke
from partwise.core.overlaps import Overlaps, overlapping

FIELDS = 6  # of a row: centre x and y, half width and half height, angle in radians, group


def as_rows(boxes: Doubles, degrees: ArrayLike, groups: ArrayLike = 0) -> Doubles:
    rows = np.empty((len(boxes), FIELDS))
    rows[:, :2] = centres(boxes)
    rows[:, 2:4] = sizes(boxes) / 2
    rows[:, 4] = np.radians(degrees)
    rows[:, 5] = groups
    return rows


@step
def _clamp_integral(y: float, limit: float) -> float:
    return y * y / 2 if abs(y) < limit else limit * (abs(y) - limit / 2)


@step
def _under_edge(x0: float, y0: float, x1: float, y1: float, half_x: float, half_y: float) -> float:
    start, stop = min(max(x0, -half_x), half_x), min(max(x1, -half_x), half_x)
    if start == stop:
        return 0.0
    slope = (y1 - y0) / (x1 - x0)
    first, last = y0 + slope * (start - x0), y0 + slope * (stop - x0)
    if abs(last - first) < 1e-6:
        return (stop - start) * min(max(first, -half_y), half_y)
    return (_clamp_integral(last, half_y) - _clamp_integral(first, half_y)) / slope


@step
def shared_area(rows: Doubles, a: int, b: int) -> float:
    """Of the rows that start at these flat indices."""
    dx, dy = peek(rows, b) - peek(rows, a), peek(rows, b + 1) - peek(rows, a + 1)
    a_x, a_y, b_x, b_y = peek(rows, a + 2), peek(rows, a + 3), peek(rows, b + 2), peek(rows, b + 3)
    if max(abs(dx), abs(dy)) > a_x + a_y + b_x + b_y:
        return 0.0
    angle = peek(rows, a + 4)
    turn = peek(rows, b + 4) - angle
    if angle:
        dx, dy = (
            dx * math.cos(angle) - dy * math.sin(angle),
            dx * math.sin(angle) + dy * math.cos(angle),
        )
    if not turn:
        across = min(a_x, dx + b_x) - max(-a_x, dx - b_x)
        return max(across, 0.0) * max(min(a_y, dy + b_y) - max(-a_y, dy - b_y), 0.0)
    # From the centre of b to the middle of an edge, and from there to that edge's end.
    out_x, out_y = b_x * math.cos(turn), -b_x * math.sin(turn)
    along_x, along_y = b_y * math.sin(turn), b_y * math.cos(turn)
    area = 0.0
    for _ in range(4):
        x, y = dx + out_x, dy + out_y
        area += _under_edge(x - along_x, y - along_y, x + along_x, y + along_y, a_x, a_y)
        out_x, out_y, along_x, along_y = along_x, along_y, -out_x, -out_y
    return abs(area)


@kernel
def _share_pairs(pairs: Doubles, out: Doubles) -> None:
    for pair in range(len(out)):
        poke(out, pair, shared_area(pairs, 2 * pair * FIELDS, (2 * pair + 1) * FIELDS))


def turned_intersections(left: Doubles, right: Doubles) -> Overlaps:
    """The areas shared by boxes that are given by their corners, for the pairs that may touch."""
    near = overlapping(bounds(left), bounds(right), 1e-12, intersections)
    left_rows, right_rows = as_rows(*from_corners(left)), as_rows(*from_corners(right))
    shared = np.empty(len(near.left))
    _share_pairs(np.hstack([left_rows[near.left], right_rows[near.right]]), shared)
    return near._replace(values=shared)


def turned_areas(corners: Doubles) -> Doubles:
    return areas(from_corners(corners)[0])
