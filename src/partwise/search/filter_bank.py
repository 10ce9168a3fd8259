"""Linear templates, scored at every place of a feature grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, Ints, aligned_empty
from partwise.core.boxes import MIRRORED_OFFSETS, mirrored, sizes
from partwise.core.errors import require, warn
from partwise.core.kernel import kernel
from partwise.core.lanes import LANES, WIDE, load_wide, peek, poke, splat_wide, total
from partwise.core.schema import Shape
from partwise.features.dense import FeatureSpace
from partwise.features.pyramid import Pyramid, Tile
from partwise.imaging.octaves import Octaves
from partwise.imaging.peaks import find_peaks

MAX_ENLARGEMENT = 8  # of a picture, in search of small objects
MAX_WINDOW_SIDE = 128  # cells
_FARTHEST = 2 * MAX_WINDOW_SIDE  # that an object's corner may lie from its window's

Score = Annotated[float, Meta(gt=-1e30, lt=1e30)]


@dataclass(frozen=True, eq=False)
class Template:
    """``score = weights . window + bias``, and the box that a window stands for.

    Attributes
    ----------
    label : index of the class
    weights : (rows, columns, depth)
    box : ``x0, y0, x1, y1`` of the object, in cells from the window's top left corner
    overhang : rows and columns by which the window may reach over the picture's border
    min_height : of the smallest object that is sought by default, in pixels
    regression, regression_bias : (4, rows, columns, depth) and (4,), or None
        Linear predictors of the offsets from ``box`` to the object's true box.
    """

    label: Annotated[int, Meta(ge=0)]
    weights: Annotated[Floats, Shape("rows", "columns", "depth")]
    bias: Score
    box: Annotated[Doubles, Shape(4, in_header=True, least=-_FARTHEST, most=_FARTHEST)]
    overhang: tuple[int, int]
    min_height: Annotated[float, Meta(gt=0, lt=1e9)]
    regression: Annotated[Floats | None, Shape(4, "rows", "columns", "depth")] = None
    regression_bias: Annotated[Doubles | None, Shape(4)] = None

    def check(self) -> None:
        require(
            1 <= min(self.shape) <= max(self.shape) <= MAX_WINDOW_SIDE, "a template is too large"
        )
        inside = all(0 <= over < side for over, side in zip(self.overhang, self.shape, strict=True))
        require(inside, "the overhang of a template is out of range")
        require(sizes(self.box).min() > 1e-3, "the box of a template is empty")

    @property
    def offset_bias(self) -> Doubles:
        return np.zeros(4) if self.regression_bias is None else self.regression_bias

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape[0], self.weights.shape[1]

    @cached_property
    def packed(self) -> Floats:
        """The filter, then its regressors, as `respond` reads them."""
        regression = [] if self.regression is None else [self.regression]
        return pack_rows(np.concatenate([self.weights[None], *regression]))

    def mirrored(self, space: FeatureSpace) -> Self:
        box = mirrored(self.box, self.shape[1])
        flipped = replace(self, weights=space.mirrored(self.weights), box=box)
        if self.regression is None:
            return flipped
        signs = MIRRORED_OFFSETS.astype(np.float32)
        regression = space.mirrored(self.regression) * signs[:, None, None, None]
        return replace(flipped, regression=regression, regression_bias=self.offset_bias * signs)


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
    for at in range(out.size):
        poke(out, at, -np.inf)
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


class FilterBank:
    """All the templates of a model, with the sizes that each one looks for.

    ``min_size`` and ``max_size`` are object heights in pixels. Levels lie at whole powers of
    ``scale_step``, so that asking for other sizes does not move them.
    """

    part_count = 0

    def __init__(
        self,
        templates: Sequence[Template],
        space: FeatureSpace,
        scale_step: float,
        min_size: float | None = None,
        max_size: float | None = None,
    ) -> None:
        self.templates = list(templates)
        self.space = space
        self.scale_step = scale_step
        self.boxes = np.array([template.box for template in templates])
        self.shapes = np.array([template.shape for template in templates])
        self.labels = np.array([template.label for template in templates])
        self._levels = [self._level_range(template, min_size, max_size) for template in templates]
        packed = [template.packed for template in templates]
        starts = [0, *accumulate(filters.size for filters in packed)]
        self._weights = aligned_empty(starts.pop())
        np.concatenate([filters.ravel() for filters in packed], out=self._weights)
        # Rows of: first weight, window rows and columns, regressors, weights in one filter.
        counts = [(len(filters) - 1, filters[0].size) for filters in packed]
        self._filters = np.column_stack([starts, self.shapes, counts])
        self.offset_biases = np.array([template.offset_bias for template in templates])
        self._regresses = bool(self._filters[:, 3].any())
        self._biases = np.array([template.bias for template in templates], np.float32)

    def _level_range(
        self, template: Template, min_size: float | None, max_size: float | None
    ) -> tuple[int, float]:
        """The first and last level, where level k shrinks the picture by ``scale_step ** k``."""
        height = (template.box[3] - template.box[1]) * self.space.cell
        smallest = min_size or min(template.min_height, (max_size or math.inf) / 2)
        limit = height / MAX_ENLARGEMENT
        warn_if_too_small(min_size, limit)
        smallest = max(smallest, limit)
        last = math.ceil(math.log(max_size / height, self.scale_step)) if max_size else math.inf
        return round(math.log(smallest / height, self.scale_step)), last

    def pyramid(self, octaves: Octaves, phase: float = 0.0) -> Pyramid:
        """The levels on which a template fits. ``phase`` shifts them by part of a step."""
        extent = octaves.height, octaves.width
        levels: set[int] = set()
        for template, (first, last) in zip(self.templates, self._levels, strict=True):
            least = np.maximum(np.subtract(template.shape, np.multiply(2, template.overhang)), 1)
            room = min(extent / ((least + self.space.trim - 0.5) * self.space.cell))
            levels.update(range(first, math.floor(min(last, math.log(room, self.scale_step))) + 1))
        scales = [self.scale_step ** -(level + phase) for level in sorted(levels)]
        window = self.shapes.max(axis=0).tolist()
        padding = np.max([template.overhang for template in self.templates], axis=0).tolist()
        return Pyramid(octaves, self.space, scales, window, padding)

    def examine(self, pyramid: Pyramid, floors: Doubles, index: int) -> tuple[Ints, Floats, Floats]:
        """One tile's peaks: flat places, scores, and rows of box offsets and any parts' boxes."""
        tile = pyramid.tiles[index]
        grid = pyramid.grid(index)
        scores = self.scores(tile, grid)
        found = find_peaks(scores, floors, tile.owned)
        return found, scores.take(found), self.offsets(grid, found)

    def score_maps(self, pyramid: Pyramid, index: int) -> Floats:
        return self.scores(pyramid.tiles[index], pyramid.grid(index))

    def windows(self, pyramid: Pyramid, places: Ints) -> list[Floats]:
        """The features under each row of (tile, template, row, column)."""
        windows: dict[int, Floats] = {}
        for tile in np.unique(places[:, 0]).tolist():
            rows = np.flatnonzero(places[:, 0] == tile)
            found = self._tile_windows(pyramid, tile, places[rows, 1:])
            windows.update(zip(rows.tolist(), found, strict=True))
        return [windows[row] for row in range(len(places))]

    def _tile_windows(self, pyramid: Pyramid, index: int, places: Ints) -> list[Floats]:
        grid = pyramid.grid(index)
        shapes = self.shapes[places[:, 0]].tolist()
        return [
            grid[top : top + rows, left : left + columns].copy()
            for (_, top, left), (rows, columns) in zip(places.tolist(), shapes, strict=True)
        ]

    def flip(self, number: int, window: Floats) -> Floats:
        """Mirror one of `windows`, which belongs to the template of this number."""
        return self.space.mirrored(window)

    def scores(self, tile: Tile, grid: Floats) -> Floats:
        """Score windows by their top left cell, in shape (templates, rows, columns).

        The score is minus infinity where a window does not fit, or its size is not sought.
        """
        level = math.floor(1e-6 - math.log(tile.scale, self.scale_step))
        ranges = []
        for template, (first, last) in zip(self.templates, self._levels, strict=True):
            rows, columns = template.shape
            over_y, over_x = template.overhang
            bottom = min(tile.level_rows + over_y - tile.top, tile.rows) - rows + 1
            right = min(tile.level_columns + over_x - tile.left, tile.columns) - columns + 1
            top, left = max(-over_y - tile.top, 0), max(-over_x - tile.left, 0)
            ranges.append((top, bottom if first <= level <= last else 0, left, right))
        return self._correlate(grid, ranges)

    def scores_inside(self, grid: Floats) -> list[Floats]:
        """Each template's scores for the windows that lie wholly inside a grid."""
        ends = np.maximum(np.subtract(grid.shape[:2], self.shapes) + 1, 0).tolist()
        scores = self._correlate(grid, [(0, bottom, 0, right) for bottom, right in ends])
        return [plane[:bottom, :right] for plane, (bottom, right) in zip(scores, ends, strict=True)]

    def _correlate(self, grid: Floats, ranges: list[tuple[int, int, int, int]]) -> Floats:
        rows, columns, _ = grid.shape
        out = np.empty((len(ranges), rows, columns), np.float32)
        places = np.empty(rows * columns + 8, np.int64)
        sums = np.empty(rows * columns + 8, np.float32)
        _correlate(
            grid, self._weights, self._filters, np.array(ranges), self._biases, places, sums, out
        )
        return out

    def offsets(self, grid: Floats, peaks: Ints) -> Floats:
        """Box regression at sorted flat indices into `scores`, as (peaks, 4), without biases."""
        out = np.zeros((len(peaks), 4), np.float32)
        if self._regresses and len(peaks):
            places = np.empty(len(peaks) + 8, np.int64)
            sums = np.empty(len(peaks) + 8, np.float32)
            _regress(grid, self._weights, self._filters, peaks, places, sums, out)
        return out


def warn_if_too_small(min_size: float | None, smallest: float) -> None:
    """Say so if the user asks for smaller objects than the search can see."""
    if min_size and min_size < smallest:
        warn(f"This search finds nothing under about {smallest:.0f} px tall, so it starts there.")
