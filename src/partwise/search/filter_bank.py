"""Linear templates, scored at every place of a feature grid."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Annotated, Self, TypeVar

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import MIRRORED_OFFSETS, Size, mirrored, sizes
from partwise.core.errors import require, warn
from partwise.core.schema import Shape
from partwise.features.dense import FeatureSpace
from partwise.features.pyramid import Pyramid, Tile, plan_tiles
from partwise.imaging.octaves import Octaves
from partwise.imaging.peaks import find_peaks
from partwise.search.correlator import GridCorrelator, Plan
from partwise.search.neighbourhoods import neighbourhoods

MAX_ENLARGEMENT = 8  # of a picture, in search of small objects
MAX_WINDOW_SIDE = 128  # cells
_FARTHEST = 2 * MAX_WINDOW_SIDE  # that an object's corner may lie from its window's
_LEAST_VISIBLE = 0.65  # the share of an object's width and height that a picture has room for
_REMEMBERED = 1024  # plans

Key = TypeVar("Key")
Value = TypeVar("Value")
Score = Annotated[float, Meta(gt=-1e30, lt=1e30)]
# Flat places in a tile's scores, the scores there, and rows of box offsets and any parts' boxes.
TileHits = tuple[Ints, Floats, Floats]
WindowVerdicts = tuple[Doubles, Floats, Floats]  # the same, with matrices for places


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

    def mirrored(self, space: FeatureSpace) -> Self:
        box = mirrored(self.box, self.shape[1])
        flipped = replace(self, weights=space.mirrored(self.weights), box=box)
        if self.regression is None:
            return flipped
        signs = MIRRORED_OFFSETS.astype(np.float32)
        regression = space.mirrored(self.regression) * signs[:, None, None, None]
        return replace(flipped, regression=regression, regression_bias=self.offset_bias * signs)


def _recall(plans: dict[Key, Value], key: Key, make: Callable[[Key], Value]) -> Value:
    """The pictures of a batch or a video mostly have one size, and need the same plans."""
    if (plan := plans.get(key)) is None:
        if len(plans) >= _REMEMBERED:
            plans.clear()
        plan = plans[key] = make(key)
    return plan


class FilterBank:
    """All the templates of a model, with the sizes that each one looks for.

    ``min_size`` and ``max_size`` are object heights in pixels. Levels lie at whole powers of
    ``scale_step``, so that asking for other sizes does not move them.
    """

    part_count = 0
    exact = False  # whether the user has asked for a search without short cuts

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
        self._tiles: dict[tuple[Size, float], list[Tile]] = {}
        self._plans: dict[Tile, Plan] = {}
        self.correlator = GridCorrelator(
            [template.weights for template in templates],
            [template.bias for template in templates],
            [template.regression for template in templates],
        )
        self.offset_biases = np.array([template.offset_bias for template in templates])

    def _level_range(
        self, template: Template, min_size: float | None, max_size: float | None
    ) -> tuple[int, float]:
        """The first and last level, where level k shrinks the picture by ``scale_step ** k``."""
        height = (template.box[3] - template.box[1]) * self.space.cell
        smallest = min_size or min(template.min_height, (max_size or math.inf) / 2)
        smallest = max(smallest, height / MAX_ENLARGEMENT)
        last = math.ceil(math.log(max_size / height, self.scale_step)) if max_size else math.inf
        return round(math.log(smallest / height, self.scale_step)), last

    @cached_property
    def least_height(self) -> float:
        """In pixels, that every template can see."""
        return float(sizes(self.boxes)[:, 1].max() * self.space.cell / MAX_ENLARGEMENT)

    @property
    def cells_a_pixel(self) -> float:
        """Of a large picture's whole pyramid."""
        first = min(first for first, _ in self._levels)
        return self.scale_step ** (-2 * first) / (1 - self.scale_step**-2) / self.space.cell**2

    def pyramid(self, octaves: Octaves, phase: float = 0.0) -> Pyramid:
        """The levels on which a template fits. ``phase`` shifts them by part of a step."""
        tiles = _recall(self._tiles, (octaves.size, phase), lambda key: self._plan_tiles(*key))
        return Pyramid(octaves, self.space, tiles)

    def _plan_tiles(self, size: Size, phase: float) -> list[Tile]:
        overhangs = np.array([template.overhang for template in self.templates])
        least = np.maximum(self.shapes - 2 * overhangs, 1) + self.space.trim - 0.5
        least = np.maximum(least[:, ::-1], _LEAST_VISIBLE * sizes(self.boxes))
        rooms = np.min(size / (least * self.space.cell), axis=1).tolist()
        levels: set[int] = set()
        for room, (first, last) in zip(rooms, self._levels, strict=True):
            levels.update(range(first, math.floor(min(last, math.log(room, self.scale_step))) + 1))
        scales = [self._scale(level + phase, bool(phase)) for level in sorted(levels)]
        window = self.shapes.max(axis=0).tolist()
        return plan_tiles(size, self.space, scales, window, overhangs.max(axis=0).tolist())

    def _scale(self, level: float, is_shifted: bool) -> float:
        """A shifted pyramid keeps the whole octaves, which a search has too.

        Those levels are not interpolated, so their sharper noise has false positives of its own.
        """
        levels_an_octave = math.log(2, self.scale_step)
        octaves = round(level / levels_an_octave)
        if is_shifted and -0.5 < level - octaves * levels_an_octave <= 0.5:
            return 2.0**-octaves
        return self.scale_step**-level

    def examine(self, pyramid: Pyramid, floors: Doubles, index: int) -> TileHits:
        """One tile's peaks."""
        tile = pyramid.tiles[index]
        grid = pyramid.grid(index)
        scores = self.scores(tile, grid)
        found = find_peaks(scores, floors, tile.owned)
        return found, scores.take(found), self.correlator.regress(grid, found)

    def judge_windows(self, picture: Octaves, number: int, matrices: Doubles) -> WindowVerdicts:
        """Try one template on windows that lie anywhere, each moved by up to a cell to its best.

        Each matrix maps a window's cells to the picture's pixels.
        """
        rows, columns = (self.shapes[number] + 2).tolist()
        matrices = matrices @ np.array([[1, 0, -1], [0, 1, -1], [0, 0, 1]])
        windows = self.space.cut_windows(picture, matrices, rows, columns)
        grid = windows.reshape(-1, columns, self.space.depth)  # one below the other
        ranges = [(0, 0, 0, 0)] * len(self.templates)
        ranges[number] = 0, len(grid) - rows + 3, 0, 3
        scores = self.correlator.correlate(grid, self.correlator.plan(ranges))
        by_shift = scores[number].reshape(-1, rows, columns)[:, :3, :3].reshape(-1, 9)
        down, across = np.divmod(by_shift.argmax(axis=1), 3)
        matrices[..., 2] += across[:, None] * matrices[..., 0] + down[:, None] * matrices[..., 1]
        best = (number * len(grid) + rows * np.arange(len(matrices)) + down) * columns + across
        return matrices, scores.take(best), self.correlator.regress(grid, best)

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
        corners = places[:, :0:-1]
        boxes = np.hstack([corners, corners + self.shapes[places[:, 0], ::-1]])
        windows: dict[int, Floats] = {}
        for group, region in neighbourhoods(boxes):
            grid, origin = pyramid.around(index, region)
            for row, (x0, y0, x1, y1) in zip(group, boxes[group] - np.tile(origin, 2), strict=True):
                windows[row] = grid[y0:y1, x0:x1].copy()
        return [windows[row] for row in range(len(places))]

    def flip(self, number: int, window: Floats) -> Floats:
        """Mirror one of `windows`, which belongs to the template of this number."""
        return self.space.mirrored(window)

    def scores(self, tile: Tile, grid: Floats) -> Floats:
        """Score windows by their top left cell, in shape (templates, rows, columns).

        The score is minus infinity where a window does not fit, or its size is not sought.
        """
        return self.correlator.correlate(grid, _recall(self._plans, tile, self._plan_scores))

    def _plan_scores(self, tile: Tile) -> Plan:
        level = math.floor(1e-6 - math.log(tile.scale, self.scale_step))
        ranges = []
        for template, (first, last) in zip(self.templates, self._levels, strict=True):
            rows, columns = template.shape
            over_y, over_x = template.overhang
            bottom = min(tile.level_rows + over_y - tile.top, tile.rows) - rows + 1
            right = min(tile.level_columns + over_x - tile.left, tile.columns) - columns + 1
            top, left = max(-over_y - tile.top, 0), max(-over_x - tile.left, 0)
            ranges.append((top, bottom if first <= level <= last else 0, left, right))
        return self.correlator.plan(ranges)


@lru_cache(maxsize=8)
def recent_bank(kind: Callable[..., FilterBank], *arguments: Hashable) -> FilterBank:
    """A bank packs its filters and plans its work, which the next picture's search can use too."""
    return kind(*arguments)


def warn_if_too_small(min_size: float | None, smallest: float) -> None:
    """Say so if the user asks for smaller objects than the search can see."""
    if min_size and min_size < smallest:
        warn(f"This search finds nothing under about {smallest:.0f} px tall, so it starts there.")
