"""The scores of linear filters on a grid of features: at some places, or at all."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Floats, Ints, aligned_empty
from partwise.core.kernel import kernel
from partwise.core.lanes import LANES, WIDE, load_wide, peek, poke, splat_wide, total
from partwise.search import fourier


def pack_rows(filters: Floats) -> Floats:
    """Bring each row of filters (n, rows, columns, depth) to whole wide lanes.

    The last load of a row ends with the row, so the weights that it repeats are zero.
    """
    rows = filters.reshape(*filters.shape[:2], -1)
    return np.insert(rows, [-LANES] * (rows.shape[2] % WIDE), 0, axis=2)


@kernel
def respond(
    grid: Floats,
    weights: Floats,
    first: int,
    rows: int,
    columns: int,
    places: Ints,
    count: int,
    out: Floats,
) -> None:
    """``out[i] = weights[first:] . window``, where ``places[i]`` is the window's first cell.

    Six windows share each load of the weights. Both arrays have eight spare entries.
    """
    for spare in range(count, count + 8):
        poke(places, spare, peek(places, 0))
    depth = grid.shape[2]
    pitch = grid.shape[1] * depth
    run = columns * depth
    for i in range(0, count, 6):
        a, b = peek(places, i) * depth, peek(places, i + 1) * depth
        c, d = peek(places, i + 2) * depth, peek(places, i + 3) * depth
        e, f = peek(places, i + 4) * depth, peek(places, i + 5) * depth
        sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = splat_wide(0)
        tap = first
        for row in range(rows):
            for lane in range(0, run, WIDE):
                at = row * pitch + min(lane, run - WIDE)
                weight = load_wide(weights, tap)
                sum_a += weight * load_wide(grid, a + at)
                sum_b += weight * load_wide(grid, b + at)
                sum_c += weight * load_wide(grid, c + at)
                sum_d += weight * load_wide(grid, d + at)
                sum_e += weight * load_wide(grid, e + at)
                sum_f += weight * load_wide(grid, f + at)
                tap += WIDE
        poke(out, i, total(sum_a))
        poke(out, i + 1, total(sum_b))
        poke(out, i + 2, total(sum_c))
        poke(out, i + 3, total(sum_d))
        poke(out, i + 4, total(sum_e))
        poke(out, i + 5, total(sum_f))


@kernel
def _correlate(
    grid: Floats,
    weights: Floats,
    filters: Ints,
    ranges: Ints,
    biases: Floats,
    places: Ints,
    sums: Floats,
    out: Floats,
) -> None:
    """Fill ``out[k]`` for the windows that start in rows and columns ``ranges[k]``."""
    _, height, width = out.shape
    for k in range(len(filters)):
        first, rows, columns = filters[k, 0], filters[k, 1], filters[k, 2]
        count = 0
        for y in range(ranges[k, 0], ranges[k, 1]):
            for x in range(ranges[k, 2], ranges[k, 3]):
                poke(places, count, y * width + x)
                count += 1
        respond(grid, weights, first, rows, columns, places, count, sums)
        for i in range(count):
            poke(out, k * height * width + peek(places, i), peek(sums, i) + peek(biases, k))


@kernel
def _regress(
    grid: Floats,
    weights: Floats,
    filters: Ints,
    peaks: Ints,
    places: Ints,
    sums: Floats,
    out: Floats,
) -> None:
    """Apply each template's four regressors to its peaks, which are sorted flat score indices."""
    area = grid.shape[0] * grid.shape[1]
    end = 0
    for k in range(len(filters)):
        first, rows, columns = filters[k, 0], filters[k, 1], filters[k, 2]
        begin = end
        while end < len(peaks) and peek(peaks, end) < (k + 1) * area:
            poke(places, end - begin, peek(peaks, end) - k * area)
            end += 1
        for output in range(1, 1 + filters[k, 3]):
            at = first + output * filters[k, 4]
            respond(grid, weights, at, rows, columns, places, end - begin, sums)
            for i in range(begin, end):
                poke(out, 4 * i + output - 1, peek(sums, i - begin))


@kernel
def _respond_around(
    grid: Floats, weights: Floats, side: int, corners: Ints, span: int, places: Ints, out: Floats
) -> None:
    for k in range(len(corners)):
        for y in range(span):
            for x in range(span):
                poke(places, y * span + x, (corners[k, 1] + y) * grid.shape[1] + corners[k, 0] + x)
        respond(grid, weights, k * weights[0].size, side, side, places, span * span, out[k])


