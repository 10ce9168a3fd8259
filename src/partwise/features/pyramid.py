"""A picture's features at many scales, padded beyond its border and computed on demand."""

import copy
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Floats, aligned_empty
from partwise.core.boxes import Size
from partwise.core.kernel import kernel
from partwise.core.lanes import LANES, load, store
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.imaging.tiling import cut_axis

# A level larger than this many cells a side is cut into tiles, which bounds memory.
TILE = 256
_PASSES_AN_OCTAVE = 2  # of an extractor that describes several scales at once


class Tile(NamedTuple):
    """A piece of one level. Rows and columns count cells from the picture's top left corner."""

    scale: float
    level_rows: int
    level_columns: int
    top: int
    left: int
    rows: int
    columns: int
    owned: tuple[int, int]  # its own windows start in rows and columns 1 to these


def plan_tiles(
    size: Size,
    space: FeatureSpace,
    scales: Sequence[float],
    window: tuple[int, int],
    padding: tuple[int, int],
) -> list[Tile]:
    """The levels of a picture, as tiles that overlap enough to hold every window.

    Parameters
    ----------
    scales : the factor by which each level resizes the picture
    window : the largest rows and columns of any window
    padding : rows and columns by which a window may reach over the border
    """
    tiles = []
    for scale in scales:
        rows, columns = _level_cells(size, scale, space)
        tiles += [
            Tile(scale, rows, columns, top, left, height, width, (owned_rows, owned_columns))
            for top, height, owned_rows in _spans(rows, window[0], padding[0])
            for left, width, owned_columns in _spans(columns, window[1], padding[1])
        ]
    return tiles


def _level_cells(size: Size, scale: float, space: FeatureSpace) -> tuple[int, int]:
    width, height = size
    rows, columns = round(height * scale / space.cell), round(width * scale / space.cell)
    return rows - space.trim, columns - space.trim


class Pyramid:
    """The features of one picture in some tiles."""

    def __init__(self, octaves: Octaves, space: FeatureSpace, tiles: list[Tile]) -> None:
        self.space = space
        self.size = octaves.size
        self.tiles = tiles
        self._octaves: Octaves | None = octaves
        self._grids: list[Floats] = []
        self._last_pass: dict[Tile, Floats] = {}

    @property
    def nbytes(self) -> int:
        return sum(tile.rows * tile.columns for tile in self.tiles) * self.space.depth * 4

    def keep(self) -> None:
        """Compute every tile now, for repeated scans, and let go of the picture."""
        shapes = [(tile.rows, tile.columns, self.space.depth) for tile in self.tiles]
        grids = [aligned_empty(*shape, lasting=True) for shape in shapes]
        for index, grid in enumerate(grids):
            grid[:] = self.grid(index)
        self._grids = grids
        self._octaves = None
        self._last_pass = {}

    def with_picture(self, octaves: Octaves) -> "Pyramid":
        """A kept pyramid of an upright picture that can look `closer` again."""
        pyramid = copy.copy(self)
        pyramid._octaves = octaves
        return pyramid

    def grid(self, index: int) -> Floats:
        """The features of a tile, in shape (rows, columns, depth)."""
        if self._grids:
            return self._grids[index]
        tile = self.tiles[index]
        is_shared = self.space.shares_scales and _is_whole_level(tile)
        return self._describe(tile, self.space, self._from_shared_pass(tile) if is_shared else None)

    def around(self, index: int, region: Sequence[int]) -> tuple[Floats, tuple[int, int]]:
        """Features that hold ``x0, y0, x1, y1`` of a tile, and the ``x, y`` of their first cell."""
        if self._grids or self.space.shares_scales:
            return self.grid(index), (0, 0)
        tile = self.tiles[index]
        x0, y0, x1, y1 = region
        part = tile._replace(top=tile.top + y0, left=tile.left + x0, rows=y1 - y0, columns=x1 - x0)
        return self._describe(part, self.space), (x0, y0)

    def closer(
        self, index: int, space: FeatureSpace, region: Sequence[int], zoom: int = 2
    ) -> Floats:
        """Part of a tile at 2 or 4 times its resolution: ``x0, y0, x1, y1`` in such cells."""
        tile = self.tiles[index]
        x0, y0, x1, y1 = region
        scale = zoom * tile.scale * space.cell / self.space.cell
        shift = zoom // 2 * self.space.trim - space.trim // 2
        top, left = zoom * tile.top + y0 + shift, zoom * tile.left + x0 + shift
        extent = _level_cells(self.size, scale, space)
        return self._describe(Tile(scale, *extent, top, left, y1 - y0, x1 - x0, (0, 0)), space)

    def _from_shared_pass(self, tile: Tile) -> Floats:
        """A whole level's features, which come with those of the levels near it in scale."""
        assert self._octaves
        features = self._last_pass  # other threads may replace it, which only repeats work
        if tile not in features:
            group = [
                other
                for other in self.tiles
                if _is_whole_level(other) and _pass_number(other) == _pass_number(tile)
            ]
            largest = max(group, key=lambda level: level.scale)
            height, width = (
                (cells + self.space.trim) * self.space.cell
                for cells in (largest.level_rows, largest.level_columns)
            )
            pixels = self._octaves.resize(largest.scale, height, width)
            levels = [
                (level.scale / largest.scale, level.level_rows, level.level_columns)
                for level in group
            ]
            features = dict(zip(group, self.space.describe_scales(pixels, levels), strict=True))
            self._last_pass = features
        return features[tile]

    def _describe(self, tile: Tile, space: FeatureSpace, features: Floats | None = None) -> Floats:
        assert self._octaves
        grid = aligned_empty(tile.rows, tile.columns, space.depth)
        along = _source_pixels(space, tile.level_rows, tile.top, tile.rows)
        across = _source_pixels(space, tile.level_columns, tile.left, tile.columns)
        if along.pixels <= 0 or across.pixels <= 0:
            grid[:] = space.padding
            return grid
        if features is None:
            pixels = self._octaves.resize(
                tile.scale, along.pixels, across.pixels, across.first_pixel, along.first_pixel
            )
            features = space.describe(pixels)
        _frame(features, along[2:], across[2:], space.padding, grid)
        if self._octaves.turned_from:
            to_original, original_size = self._octaves.turned_from
            stride = space.cell / tile.scale
            shift = space.trim / 2
            to_turned = [[1, 0, tile.left + shift], [0, 1, tile.top + shift], [0, 0, 1 / stride]]
            matrix = to_original @ (stride * np.array(to_turned))
            (outside,) = space.outside(matrix[None], tile.rows, tile.columns, original_size)
            grid[outside] = space.padding
        return grid


