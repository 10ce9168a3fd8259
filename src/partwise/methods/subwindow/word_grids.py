"""A picture's visual words on a grid at each scale, and the vectors of boxes on that grid."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints, aligned_zeros
from partwise.core.boxes import around, centres, sizes
from partwise.core.kernel import kernel
from partwise.core.lanes import LANES, load, load_wide, peek, poke, store, total
from partwise.encode.codebook import Codebook
from partwise.features.local import Features, LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.imaging.tiling import cut_axis
from partwise.methods.subwindow.branch_and_bound import cell_edges

CELL = 4  # of the default features
STEP = 8  # pixels between the places that a box's edge may take
SIDE = 11  # steps: the root of the area of a box, at the scale where it is sought
BOX_SIDE = SIDE * STEP  # pixels
PAD = 2  # steps beyond the picture
LEVEL_STEP = 2 ** (1 / 3)  # between the scales of neighbouring levels
TERMS = 16  # of a feature: 1 for its word, then how it differs from the word
_OUTSIDE = 0.3  # what a feature beyond the picture counts for
_TILE = 96  # steps


class WordTile(NamedTuple):
    """Part of one level, counted in steps."""

    scale: float
    left: int
    top: int
    columns: int
    rows: int

    def in_pixels(self, boxes: Ints, context: float) -> Doubles:
        """The objects that boxes stand for. A box is ``context`` times as large."""
        outer = (boxes + np.tile([self.left, self.top], 2)) * (STEP / self.scale)
        return around(centres(outer), sizes(outer) / context)

    def in_steps(self, objects: Doubles, context: float) -> Ints:
        outer = around(centres(objects), sizes(objects) * context) * self.scale / STEP
        corners = np.round(outer - np.tile([self.left, self.top], 2)).astype(np.int64)
        corners[:, :2] = corners[:, :2].clip(0, (self.columns - 1, self.rows - 1))
        corners[:, 2:] = corners[:, 2:].clip(corners[:, :2] + 1, (self.columns, self.rows))
        return corners


class WordGrid(NamedTuple):
    """A tile's features, sorted by ``places``: flat indices of steps."""

    tile: WordTile
    places: Ints
    words: Ints
    terms: Floats


def plan_tiles(
    picture: Octaves, least_side: float, most_side: float, overlap: int
) -> list[WordTile]:
    """The levels on which boxes with sides in this range have about `SIDE` steps."""
    most = min(most_side, 1.43 * math.sqrt(picture.width * picture.height))
    first, last = (round(math.log(side / BOX_SIDE, LEVEL_STEP)) for side in (least_side, most))
    tiles = []
    for level in range(first, last + 1):
        scale = LEVEL_STEP**-level
        extent = [round(length * scale / STEP) for length in picture.size]
        if min(extent) > 0:
            columns, rows = (cut_axis(-PAD, steps + PAD, _TILE, after=overlap) for steps in extent)
            tiles += [
                WordTile(scale, x.start, y.start, x.length, y.length) for y in rows for x in columns
            ]
    return tiles


def features_of(extractor: LocalExtractor, picture: Octaves, tile: WordTile) -> Features:
    """Those that lie in the tile, with points in steps. It is described with a frame around it."""
    margin = 3 * CELL // 2
    size = tile.rows * STEP + 2 * margin, tile.columns * STEP + 2 * margin
    corner = tile.left * STEP - margin, tile.top * STEP - margin
    found = extractor(picture.resize(tile.scale, *size, *corner))
    points = (found.points - margin) / STEP
    inside = ((points >= 0) & (points < (tile.columns, tile.rows))).all(axis=1)
    return Features(points[inside], found.sizes[inside], found.descriptors[inside])


@kernel
def _vote(places: Ints, words: Ints, terms: Floats, weights: Floats, out: Floats) -> None:
    """``weights`` has shape (words, cells, terms), and ``out`` (cells, places)."""
    cells, area = out.shape
    for k in range(len(places)):
        feature = load_wide(terms, k * TERMS)
        at = peek(words, k) * cells * TERMS
        for cell in range(cells):
            to = cell * area + peek(places, k)
            poke(out, to, peek(out, to) + total(feature * load_wide(weights, at + cell * TERMS)))