def respond_around(grids: Floats, filters: Floats, corners: Ints, span: int) -> Floats:
    """Score each square filter on ``span`` x ``span`` places of each grid, from its ``x, y`` on.

    The result has shape (span, span, grids, filters).
    """
    out = np.empty((len(grids), len(filters), span * span + 8), np.float32)
    weights = pack_rows(filters)
    places = np.empty(out.shape[2], np.int64)
    for grid, scores in zip(grids, out, strict=True):
        _respond_around(grid, weights, filters.shape[1], corners, span, places, scores)
    return np.moveaxis(out[..., :-8], 2, 0).reshape(span, span, *out.shape[:2])


class Plan(NamedTuple):
    ranges: Ints
    blocks: fourier.Blocks | None  # without them, each window is multiplied out


class GridCorrelator:
    """Filters of shape (rows, columns, depth), each with its bias and perhaps four regressors."""

    def __init__(
        self,
        filters: Sequence[Floats],
        biases: Sequence[float],
        regressors: Sequence[Floats | None],
    ) -> None:
        self._filters = filters
        self._biases = np.array(biases, np.float32)
        self.shapes = np.array([weights.shape[:2] for weights in filters])
        packed = [
            pack_rows(weights[None] if more is None else np.concatenate([weights[None], more]))
            for weights, more in zip(filters, regressors, strict=True)
        ]
        starts = [0, *accumulate(rows.size for rows in packed)]
        self._weights = aligned_empty(starts.pop(), lasting=True)
        np.concatenate([rows.ravel() for rows in packed], out=self._weights)
        # Rows of: first weight, window rows and columns, regressors, weights in one filter.
        counts = [(len(rows) - 1, rows[0].size) for rows in packed]
        self._table = np.column_stack([starts, self.shapes, counts])
        self._regresses = bool(self._table[:, 3].any())
        self._fits_blocks = self.shapes.max() <= fourier.MAX_SIDE

    @cached_property
    def _spectra(self) -> Floats:
        return fourier.transform_filters(self._filters)

    def plan(self, ranges: Sequence[tuple[int, int, int, int]]) -> Plan:
        """Choose the cheaper way to score some windows, by their top left cells.

        Each filter's range holds the first row, the row after the last, and the same for the
        columns.
        """
        table = np.array(ranges)
        depth = self._filters[0].shape[2]
        products = sum(
            max(bottom - top, 0) * max(right - left, 0) * weights.size
            for (top, bottom, left, right), weights in zip(ranges, self._filters, strict=True)
        )
        if self._fits_blocks and products > fourier.pair_cost(depth):
            blocks = fourier.Blocks(table, self.shapes)
            if blocks.cost(depth) < products:
                return Plan(table, blocks)
        return Plan(table, None)

    def correlate(self, grid: Floats, plan: Plan) -> Floats:
        """Scores in shape (filters, rows, columns). Outside a range they are minus infinity."""
        rows, columns, _ = grid.shape
        out = np.empty((len(plan.ranges), rows, columns), np.float32)
        out.fill(-np.inf)
        if plan.blocks:
            plan.blocks.correlate(grid, self._spectra, self._biases, out)
        else:
            places = np.empty(rows * columns + 8, np.int64)
            sums = np.empty(rows * columns + 8, np.float32)
            filters = self._weights, self._table, plan.ranges, self._biases
            _correlate(grid, *filters, places, sums, out)
        return out

    def inside(self, grid: Floats) -> list[Floats]:
        """Each filter's scores for the windows that lie wholly inside a grid."""
        ends = np.maximum(np.subtract(grid.shape[:2], self.shapes) + 1, 0).tolist()
        scores = self.correlate(grid, self.plan([(0, bottom, 0, right) for bottom, right in ends]))
        return [plane[:bottom, :right] for plane, (bottom, right) in zip(scores, ends, strict=True)]

    def regress(self, grid: Floats, peaks: Ints) -> Floats:
        """At sorted flat indices into the scores, in shape (peaks, 4), without biases."""
        out = np.zeros((len(peaks), 4), np.float32)
        if self._regresses and len(peaks):
            places = np.empty(len(peaks) + 8, np.int64)
            sums = np.empty(len(peaks) + 8, np.float32)
            _regress(grid, self._weights, self._table, peaks, places, sums, out)
        return out
