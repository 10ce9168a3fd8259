"""Scanning with star models: pruned by their roots, or at every place."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.features.dense import FeatureSpace
from partwise.features.pyramid import Pyramid
from partwise.imaging.octaves import Octaves
from partwise.imaging.peaks import find_peaks
from partwise.methods.dpm.latent import place_in_windows
from partwise.methods.dpm.stars import SUBPART_REACH, Star
from partwise.search.deformation import distance_transform
from partwise.search.filter_bank import FilterBank, TileHits, WindowVerdicts
from partwise.search.neighbourhoods import neighbourhoods

_BATCH = 64  # placements whose vectors are in memory at once
_CELLS_A_PLACEMENT = 4  # of a tile
_LEAST_PLACEMENTS = 256  # that any tile may have


class StarBank(FilterBank):
    """A bank of roots, whose windows are then scored with their parts.

    By default parts are placed only where a root's own score has a peak above its floor, and
    their features are computed only there. ``exact`` scores every place.
    """

    def __init__(
        self,
        stars: Sequence[Star],
        spaces: tuple[FeatureSpace, FeatureSpace],
        scale_step: float,
        min_size: float | None = None,
        max_size: float | None = None,
        exact: bool = False,
    ) -> None:
        self._sizes = scale_step, min_size, max_size
        super().__init__([star.root for star in stars], spaces[0], *self._sizes)
        self.stars = list(stars)
        self.fine_space = spaces[1]
        self.exact = exact
        self.offset_biases = np.array([star.regression_bias for star in stars])
        self.part_count = max(len(star.anchors) for star in stars)
        self._floors = np.array([star.floor for star in stars], np.float64)
        self._reach = max(star.reach for star in stars)

    def examine(self, pyramid: Pyramid, floors: Doubles, index: int) -> TileHits:
        tile = pyramid.tiles[index]
        grid = pyramid.grid(index)
        if self.exact:
            tried = find_peaks(self.score_maps(pyramid, index), floors, tile.owned)
        else:
            scores = self.scores(tile, grid)
            tried = find_peaks(scores, self._floors, tile.owned)
            # No crowd is so dense. It bounds the cost where clutter excites every root.
            most = max(scores[0].size // _CELLS_A_PLACEMENT, _LEAST_PLACEMENTS)
            if len(tried) > most:
                tried = np.sort(tried[np.argpartition(-scores.take(tried), most)[:most]])
        return self._judge(pyramid, floors, index, tried, grid)

    def revisit(self, pyramid: Pyramid, floor: float, places: Ints) -> list[TileHits]:
        """What `examine` gives if the roots' peaks are these rows of (tile, star, row, column)."""
        floors = np.full(len(self.stars), floor)
        by_tile = []
        for index, tile in enumerate(pyramid.tiles):
            shape = len(self.stars), tile.rows, tile.columns
            tried = np.ravel_multi_index(places[places[:, 0] == index, 1:].T, shape)
            by_tile.append(self._judge(pyramid, floors, index, np.sort(tried)))
        return by_tile

    def _judge(
        self, pyramid: Pyramid, floors: Doubles, index: int, tried: Ints, grid: Floats | None = None
    ) -> TileHits:
        tile = pyramid.tiles[index]
        numbers, y, x = np.unravel_index(tried, (len(self.stars), tile.rows, tile.columns))
        out = np.empty((len(tried), 5 + 4 * self.part_count), np.float32)
        places = np.column_stack([x, y])
        for star, rows, vectors, moves in self._placements(pyramid, index, numbers, places, grid):
            out[rows] = self._verdicts(star, vectors, moves)
        kept = out[:, 0] > floors[numbers]
        return tried[kept], out[kept, 0], out[kept, 1:]

    def _verdicts(self, star: Star, vectors: Floats, moves: Ints) -> Floats:
        """Rows of a score, four offsets, and the box of each part."""
        out = np.full((len(vectors), 5 + 4 * self.part_count), np.nan, np.float32)
        out[:, :5] = star.judge(vectors)
        out[:, 0] += star.bias
        out[:, 5 : 5 + 2 * moves[0].size] = star.part_boxes(moves).reshape(len(vectors), -1)
        return out

    def judge_windows(self, picture: Octaves, number: int, matrices: Doubles) -> WindowVerdicts:
        matrices, root_scores, _ = super().judge_windows(picture, number, matrices)
        star = self.stars[number]
        out = np.full((len(matrices), 5 + 4 * self.part_count), -np.inf, np.float32)
        passing = root_scores > star.floor
        if passing.any():
            whole = np.zeros((passing.sum(), 4))
            spaces = self.space, self.fine_space
            placed = place_in_windows(picture, star, spaces, matrices[passing], whole)
            out[passing] = self._verdicts(star, *placed)
        return matrices, out[:, 0], out[:, 1:]

    def _tile_windows(self, pyramid: Pyramid, index: int, places: Ints) -> list[Floats]:
        windows: dict[int, Floats] = {}
        for _, rows, vectors, _ in self._placements(pyramid, index, places[:, 0], places[:, :0:-1]):
            windows.update(zip(rows.tolist(), map(np.copy, vectors), strict=True))
        return [windows[row] for row in range(len(places))]

    def flip(self, number: int, window: Floats) -> Floats:
        return self.stars[number].flip(window, self.space)

    def _placements(
        self, pyramid: Pyramid, index: int, numbers: Ints, places: Ints, grid: Floats | None = None
    ) -> Iterator[tuple[Star, Ints, Floats, Ints]]:
        """Batches of one star's places: their rows, vectors and moves. ``grid`` is the tile's."""
        reach = self._reach
        ends = places + self.shapes[numbers, ::-1]
        for group, region in neighbourhoods(np.hstack([2 * places - reach, 2 * ends + reach])):
            finer = self._closer(pyramid, index, region)
            if grid is None:
                bounds = [*places[group].min(axis=0).tolist(), *ends[group].max(axis=0).tolist()]
                coarse, origin = pyramid.around(index, bounds)
            else:
                coarse, origin = grid, (0, 0)
            for number in sorted(set(numbers[group].tolist())):
                star = self.stars[number]
                of_star = group[numbers[group] == number]
                for start in range(0, len(of_star), _BATCH):
                    rows = of_star[start : start + _BATCH]
                    grids = [(fine, zoom * places[rows] - first) for fine, zoom, first in finer]
                    yield star, rows, *star.place(coarse, places[rows] - origin, grids)

    def _closer(
        self, pyramid: Pyramid, index: int, region: list[int]
    ) -> list[tuple[Floats, int, list[int]]]:
        """Given the parts' region: each layer's features, its zoom, and its first cell."""
        finer = [(pyramid.closer(index, self.fine_space, region), 2, region[:2])]
        if len(self.stars[0].layers) > 1:
            region = (2 * np.array(region) + SUBPART_REACH * np.array([-1, -1, 1, 1])).tolist()
            finer.append((pyramid.closer(index, self.fine_space, region, 4), 4, region[:2]))
        return finer

    @cached_property
    def _own_roots(self) -> FilterBank:
        return FilterBank([star.own_root for star in self.stars], self.space, *self._sizes)

    def score_maps(self, pyramid: Pyramid, index: int) -> Floats:
        """Every window's score with its parts at their best, by the distance transform."""
        tile = pyramid.tiles[index]
        reach = self._reach
        scores = self._own_roots.scores(tile, pyramid.grid(index))
        region = [-reach, -reach, 2 * tile.columns + reach, 2 * tile.rows + reach]
        grids = [grid for grid, _, _ in self._closer(pyramid, index, region)]
        for star, totals in zip(self.stars, scores, strict=True):
            if not np.isfinite(totals).any():
                continue
            rows, columns = np.subtract(totals.shape, star.root.shape) + 1
            # Each layer's scores flow up into its parents', from the finest on.
            maps = [totals[:rows, :columns, None]] + [
                np.stack(layer.correlator.inside(grid), axis=-1)
                for layer, grid in zip(star.layers, grids, strict=True)
            ]
            for depth, layer in reversed(list(enumerate(star.layers))):
                best, _ = distance_transform(maps[depth + 1], layer.costs, layer.reach)
                height, width, _ = maps[depth].shape
                anchors = layer.anchors + (layer.reach if depth else reach)
                for part, (x, y) in enumerate(anchors.reshape(-1, 2)):
                    parent = part // anchors.shape[1]
                    maps[depth][..., parent] += best[y::2, x::2, part][:height, :width]
        return scores
