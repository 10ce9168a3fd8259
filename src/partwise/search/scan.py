"""The sliding window: peaks of every template's score over a pyramid."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import apply_offsets
from partwise.core.workers import spread
from partwise.features.pyramid import Pyramid
from partwise.imaging.peaks import find_peaks
from partwise.search.filter_bank import FilterBank

_MAX_OFFSET = 0.7  # regression may move a box by this share of its size, or double it
_NOTHING = np.empty(0, np.int64), np.empty(0), np.empty((0, 4))


@dataclass(frozen=True)
class Hits:
    """Windows of one pyramid, as parallel arrays.

    ``places`` has rows of (tile, template, row, column). ``boxes`` are the templates' own, and
    ``refined`` are those after box regression; both in the pyramid's pixels, and not clipped.
    """

    places: Ints
    scores: Doubles
    boxes: Doubles
    refined: Doubles

    @property
    def templates(self) -> Ints:
        return self.places[:, 1]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))


def _scan_tile(
    pyramid: Pyramid, bank: FilterBank, floors: Doubles, index: int
) -> tuple[Ints, Floats, Floats]:
    """The flat places, scores and regression offsets of one tile's peaks."""
    tile, grid = pyramid.tiles[index], pyramid.grid(index)
    scores = bank.scores(tile, grid)
    found = find_peaks(scores, floors, tile.owned)
    return found, scores.take(found), bank.offsets(grid, found)


def scan(pyramid: Pyramid, bank: FilterBank, floors: Doubles | float, jobs: int | None = 1) -> Hits:
    """Find the local maxima of each template's score above its floor, best first."""
    lowest = np.full(len(bank.templates), floors, np.float64)
    tiles = list(
        spread(partial(_scan_tile, pyramid, bank, lowest), range(len(pyramid.tiles)), jobs)
    )
    peaks, scores, offsets = (
        np.concatenate(column) for column in zip(_NOTHING, *tiles, strict=True)
    )
    indices = np.repeat(np.arange(len(tiles)), [len(found) for found, _, _ in tiles])
    rows, columns = (
        np.array([(tile.rows, tile.columns) for tile in pyramid.tiles], np.int64)
        .reshape(-1, 2)[indices]
        .T
    )
    places = np.column_stack(
        [indices, peaks // (rows * columns), peaks // columns % rows, peaks % columns]
    )
    boxes = window_boxes(pyramid, bank, places)
    offsets += bank.offset_biases[places[:, 1]]
    refined = apply_offsets(boxes, np.clip(offsets, -_MAX_OFFSET, _MAX_OFFSET))
    return Hits(places, scores, boxes, refined)[np.argsort(-scores, kind="stable")]


def window_boxes(pyramid: Pyramid, bank: FilterBank, places: Ints) -> Doubles:
    """The object's box for each row of (tile, template, row, column)."""
    origins = np.array([(tile.left, tile.top, tile.scale) for tile in pyramid.tiles]).reshape(-1, 3)
    origins = origins[places[:, 0]]
    cells = origins[:, :2] + places[:, :1:-1] + pyramid.space.trim / 2
    return (bank.boxes[places[:, 1]] + np.tile(cells, 2)) * (pyramid.space.cell / origins[:, 2:])


def window_features(pyramid: Pyramid, bank: FilterBank, places: Ints) -> list[Floats]:
    """The features under each window. Every tile is computed at most once."""
    windows: dict[int, Floats] = {}
    for tile in np.unique(places[:, 0]).tolist():
        grid = pyramid.grid(tile)
        for index in np.flatnonzero(places[:, 0] == tile).tolist():
            _, template, row, column = places[index].tolist()
            rows, columns = bank.templates[template].shape
            windows[index] = grid[row : row + rows, column : column + columns].copy()
    return [windows[index] for index in range(len(places))]
