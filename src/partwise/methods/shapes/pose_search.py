"""The search for an outline's poses: vote in a small picture, then fit and verify in a large one.

A pose is a row of (x, y, angle, log scale). Its angle is in radians, from the x axis towards y.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.workers import parallel_map
from partwise.detect.reach import tail_passes
from partwise.features.edges import Edges, find_edges
from partwise.imaging.filters import blur
from partwise.imaging.octaves import Octaves
from partwise.methods.shapes.alignment import TOLERANCE, align
from partwise.search.voting import Voters, VoteTable, cast, empty_accumulator, strongest

COARSE_RADIUS = 26  # of the shape, in the pixels in which it is voted for
FINE_RADIUS = 100  # and the most in which it is verified
VOTING_POINTS = 72  # of the outline
_BIN = 2.0  # coarse pixels
_DIRECTIONS = 16  # in half a turn
_ANGLE_STEP = 7.5  # degrees
_SCALE_STEP = 1.13
_BAND = 1.7  # the ratio of scales that one zoom of the picture serves
_CANDIDATES = 200  # at the least; larger pictures get more, and so do crowded ones
_LEAST_SHARE = 0.3  # of the outline; clutter follows less by chance, so it is no sign of a crowd
_GROWTH = 3  # of the candidates, from one round to the next
_SAME_PLACE = 1.0  # a blur in coarse pixels
_CROWD = 3.0  # the blur that measures the density of edges, in coarse pixels
_LONE_EDGE = 0.13  # the density that it gives a single edge
_COARSE_REACHES = 2.5, 1.5, 0.8  # coarse pixels within which each round of the fit seeks edges


class ShapeOutline(NamedTuple):
    """Rows of (x, y, normal x, normal y) about the shape's middle, in the template's pixels."""

    fine: Floats
    coarse: Floats

    @property
    def radius(self) -> float:
        return float(np.hypot(self.fine[:, 0], self.fine[:, 1]).max())


class ZoomedEdges(NamedTuple):
    """The edges of a resized picture."""

    edges: Edges
    zoom: float

    @classmethod
    def of(cls, picture: Octaves, zoom: float, **options: float) -> Self:
        height, width = (max(round(side * zoom), 1) for side in (picture.height, picture.width))
        return cls(find_edges(picture.resize(zoom, height, width)[0], **options), zoom)


def zoom_poses(poses: Doubles, zoom: float) -> Doubles:
    return poses * [zoom, zoom, 1, 1] + [0, 0, 0, math.log(zoom)]


@dataclass
class PoseSearch:
    """One outline in one picture. ``angles`` are degrees, counter-clockwise as seen."""

    outline: ShapeOutline
    picture: Octaves
    angles: tuple[float, float]
    scales: tuple[float, float]
    threshold: float
    jobs: int | None

    def __post_init__(self) -> None:
        span = self.angles[1] - self.angles[0]
        first, last = np.radians([-self.angles[1], -self.angles[0]])
        self.turns = np.linspace(first, last, math.ceil(span / _ANGLE_STEP) + 1)
        if span == 360:  # the two ends are one angle, and a fit may pass over it
            self.turns = self.turns[:-1]
            first, last = first - np.pi, last + np.pi
        self.limits = np.column_stack(
            [[-np.inf, np.inf]] * 2 + [[first, last], np.log(self.scales)]
        )

    def run(self) -> tuple[Doubles, Doubles, ZoomedEdges]:
        """The poses that reach the threshold, their scores, and the finest edges that were used."""
        low, high = self.scales
        diagonal = math.hypot(self.picture.width, self.picture.height)
        high = max(low, min(high, diagonal / self.outline.radius))
        bands = np.geomspace(low, high, max(math.ceil(math.log(high / low, _BAND)), 1) + 1)
        poses, scores, edges = zip(*map(self._search_band, pairwise(bands.tolist())), strict=True)
        passing = np.concatenate(scores) >= self.threshold
        return np.concatenate(poses)[passing], np.concatenate(scores)[passing], edges[0]

    def _search_band(self, band: tuple[float, float]) -> tuple[Doubles, Doubles, ZoomedEdges]:
        radius = self.outline.radius * math.sqrt(band[0] * band[1])
        coarse = ZoomedEdges.of(self.picture, min(COARSE_RADIUS / radius, 2))
        fine = ZoomedEdges.of(self.picture, min(FINE_RADIUS / radius, max(1, coarse.zoom / 2)))
        points = thinned(self.outline.coarse, VOTING_POINTS)
        steps = math.ceil(math.log(band[1] / band[0], _SCALE_STEP))
        scales = coarse.zoom * np.geomspace(*band, steps + 1)
        reach = max(1.5 * fine.zoom / coarse.zoom, 2)
        fine_reaches = reach, (reach + 1) / 2, TOLERANCE, 1, TOLERANCE
        voters = _voters(coarse.edges)
        known = np.zeros(coarse.edges.lookup.shape, np.float32)  # above 0 near the matches so far
        budget = max(_CANDIDATES, known.size // 150)
        while True:
            vote = partial(_vote, points, voters, known.shape, scales, budget)
            peaks = np.concatenate(list(parallel_map(vote, self.turns.tolist(), self.jobs)))
            peaks = peaks[np.argsort(-peaks[:, 4], kind="stable")[: 2 * budget], :4]
            starts = zoom_poses(peaks, 1 / coarse.zoom)
            rough, shares = self._fit(points, starts, coarse, _COARSE_REACHES)
            distinct, first_peaks = _distinct_poses(rough, shares, coarse.zoom)
            verified = distinct[: budget // 3]
            poses, scores = self._fit(self.outline.fine, rough[verified], fine, fine_reaches)
            passes = scores >= max(self.threshold, _LEAST_SHARE)
            peak_passes = np.isin(np.arange(len(peaks)), first_peaks[verified[passes]])
            more_to_verify = len(verified) < len(distinct) and tail_passes(passes)
            more_to_align = len(peaks) >= budget and tail_passes(peak_passes)
            last_pixel = np.subtract(known.shape[::-1], 1)
            x, y = (coarse.zoom * poses[passes, :2]).clip(0, last_pixel).astype(int).T
            # A crowd fills the candidates to their end. Take more, until they bring no new place.
            if not (more_to_verify or more_to_align) or known[y, x].all():
                return poses, scores, fine
            known[y, x] = 1
            known = blur(known, _SAME_PLACE)
            budget *= _GROWTH

    def _fit(
        self, points: Floats, poses: Doubles, level: ZoomedEdges, reaches: tuple[float, ...]
    ) -> tuple[Doubles, Doubles]:
        starts, limits = zoom_poses(poses, level.zoom), zoom_poses(self.limits, level.zoom)
        fitted, shares = align(points, starts, level.edges, reaches, limits, self.jobs)
        return zoom_poses(fitted, 1 / level.zoom), shares


def thinned(rows: Floats, count: int) -> Floats:
    """An even choice of an outline's rows, in order round the middle."""
    order = np.argsort(np.arctan2(rows[:, 1], rows[:, 0]), kind="stable")
    return rows[order[np.linspace(0, len(rows), min(count, len(rows)), endpoint=False).astype(int)]]


