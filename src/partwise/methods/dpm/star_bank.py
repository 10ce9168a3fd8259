"""Scanning with star models: pruned by their roots, or at every place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.features.dense import FeatureSpace
from partwise.features.pyramid import Pyramid
from partwise.imaging.peaks import find_peaks
from partwise.methods.dpm.stars import Star
from partwise.search.deformation import distance_transform
from partwise.search.filter_bank import FilterBank

_BATCH = 64  # placements whose vectors are in memory at once
_CALL_COST = 900  # of describing one more region, in its cells


class StarBank(FilterBank):
    """A bank of roots, whose windows are then scored with their parts.

    By default parts are placed only where a root's own score exceeds its floor, and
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
        self._star_biases = np.array([star.bias for star in stars], np.float32)

    def examine(self, pyramid: Pyramid, floors: Doubles, index: int) -> tuple[Ints, Floats, Floats]:
        tile = pyramid.tiles[index]
        grid = pyramid.grid(index)
        if self.exact:
            scores = self.score_maps(pyramid, index)
            tried = find_peaks(scores, floors, tile.owned)
        else:
            scores = self.scores(tile, grid)
            tried = np.flatnonzero(scores > self._floors[:, None, None])
        numbers, y, x = np.unravel_index(tried, scores.shape)
        # Rows of a score, four offsets, and the box of each part.
        out = np.full((len(tried), 5 + 4 * self.part_count), np.nan, np.float32)
        places = np.column_stack([x, y])
        for star, rows, vectors, moves in self._placements(pyramid, index, grid, numbers, places):
            out[rows, :5] = star.judge(vectors)
            out[rows, 5 : 5 + 2 * moves[0].size] = star.part_boxes(moves).reshape(len(rows), -1)
        scores.fill(-np.inf)
        scores.put(tried, out[:, 0] + self._star_biases[numbers])
        peaks = find_peaks(scores, floors, tile.owned)
        return peaks, scores.take(peaks), out[np.searchsorted(tried, peaks), 1:]

    def _tile_windows(self, pyramid: Pyramid, index: int, places: Ints) -> list[Floats]:
        windows: dict[int, Floats] = {}
        placements = self._placements(
            pyramid, index, pyramid.grid(index), places[:, 0], places[:, :0:-1]
        )
        for _, rows, vectors, _ in placements:
            windows.update(zip(rows.tolist(), map(np.copy, vectors), strict=True))
        return [windows[row] for row in range(len(places))]

    def flip(self, number: int, window: Floats) -> Floats:
        return self.stars[number].flip(window, self.space)

    def _placements(
        self, pyramid: Pyramid, index: int, grid: Floats, numbers: Ints, places: Ints
    ) -> Iterator[tuple[Star, Ints, Floats, Ints]]:
        """Batches of one star's places: their rows, vectors and moves."""
        ends = places + self.shapes[numbers, ::-1]
        regions = np.hstack([2 * places - self._reach, 2 * ends + self._reach])
        for group, region in _neighbourhoods(regions):
            fine = pyramid.closer(index, self.fine_space, region)
            for number in sorted(set(numbers[group].tolist())):
                star = self.stars[number]
                of_star = group[numbers[group] == number]
                for start in range(0, len(of_star), _BATCH):
                    rows = of_star[start : start + _BATCH]
                    corners = 2 * places[rows] - region[:2]
                    yield star, rows, *star.place(grid, places[rows], fine, corners)

    def score_maps(self, pyramid: Pyramid, index: int) -> Floats:
        """Every window's score with its parts at their best, by the distance transform."""
        tile = pyramid.tiles[index]
        reach = self._reach
        roots = []
        for star in self.stars:
            weights = star.split(star.weights).root
            roots.append(replace(star.root, weights=weights, bias=star.bias, regression=None))
        scores = FilterBank(roots, self.space, *self._sizes).scores(tile, pyramid.grid(index))
        region = [-reach, -reach, 2 * tile.columns + reach, 2 * tile.rows + reach]
        fine = pyramid.closer(index, self.fine_space, region)
        for star, root, totals in zip(self.stars, roots, scores, strict=True):
            if not np.isfinite(totals).any():
                continue
            parts = [replace(root, weights=part, bias=0) for part in star.split(star.weights).parts]
            responses = FilterBank(parts, self.fine_space, self.scale_step).scores_inside(fine)
            best, _ = distance_transform(np.stack(responses, axis=-1), star.costs, star.reach)
            rows, columns = np.subtract(totals.shape, root.shape) + 1
            for part, (x, y) in enumerate(star.anchors + reach):
                totals[:rows, :columns] += best[y::2, x::2, part][:rows, :columns]
        return scores


def _neighbourhoods(boxes: Ints) -> Iterator[tuple[Ints, list[int]]]:
    """Groups of boxes with their bounds, split wherever that leaves fewer cells to describe."""
    waiting = [np.arange(len(boxes))] if len(boxes) else []
    while waiting:
        group = waiting.pop()
        bounds = [*boxes[group, :2].min(axis=0).tolist(), *boxes[group, 2:].max(axis=0).tolist()]
        width, height = bounds[2] - bounds[0], bounds[3] - bounds[1]
        if len(group) > 1 and width * height > 3 * _CALL_COST:
            group = group[np.argsort(boxes[group, int(height > width)], kind="stable")]
            both = _running_areas(boxes[group[:-1]]) + _running_areas(boxes[group[:0:-1]])[::-1]
            if both.min() + _CALL_COST < width * height:
                waiting += np.split(group, [both.argmin() + 1])
                continue
        yield group, bounds


def _running_areas(boxes: Ints) -> Ints:
    return (np.maximum.accumulate(boxes[:, 2:]) - np.minimum.accumulate(boxes[:, :2])).prod(axis=1)