@kernel
def _pool(grid: WordGrid, starts: Ints, across: Ints, along: Ints, out: Floats) -> None:
    """``out`` has shape (boxes, rows, columns, words * terms)."""
    boxes, side, _, length = out.shape
    for box in range(boxes):
        for cell in range(side * side):
            row, column = cell // side, cell % side
            to = (box * side * side + cell) * length
            for y in range(along[box, row], along[box, row + 1]):
                line = y * grid.tile.columns
                first = starts[line + across[box, column]]
                for k in range(first, starts[line + across[box, column + 1]]):
                    at = to + peek(grid.words, k) * TERMS
                    for lane in range(0, TERMS, LANES):
                        terms = load(grid.terms, k * TERMS + lane)
                        store(out, at + lane, load(out, at + lane) + terms)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A box's vector has the sum of each word's terms in each cell of a pyramid, coarse to fine."""

    extractor: LocalExtractor
    codebook: Codebook
    levels: int
    residuals: bool

    @property
    def words(self) -> int:
        """The last one stands for places beyond the picture."""
        return len(self.codebook) + 1

    @property
    def side(self) -> int:
        return 1 << self.levels

    @property
    def length(self) -> int:
        return -(-self._used // LANES) * LANES

    def grid(self, picture: Octaves, tile: WordTile) -> WordGrid:
        points, _, descriptors, _ = features_of(self.extractor, picture, tile)
        places = points.astype(np.int64) @ np.array([1, tile.columns])
        order = np.argsort(places, kind="stable")
        rows = self.codebook.project(descriptors)[order]
        words = self.codebook.neighbours(rows, 1)[0][:, 0]
        middles = (points[order] + np.array([tile.left, tile.top])) * (STEP / tile.scale)
        outside = ((middles < 0) | (middles > picture.size)).any(axis=1)
        terms = aligned_zeros(len(words), TERMS)
        terms[:, 0] = 1
        if self.residuals:
            kept = (rows - self.codebook.words[words])[:, : TERMS - 1]
            terms[:, 1 : 1 + kept.shape[1]] = kept / np.float32(math.sqrt(self.codebook.radius))
        words = np.where(outside, len(self.codebook), words)
        terms[outside] = np.eye(TERMS)[0] * _OUTSIDE
        return WordGrid(tile, places[order], words, terms / np.float32(SIDE * STEP / CELL))

    def vectors(self, grid: WordGrid, boxes: Ints) -> Floats:
        starts = np.searchsorted(grid.places, np.arange(grid.tile.rows * grid.tile.columns + 1))
        edges = [cell_edges(boxes[:, axis], boxes[:, axis + 2], self.side) for axis in (0, 1)]
        cells = aligned_zeros(len(boxes), self.side, self.side, self.words * TERMS)
        _pool(grid, starts, edges[0], edges[1], cells)
        cells = cells if self.residuals else cells[..., ::TERMS]
        out = aligned_zeros(len(boxes), self.length)
        end = self._used
        for level in reversed(range(self.levels + 1)):
            width = 4**level * cells.shape[-1]
            out[:, end - width : end] = cells.reshape(len(boxes), width) * self._weight(level)
            end -= width
            if level:
                cells = cells[:, ::2] + cells[:, 1::2]
                cells = cells[:, :, ::2] + cells[:, :, 1::2]
        return out

    @property
    def _used(self) -> int:
        return (4 * self.side**2 - 1) // 3 * self.words * (TERMS if self.residuals else 1)

    def _weight(self, level: int) -> np.float32:
        return np.float32(2 ** ((level - self.levels) / 2))

    def folded(self, weights: Floats) -> Floats:
        """A pyramid's weights as those of its finest cells, in shape (words, cells, terms)."""
        terms = TERMS if self.residuals else 1
        out = aligned_zeros(self.words, self.side, self.side, TERMS)
        start = 0
        for level in range(self.levels + 1):
            shape = 1 << level, 1 << level, self.words, terms
            coarse = weights[start : start + math.prod(shape)].reshape(shape)
            fine = coarse.repeat(self.side >> level, axis=0).repeat(self.side >> level, axis=1)
            out[..., :terms] += self._weight(level) * fine.transpose(2, 0, 1, 3)
            start += coarse.size
        return out.reshape(self.words, -1, TERMS)

    def maps(self, grid: WordGrid, folded: Floats) -> Floats:
        """What each step adds to a box if it lies in each cell, for `best_boxes`."""
        out = np.zeros((self.side**2, grid.tile.rows * grid.tile.columns), np.float32)
        _vote(grid.places, grid.words, grid.terms, folded, out)
        return out.reshape(self.side, self.side, grid.tile.rows, grid.tile.columns)