def _distinct_poses(poses: Doubles, shares: Doubles, zoom: float) -> tuple[Ints, Ints]:
    """Many peaks slide to one pose. Returns the best of each group, and each peak's first mate."""
    cells = np.round(poses * [zoom / 2, zoom / 2, 15, 15])
    _, firsts, groups = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    groups = groups.ravel()
    ranked = np.argsort(-shares, kind="stable")
    return ranked[np.sort(np.unique(groups[ranked], return_index=True)[1])], firsts[groups]


def _voters(edges: Edges) -> Voters:
    """Where edges crowd, each counts for less, or every texture would outvote the shape."""
    present = edges.lookup >= 0
    weights = _LONE_EDGE / blur(present.astype(np.float32), _CROWD)[present]
    keys = np.floor(edges.directions * (_DIRECTIONS / np.pi)).astype(np.int64) % _DIRECTIONS
    return Voters.build(keys, edges.points / _BIN, weights=weights)


def _vote(
    points: Floats,
    voters: Voters,
    shape: tuple[int, ...],
    scales: Doubles,
    budget: int,
    angle: float,
) -> Doubles:
    """The peaks of one angle, as rows of (x, y, angle, log scale, votes)."""
    offsets = -np.exp(1j * angle) * (points[:, 0] + 1j * points[:, 1]) * scales[:, None] / _BIN
    # A direction is listed under its own key and the nearer neighbour, since edges are noisy.
    position = (np.arctan2(points[:, 3], points[:, 2]) + angle) * (_DIRECTIONS / np.pi) - 0.5
    keys = (np.floor(position).astype(np.int64) + np.arange(2)[:, None, None]) % _DIRECTIONS
    weights = np.stack([1 - position % 1, position % 1])[:, None]
    columns = np.broadcast_arrays(keys, offsets, np.arange(len(scales))[:, None], weights)
    keys, offsets, planes, weights = (column.ravel() for column in columns)
    shifts = np.column_stack([offsets.real, offsets.imag])
    bins = empty_accumulator(len(scales), *(math.ceil(side / _BIN) for side in shape))
    cast(VoteTable.build(keys, _DIRECTIONS, shifts, planes, weights), voters, bins)
    peaks, votes = strongest(bins, 0.04 * len(points), budget, sigma=0.65)
    log_scales = np.log(scales)[peaks[:, 2].astype(int)]
    return np.column_stack([peaks[:, :2] * _BIN, np.full(len(peaks), angle), log_scales, votes])