def _is_whole_level(tile: Tile) -> bool:
    holds_start = tile.top <= 0 and tile.left <= 0
    holds_last_row = tile.top + tile.rows >= tile.level_rows
    return holds_start and holds_last_row and tile.left + tile.columns >= tile.level_columns


def _pass_number(tile: Tile) -> int:
    return math.floor(1e-9 - _PASSES_AN_OCTAVE * math.log2(tile.scale))


class _SourcePixels(NamedTuple):
    """Along one axis: the pixels that a tile needs, and where their cells go."""

    first_pixel: int
    pixels: int
    source: int
    start: int
    stop: int


@lru_cache(maxsize=4096)
def _source_pixels(space: FeatureSpace, cells: int, start: int, length: int) -> _SourcePixels:
    first, last = max(start, 0), min(start + length, cells)
    begin = max(first - space.halo, 0)
    end = (min(last + space.halo, cells) + space.trim) * space.cell
    pixels = end - begin * space.cell if last > first else 0
    return _SourcePixels(begin * space.cell, pixels, first - begin, first - start, last - start)


@kernel
def _frame(
    features: Floats,
    along: tuple[int, int, int],
    across: tuple[int, int, int],
    padding: Floats,
    grid: Floats,
) -> None:
    """Copy features into the rows and columns from start to stop, and pad the rest."""
    rows, columns, depth = grid.shape
    for row in range(rows):
        start, stop = across[1:] if along[1] <= row < along[2] else (0, 0)
        to = row * columns * depth
        for column in range(columns):
            for lane in range(0, 0 if start <= column < stop else depth, LANES):
                store(grid, to + column * depth + lane, load(padding, lane))
        at = ((row - along[1] + along[0]) * features.shape[1] + across[0] - start) * depth
        for lane in range(start * depth, stop * depth, LANES):
            store(grid, to + lane, load(features, at + lane))


def _spans(cells: int, window: int, padding: int) -> list[tuple[int, int, int]]:
    """Cut an axis into (start, length, number of window starts owned).

    A span also holds the window before its first and the one after its last, so that a peak is
    told from its neighbours as in one piece.
    """
    if cells <= 0:
        return []
    *inner, last = cut_axis(-padding, cells + padding, TILE, after=window - 1)
    rest = last.length + 2
    return [
        *((span.start - 1, span.length + 2, TILE) for span in inner),
        (last.start - 1, rest, rest),
    ]
