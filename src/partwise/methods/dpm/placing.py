"""Kernels that move parts to their best places, and copy out the features there."""

import numpy as np

from partwise.core.arrays import Floats, Ints
from partwise.core.kernel import kernel, step
from partwise.core.lanes import LANES, load, peek, poke, store
from partwise.search.correlator import respond

# Moves enter a placement's vector at this scale, which sets how firmly the SVM holds their costs.
MOVE_SCALE = 0.25


@kernel
def place_parts(
    grid: Floats,
    filters: Floats,
    size: int,
    anchors: Ints,
    costs: Floats,
    reach: int,
    corners: Ints,
    bonuses: Floats,
    places: Ints,
    sums: Floats,
    moves: Ints,
    totals: Floats,
) -> None:
    """The best ``dx, dy`` of each part and their summed scores, for parents at ``corners``.

    ``bonuses``, unless empty, has what each part's own parts add to each of its moves.
    """
    width = grid.shape[1]
    span = 2 * reach + 1
    for parent in range(len(corners)):
        totals[parent] = 0
        for part in range(len(anchors)):
            left = corners[parent, 0] + anchors[part, 0] - reach
            top = corners[parent, 1] + anchors[part, 1] - reach
            for y in range(span):
                for x in range(span):
                    poke(places, y * span + x, (top + y) * width + left + x)
            first = part * (filters.size // len(anchors))
            respond(grid, filters, first, size, size, places, span * span, sums)
            for move in range(span * span if bonuses.size else 0):
                sums[move] += bonuses[part, parent, move]
            best, best_x, best_y = -np.inf, 0, 0
            for dy in range(-reach, reach + 1):
                along = (costs[part, 2] * dy + costs[part, 3]) * dy
                for dx in range(-reach, reach + 1):
                    score = peek(sums, (dy + reach) * span + dx + reach)
                    score -= along + (costs[part, 0] * dx + costs[part, 1]) * dx
                    if score > best:
                        best, best_x, best_y = score, dx, dy
            moves[parent, part, 0], moves[parent, part, 1] = best_x, best_y
            totals[parent] += best


@step
def _copy_window(
    grid: Floats, left: int, top: int, rows: int, columns: int, out: Floats, to: int
) -> int:
    _, width, depth = grid.shape
    for row in range(top, top + rows):
        at = (row * width + left) * depth
        for lane in range(0, columns * depth, LANES):
            store(out, to + lane, load(grid, at + lane))
        to += columns * depth
    return to


@kernel
def gather_roots(grid: Floats, rows: int, columns: int, places: Ints, out: Floats) -> None:
    """Start each vector with its root's window, and fill it up with zeros."""
    for root in range(len(places)):
        to = root * out.shape[1]
        to = _copy_window(grid, places[root, 0], places[root, 1], rows, columns, out, to)
        for spare in range(
            max(to, (root + 1) * out.shape[1] - 2 * LANES), (root + 1) * out.shape[1]
        ):
            poke(out, spare, 0)


@kernel
def gather_parts(
    grid: Floats, size: int, corners: Ints, moves: Ints, start: int, out: Floats
) -> None:
    """Write the windows of one layer of parts, and then their moves, from ``start`` on."""
    count, parts, _ = moves.shape
    for root in range(count):
        to = root * out.shape[1] + start
        for part in range(parts):
            left, top = corners[root, part, 0], corners[root, part, 1]
            to = _copy_window(grid, left, top, size, size, out, to)
        for axis in range(2 * parts):
            move = peek(moves, 2 * root * parts + axis)
            poke(out, to, -MOVE_SCALE * move * move)
            poke(out, to + 1, -MOVE_SCALE * move)
            to += 2


@kernel
def multiply(vectors: Floats, filters: Floats, places: Ints, out: Floats) -> None:
    count, _, length = vectors.shape
    for k in range(len(filters)):
        respond(vectors, filters, k * length, 1, 1, places, count, out[k])
