"""The best boxes for a score that is a sum over places, by branch and bound."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import peek, poke
from partwise.methods.subwindow.row_pairs import best_box

_Sets = NDArray[np.int32]  # rows of the least x0, y0, x1, y1, and then the greatest
_FIRST_ROOM = 1 << 18  # for sets of boxes; the search starts anew with more if they run out


class Limits(NamedTuple):
    """On a box's area, and on its width over its height."""

    least_area: float = 1.0
    most_area: float = math.inf
    least_aspect: float = 0.0
    most_aspect: float = math.inf


@kernel
def _integrate(maps: Floats, out: Doubles) -> None:
    """``out[cell, y, x]`` holds the sums of the gains and of the losses above and to the left."""
    cells, height, width = maps.shape
    pitch = 2 * (width + 1)
    for line in range(cells * height):
        at = (line + line // height + 1) * pitch
        gains = losses = 0.0
        for x in range(width):
            value = peek(maps, line * width + x)
            gains += max(value, 0)
            losses += min(value, 0)
            at += 2
            poke(out, at, peek(out, at - pitch) + gains)
            poke(out, at + 1, peek(out, at - pitch + 1) + losses)


@step
def _edge(low: int, high: int, share: float) -> int:
    return low + int((high - low) * share + 0.5 + 65536) - 65536


@step
def _sum(sums: Doubles, at: int, pitch: int, x0: int, y0: int, x1: int, y1: int) -> float:
    top, bottom = at + y0 * pitch, at + y1 * pitch
    left = peek(sums, bottom + 2 * x0) - peek(sums, top + 2 * x0)
    return peek(sums, bottom + 2 * x1) - peek(sums, top + 2 * x1) - left


@step
def _bound(sums: Doubles, side: int, sets: _Sets, node: int, limits: Limits) -> float:
    """The gains in each cell's largest extent, and the losses in its smallest.

    Each edge has a least place in the set, and a greatest, whose name ends in ``_``.
    """
    left, top, right, bottom = sets[node, 0], sets[node, 1], sets[node, 2], sets[node, 3]
    left_, top_, right_, bottom_ = sets[node, 4], sets[node, 5], sets[node, 6], sets[node, 7]
    narrow, low = max(right - left_, 1), max(bottom - top_, 1)
    wide, tall = right_ - left, bottom_ - top
    if min(wide, tall) < 1 or wide * tall < limits.least_area or narrow * low > limits.most_area:
        return -np.inf
    if wide < limits.least_aspect * low or narrow > limits.most_aspect * tall:
        return -np.inf
    total = 0.0
    pitch = 2 * sums.shape[2]
    share = 1 / side
    for row in range(side):
        y0, y0_ = _edge(top, bottom, row * share), _edge(top_, bottom_, row * share)
        y1, y1_ = _edge(top, bottom, (row + 1) * share), _edge(top_, bottom_, (row + 1) * share)
        x0, x0_ = left, left_
        for column in range(side):
            x1 = _edge(left, right, (column + 1) * share)
            x1_ = _edge(left_, right_, (column + 1) * share)
            at = (row * side + column) * sums.shape[1] * pitch
            total += _sum(sums, at, pitch, x0, y0, max(x1_, x0), max(y1_, y0))
            total += _sum(sums, at + 1, pitch, x0_, y0_, max(x1, x0_), max(y1, y0_))
            x0, x0_ = x1, x1_
    return total


@step
def _is_taken(sets: _Sets, node: int, found: Ints, count: int, max_iou: float) -> bool:
    """Whether every box of a set overlaps a found one too much."""
    for k in range(count):
        across = min(sets[node, 2], found[k, 2]) - max(sets[node, 4], found[k, 0])
        along = min(sets[node, 3], found[k, 3]) - max(sets[node, 5], found[k, 1])
        if across > 0 and along > 0:
            largest = (sets[node, 6] - sets[node, 0]) * (sets[node, 7] - sets[node, 1])
            area = (found[k, 2] - found[k, 0]) * (found[k, 3] - found[k, 1])
            if across * along > max_iou * (largest + area - across * along):
                return True
    return False


@step
def _push(bounds: Doubles, heap: Ints, size: int, bound: float, node: int) -> None:
    while size and peek(bounds, (size - 1) >> 1) < bound:
        poke(bounds, size, peek(bounds, (size - 1) >> 1))
        poke(heap, size, peek(heap, (size - 1) >> 1))
        size = (size - 1) >> 1
    poke(bounds, size, bound)
    poke(heap, size, node)


@step
def _pop(bounds: Doubles, heap: Ints, last: int) -> None:
    at = 0
    while 2 * at + 1 < last:
        child = 2 * at + 1 + (peek(bounds, 2 * at + 2) > peek(bounds, 2 * at + 1))
        poke(bounds, at, peek(bounds, child))
        poke(heap, at, peek(heap, child))
        at = child
    if at != last:
        _push(bounds, heap, at, peek(bounds, last), peek(heap, last))


@kernel
def _search(
    sums: Doubles,
    side: int,
    limits: Limits,
    floor: float,
    max_iou: float,
    sets: _Sets,
    bounds: Doubles,
    heap: Ints,
    found: Ints,
    scores: Doubles,
) -> int:
    """Always halve the most promising set. Returns the number of boxes, or -1 if out of room."""
    size = used = 1  # of the heap, and of the rows of sets
    count = 0
    bounds[0], heap[0] = _bound(sums, side, sets, 0, limits), 0
    while size and count < len(found) and bounds[0] > floor:
        node, bound = heap[0], bounds[0]
        size -= 1
        _pop(bounds, heap, size)
        if _is_taken(sets, node, found, count, max_iou):
            continue
        axis = 0
        for edge in range(1, 4):
            if sets[node, 4 + edge] - sets[node, edge] > sets[node, 4 + axis] - sets[node, axis]:
                axis = edge
        if sets[node, axis] == sets[node, 4 + axis]:
            for edge in range(4):
                found[count, edge] = sets[node, edge]
            scores[count] = bound
            count += 1
            continue
        if used == len(sets):
            return -1
        for edge in range(8):
            sets[used, edge] = sets[node, edge]
        sets[node, 4 + axis] = (sets[node, axis] + sets[node, 4 + axis]) >> 1
        sets[used, axis] = sets[node, 4 + axis] + 1
        for half in (node, used):
            bound = _bound(sums, side, sets, half, limits)
            if bound > floor:
                _push(bounds, heap, size, bound, half)
                size += 1
        used += bound > floor
    return count


def cell_edges(low: Ints, high: Ints, side: int) -> Ints:
    """Where the search cuts spans into ``side`` cells, in shape (n, side + 1)."""
    return (
        low[:, None]
        + (np.outer(high - low, np.arange(side + 1) * (1 / side)) + 0.5 + 65536).astype(int)
        - 65536
    )


def best_boxes(
    maps: ArrayLike,
    count: int = 1,
    *,
    floor: float = -math.inf,
    max_iou: float = 0.3,
    limits: Limits = Limits(),  # noqa: B008 (it cannot change)
) -> tuple[Ints, Doubles]:
    """The best box, then the best that overlaps no earlier one by more than ``max_iou``, and so on.

    A box scores the sum of ``maps`` (height, width) inside it. Given maps in shape (side, side,
    height, width), the box is cut into as many cells, and each cell adds up its own map. For a set
    of boxes, no score exceeds ``gains(largest box) + losses(smallest box)``. One box of a plain
    map, without limits, has a far tighter bound: see `best_box`.

    Parameters
    ----------
    maps : array of shape (height, width) or (side, side, height, width)
        What each place adds to a box.
    count : int, default 1
        The most boxes to find.
    floor : float, default -inf
        Only boxes that score more are found.
    max_iou : float, default 0.3
        The most that a box may overlap a better one.
    limits : Limits, optional
        The least and most area, and the least and most width over height. Default: none.

    Returns
    -------
    boxes : (n, 4) ints
        ``x0, y0, x1, y1``, best first.
    scores : (n,) floats

    References
    ----------
    Lampert, Blaschko and Hofmann, "Beyond Sliding Windows: Object Localization by Efficient
    Subwindow Search", CVPR 2008.

    Examples
    --------
    >>> pw.best_boxes([[-1, -1, -1], [-1, 2, 3]])
    (array([[1, 1, 3, 2]]), array([5.]))
    """
    planes = np.ascontiguousarray(maps, np.float32)
    require(
        planes.ndim == 2 or (planes.ndim == 4 and planes.shape[0] == planes.shape[1] > 0),
        f"maps has shape {planes.shape}, not (height, width) or (side, side, height, width).",
    )
    height, width = planes.shape[-2:]
    side = len(planes) if planes.ndim == 4 else 1
    require(
        0 < min(height, width) <= max(height, width) < 65536, "A map needs sides of 1 to 65,535."
    )
    if side == count == 1 and limits == Limits():
        require(np.isfinite(np.einsum("k->", planes.ravel())), "maps must hold finite numbers.")
        x0, y0, x1, y1 = box = best_box(planes.reshape(height, width))
        score = np.array([planes[..., y0:y1, x0:x1].sum(dtype=np.float64)])
        return np.array([box])[score > floor], score[score > floor]
    sums = np.empty((side * side, height + 1, width + 1, 2))
    sums[:, 0] = sums[:, :, 0] = 0
    _integrate(planes.reshape(-1, height, width), sums)
    require(np.isfinite(sums[:, -1, -1]).all(), "maps must hold finite numbers.")
    found, scores = np.empty((count, 4), np.int64), np.empty(count)
    rules = Limits(*map(float, limits)), float(floor), float(max_iou)
    room = _FIRST_ROOM
    while True:
        sets = np.empty((room, 8), np.int32)
        sets[0] = 0, 0, 1, 1, width - 1, height - 1, width, height
        bounds, heap = np.empty(room + 1), np.empty(room + 1, np.int64)
        total = _search(sums, side, *rules, sets, bounds, heap, found, scores)
        if total >= 0:
            return found[:total], scores[:total]
        room *= 8
