"""From matched features to hypotheses: votes in (x, y, scale), and mean shift to their modes."""

import math
from typing import Any, NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import around
from partwise.encode.codebook import Codebook
from partwise.features.local import Features
from partwise.methods.ism.geometry import PLANE_STEP, in_planes
from partwise.methods.ism.occurrences import Occurrences, Tables
from partwise.search.suppression import suppress
from partwise.search.voting import Ballots, Voters, cast, empty_accumulator, mean_shift, strongest

_BIN, _RADIUS = 1 / 12, 0.16  # of the object's side
_DEPTH = 1.3  # planes
_HYPOTHESES = 40  # at the least; a picture with room for more objects gets more
_ROOM = 1.4


class Matched(NamedTuple):
    """One row for each word that a feature activates, sorted by y. Weights are ``p(I | e)``."""

    words: Ints
    points: Doubles
    sizes: Doubles
    weights: Floats


def match_words(features: Features, codebook: Codebook) -> Matched:
    """Match features softly. Those that describe a flat area match nothing."""
    words, weights = codebook.activate(features.descriptors)
    weights[
        ~features.descriptors[:, :: max(features.descriptors.shape[1] // 32, 1)].any(axis=1)
    ] = 0
    order = np.argsort(features.points[:, 1], kind="stable")
    rows, ranks = np.nonzero(weights[order])
    rows = order[rows]
    return Matched(
        words[rows, ranks], features.points[rows], features.sizes[rows], weights[rows, ranks]
    )


class Hypotheses(NamedTuple):
    """Boxes, best first, with their sum of votes and its terms, by rows of `Matched`."""

    boxes: Doubles
    votes: Doubles
    voters: list[tuple[Ints, Floats]]


class Election:
    """The votes of one picture for one class.

    In the picture's pixels, plane 0 holds objects of ``side`` and features of ``unit``.
    """

    def __init__(
        self, matched: Matched, occurrences: Occurrences, tables: Tables, side: float, unit: float
    ) -> None:
        self.matched, self.occurrences, self.tables, self.side = matched, occurrences, tables, side
        self.planes = in_planes(matched.sizes / unit)
        self.ballots = Ballots(
            tables.exact,
            Voters.build(
                matched.words, matched.points, matched.sizes, self.planes, matched.weights
            ),
        )
        self._stretch = math.exp(np.abs(occurrences.aspects[::64]).max() / 2)

    def accumulate(self, size: tuple[float, float], planes: tuple[int, int]) -> Floats:
        """Votes of the first to the last plane. A plane's bins are a fixed share of its objects."""
        matched, rounded = self.matched, np.round(self.planes)
        zoom = PLANE_STEP**-rounded / (_BIN * self.side)
        voters = Voters.build(
            matched.words,
            matched.points * zoom[:, None],
            matched.sizes * zoom,
            rounded - planes[0],
            matched.weights,
        )
        columns, rows = (math.ceil(own / self.bin_size(planes[0])) + 1 for own in size)
        bins = empty_accumulator(planes[1] - planes[0] + 1, rows, columns)
        cast(self.tables.binned, voters, bins)
        return bins

    def bin_size(self, plane: Any) -> Any:
        return _BIN * self.side * PLANE_STEP**plane

    def hypotheses(
        self, size: tuple[float, float], planes: tuple[int, int], effort: int = 1
    ) -> Hypotheses:
        """The strongest ones: as many as the picture has room for, times ``effort``."""
        room = size[0] * size[1] / (self.side * PLANE_STEP ** planes[0]) ** 2
        limit = effort * max(_HYPOTHESES, round(_ROOM * room))
        peaks, heights = strongest(self.accumulate(size, planes), 1e-9, 3 * limit, sigma=0.8)
        peaks[:, 2] += planes[0]
        peaks[:, :2] *= self.bin_size(peaks[:, 2:])
        squares = around(peaks[:, :2], np.repeat(self.side * PLANE_STEP ** peaks[:, 2:], 2, axis=1))
        return self.climb(peaks[suppress(squares, heights, iou=0.6)[:limit]])

    def climb(self, starts: Doubles) -> Hypotheses:
        """Run mean shift from rows of (x, y, plane)."""
        found = []
        for start in starts:
            side = self.side * PLANE_STEP ** start[2]
            x, y, plane = start.tolist()
            support = self.ballots.near(
                x, y, plane, 1.3 * _RADIUS * side, 1.3 * _DEPTH, side * self._stretch
            )
            mode, shares = mean_shift(support.votes, start, _RADIUS * side, _DEPTH, PLANE_STEP)
            total = float(shares.sum())
            aspect = float((shares * self.occurrences.entry_aspects[support.entries]).sum()) / (
                total or 1
            )
            found.append(((*mode, aspect, total), (support.voters, shares)))
        found.sort(key=lambda own: -own[0][4])
        rows = np.array([row for row, _ in found]).reshape(-1, 5)
        extents = self.side * PLANE_STEP ** rows[:, 2:3] * np.exp(rows[:, 3:4] * [0.5, -0.5])
        return Hypotheses(around(rows[:, :2], extents), rows[:, 4], [voters for _, voters in found])
