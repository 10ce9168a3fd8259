"""The one best box of a plain map: branch and bound over its top and bottom alone."""

import heapq

import numpy as np

from partwise.core.arrays import Floats, aligned_empty
from partwise.core.kernel import kernel
from partwise.core.lanes import LANES, load, maximum, minimum, peek, poke, splat, store


@kernel
def _integrate(scores: Floats, sums: Floats, highs: Floats, lows: Floats, row: Floats) -> None:
    """``sums[y // 8, x, y % 8] = scores[:y, :x].sum()``, and the extremes of each eight rows."""
    height, width = scores.shape
    blocks, pitch, _ = sums.shape
    for y in range(blocks * LANES):
        block = y // LANES * pitch
        for x in range(pitch):
            poke(sums, (block + x) * LANES + y % LANES, peek(row, x))
        for x in range(pitch):
            value = peek(row, x)
            poke(highs, block + x, max(peek(highs, block + x), value) if y % LANES else value)
            poke(lows, block + x, min(peek(lows, block + x), value) if y % LANES else value)
        running = np.float32(0)
        for x in range(width if y < height else 0):
            running += peek(scores, y * width + x)
            poke(row, x + 1, peek(row, x + 1) + running)


@kernel
def _bound_children(highs: Floats, lows: Floats, top: int, bottom: int, out: Floats) -> None:
    """For 8 x 8 pairs of runs of rows: the most up to a right edge, less the least up to a left."""
    pitch = highs.shape[1] * LANES
    for child in range(0, LANES, 2):
        best = other_best = splat(-np.inf)
        least = other_least = splat(np.inf)
        for at in range(0, pitch, LANES):
            high, low = load(highs, bottom * pitch + at), load(lows, bottom * pitch + at)
            upper = top * pitch + at + child
            best = maximum(best, high - peek(lows, upper) - least)
            other_best = maximum(other_best, high - peek(lows, upper + 1) - other_least)
            least = minimum(least, low - peek(highs, upper))
            other_least = minimum(other_least, low - peek(highs, upper + 1))
        store(out, child * LANES, best)
        store(out, (child + 1) * LANES, other_best)


def _in_eights(rows: Floats) -> Floats:
    filled = rows.take(np.arange(-(-len(rows) // LANES) * LANES), axis=0, mode="clip")
    return np.ascontiguousarray(filled.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1))


def best_box(scores: Floats) -> list[int]:
    """Whole ``x0, y0, x1, y1``. Sums are compared in single precision.

    With ``S`` the integral image, rows t to b score ``max_{l < r} (S[b] - S[t])[r] - (...)[l]``.
    For runs of rows, the highest and lowest ``S`` in each column bound that in one pass.

    References
    ----------
    An, Peursum, Liu and Venkatesh, "Efficient Algorithms for Subwindow Search in Object Detection
    and Localization", CVPR 2009, for branching on two edges and solving for the other two.
    """
    # Features lie at few of the pixels, and a best box need not end on an empty row or column.
    rows = np.flatnonzero(scores.any(axis=1))
    filled = scores[rows]
    if not filled.max(initial=0):
        y, x = divmod(int(scores.argmax()), scores.shape[1])
        return [x, y, x + 1, y + 1]
    columns = np.flatnonzero(filled.any(axis=0))
    x0, y0, x1, y1 = _search(filled.take(columns, axis=1))
    return [int(columns[x0]), int(rows[y0]), int(columns[x1 - 1]) + 1, int(rows[y1 - 1]) + 1]


def _search(scores: Floats) -> list[int]:
    height, width = scores.shape
    sums = aligned_empty(height // LANES + 1, width + 1, LANES)
    highs, lows = aligned_empty(2, *sums.shape[:2])
    _integrate(scores, sums, highs, lows, np.zeros(width + 1, np.float32))
    levels = [(sums, sums)]
    while len(levels[-1][0]) > 1:
        if len(levels) > 1:
            highs, lows = levels[-1][0].max(axis=2), levels[-1][1].min(axis=2)
        levels.append((_in_eights(highs), _in_eights(lows)))
    waiting = [(-np.inf, len(levels) - 1, 0, 0)]
    out = np.empty((LANES, LANES), np.float32)
    best = -np.inf
    y0, y1 = 0, 1
    while waiting and -waiting[0][0] > best:
        _, level, top, bottom = heapq.heappop(waiting)
        _bound_children(*levels[level], top, bottom, out)
        for child in (out > best).ravel().nonzero()[0].tolist():
            upper, lower = LANES * top + child // LANES, LANES * bottom + child % LANES
            if upper + (not level) <= lower <= height // LANES**level:
                if level:
                    heapq.heappush(waiting, (-out.item(child), level - 1, upper, lower))
                elif out.item(child) > best:
                    best, y0, y1 = out.item(child), upper, lower
    line = sums[y1 // LANES, :, y1 % LANES] - sums[y0 // LANES, :, y0 % LANES]
    x1 = 1 + int(np.argmax(line[1:] - np.minimum.accumulate(line[:-1])))
    return [int(line[:x1].argmin()), y0, x1, y1]
