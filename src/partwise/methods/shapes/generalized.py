"""Ballard's generalized Hough transform, over rotation and scale, from coarse to fine."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import bounds
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.core.workers import parallel_map
from partwise.detect.options import check_angles
from partwise.detect.reach import tail_passes
from partwise.features.edges import Edges, find_edges
from partwise.imaging.decode import as_image
from partwise.imaging.filters import as_grey, blur
from partwise.imaging.octaves import Octaves
from partwise.methods.shapes.alignment import align
from partwise.methods.shapes.matches import Matches, check_request
from partwise.search.voting import Voters, VoteTable, cast, empty_accumulator, strongest

_COARSE_RADIUS = 26  # of the shape, in the pixels in which it is voted for
_FINE_RADIUS = 100  # and the most in which it is verified
_BIN = 2.0  # coarse pixels
_DIRECTIONS = 16  # in half a turn
_VOTING_POINTS, _FINE_POINTS = 72, 600
_ANGLE_STEP, _SCALE_STEP, _BAND = 7.5, 1.13, 1.7
_CANDIDATES = 200  # at the least; larger pictures get more, and so do crowded ones
_LEAST_SHARE = 0.3  # of the outline; clutter follows less by chance, so it is no sign of a crowd
_GROWTH = 3  # of the candidates, from one round to the next
_SAME_PLACE = 1.0  # a blur in coarse pixels
_TOLERANCE = 1.5  # pixels between the outline and an edge that counts as found
_MIN_POINTS = 12
_CROWD, _LONE_EDGE = 3.0, 0.13  # a blur in coarse pixels, and what it makes of one edge


@dataclass(frozen=True)
class _Outline:
    """Rows of (x, y, normal x, normal y) about the shape's own middle, in the template's pixels."""

    fine: Floats
    coarse: Floats

    @property
    def radius(self) -> float:
        return float(np.hypot(self.fine[:, 0], self.fine[:, 1]).max())


def match_shape(
    template: ImageLike,
    image: ImageLike,
    *,
    angles: tuple[float, float] = (-180, 180),
    scales: tuple[float, float] = (0.75, 1.35),
    threshold: float = 0.6,
    max_matches: int | None = None,
    jobs: int | None = None,
) -> Matches:
    """Find every place where the template's edges appear, light on dark or dark on light.

    The R-table lists, for each edge direction, the offsets ``r`` from the outline to its middle.
    An edge at ``p`` votes for ``p + s R(a) r`` at each angle ``a`` and scale ``s``. The best peaks
    are then fitted to the full picture's edges. A score is the share of the outline that has a
    parallel edge within 1.5 pixels. ``angles=(0, 0), scales=(1, 1)`` is Ballard's plain transform.

    References
    ----------
    Ballard, "Generalizing the Hough Transform to Detect Arbitrary Shapes", Pattern Recognition
    13(2), 1981.
    """
    check_angles(angles)
    check_request(scales, threshold, max_matches)
    picture = Octaves(as_grey(as_image(template))[None])
    size = picture.width, picture.height
    outline, middle = _trace(picture)
    poses, scores = _search(outline, image, angles, scales, threshold, jobs)
    turn, scale = np.exp(1j * poses[:, 2]), np.exp(poses[:, 3])
    centre = scale * turn * complex(*(np.divide(size, 2) - middle))
    degrees = 180 - (180 + np.degrees(poses[:, 2])) % 360
    matches = Matches(
        poses[:, :2] + np.column_stack([centre.real, centre.imag]), degrees, scale, scores, size
    )
    box = bounds(outline.fine[None, :, :2] + middle - np.divide(size, 2))[0]
    box += 0.1 * outline.radius * np.array([-1, -1, 1, 1])  # so that a thin shape has an area
    return matches[scores >= threshold].distinct(box, max_iou=0.5)[:max_matches]


def find_circles(
    image: ImageLike,
    radii: tuple[float, float],
    *,
    threshold: float = 0.6,
    max_matches: int | None = None,
    jobs: int | None = None,
) -> Matches:
    """The Hough transform for circles: each edge votes a radius along its normal, both ways.

    The matches' ``scales`` are the radii in pixels, and their scores the share of the circle found.

    References
    ----------
    Kimme, Ballard and Sklansky, "Finding Circles by an Array of Accumulators", CACM 18(2), 1975.
    """
    require(
        np.shape(radii) == (2,) and 3 <= radii[0] <= radii[1],
        f"radii is {radii}, but two of 3 px or more are needed, the smaller first.",
    )
    check_request(radii, threshold, max_matches)
    turn = np.linspace(0, 2 * np.pi, 2 * _VOTING_POINTS, endpoint=False)
    ring = np.column_stack([np.cos(turn), np.sin(turn)] * 2).astype(np.float32)
    poses, scores = _search(_Outline(ring, ring), image, (0, 0), radii, threshold, jobs)
    matches = Matches(poses[:, :2], np.zeros(len(poses)), np.exp(poses[:, 3]), scores, (2, 2))
    return matches[scores >= threshold].distinct(np.array([-1.0, -1, 1, 1]), max_iou=0.6)[
        :max_matches
    ]


def _edge_rows(picture: Octaves, zoom: float) -> Floats:
    height, width = (max(round(side * zoom), 1) for side in (picture.height, picture.width))
    rows = find_edges(picture.resize(zoom, height, width)[0], contrast=0.04).rows
    rows[:, :2] /= zoom
    return rows


def _trace(template: Octaves) -> tuple[_Outline, Doubles]:
    fine = _edge_rows(template, min(1, 2 * _FINE_RADIUS / min(template.width, template.height)))
    require(
        len(fine) >= _MIN_POINTS,
        "The template has next to no edges. It needs a shape that stands out from its background, "
        "with a few pixels of margin.",
    )
    middle = (fine[:, :2].min(axis=0) + fine[:, :2].max(axis=0)) / 2
    coarse = _edge_rows(
        template, min(1, _COARSE_RADIUS / np.linalg.norm(fine[:, :2] - middle, axis=1).max())
    )
    coarse = coarse if len(coarse) >= _MIN_POINTS else fine.copy()
    fine[:, :2] -= middle
    coarse[:, :2] -= middle
    return _Outline(_thinned(fine, _FINE_POINTS), coarse), middle.astype(np.float64)


def _thinned(rows: Floats, count: int) -> Floats:
    """An even choice of rows, in order round the middle."""
    order = np.argsort(np.arctan2(rows[:, 1], rows[:, 0]), kind="stable")
    return rows[order[np.linspace(0, len(rows), min(count, len(rows)), endpoint=False).astype(int)]]


def _search(
    outline: _Outline,
    image: ImageLike,
    angles: tuple[float, float],
    scales: tuple[float, float],
    threshold: float,
    jobs: int | None,
) -> tuple[Doubles, Doubles]:
    """Rows of (x, y, radians towards y, log scale), and their scores."""
    picture = Octaves(as_grey(as_image(image))[None])
    low, high = scales
    high = max(low, min(high, math.hypot(picture.width, picture.height) / outline.radius))
    bands = np.geomspace(low, high, max(math.ceil(math.log(high / low, _BAND)), 1) + 1)
    whole_turn = angles[1] - angles[0] == 360
    first, last = np.radians([-angles[1], -angles[0]])
    turns = np.linspace(first, last, math.ceil((angles[1] - angles[0]) / _ANGLE_STEP) + 1)[
        : -1 if whole_turn else None
    ]
    limits = np.array(
        [
            [-np.inf, -np.inf, first, math.log(scales[0])],
            [np.inf, np.inf, last, math.log(scales[1])],
        ]
    )
    limits[:, 2] += np.array([-np.pi, np.pi]) * whole_turn
    found = [
        _search_band(outline, picture, turns, band, limits, threshold, jobs)
        for band in pairwise(bands.tolist())
    ]
    return np.concatenate([poses for poses, _ in found]), np.concatenate(
        [scores for _, scores in found]
    )


def _search_band(
    outline: _Outline,
    picture: Octaves,
    turns: Doubles,
    band: tuple[float, float],
    limits: Doubles,
    threshold: float,
    jobs: int | None,
) -> tuple[Doubles, Doubles]:
    def at_zoom(zoom: float) -> tuple[Edges, Doubles, Doubles]:
        height, width = (max(round(side * zoom), 1) for side in (picture.height, picture.width))
        factor, shift = np.array([zoom, zoom, 1, 1]), np.array([0, 0, 0, math.log(zoom)])
        return find_edges(picture.resize(zoom, height, width)[0]), factor, shift

    radius = outline.radius * math.sqrt(band[0] * band[1])
    zoom = min(_COARSE_RADIUS / radius, 2)
    edges, factor, shift = at_zoom(zoom)
    scales = zoom * np.geomspace(*band, math.ceil(math.log(band[1] / band[0], _SCALE_STEP)) + 1)
    wanted = max(_CANDIDATES, edges.lookup.size // 150)
    # Where edges crowd, each counts for less, or every texture would outvote the shape.
    present = edges.lookup >= 0
    weights = _LONE_EDGE / blur(present.astype(np.float32), _CROWD)[present]
    voters = Voters.build(_direction_keys(edges.directions), edges.points / _BIN, weights=weights)
    coarse = _thinned(outline.coarse, _VOTING_POINTS)
    fine_zoom = min(_FINE_RADIUS / radius, max(1, 0.5 * zoom))
    fine_edges, fine_factor, fine_shift = at_zoom(fine_zoom)
    reach = max(1.5 * fine_zoom / zoom, 2)
    reaches = reach, (reach + 1) / 2, _TOLERANCE, 1, _TOLERANCE
    known = np.zeros(edges.lookup.shape, np.float32)  # above 0 near the matches so far
    while True:
        vote = partial(_vote, coarse, voters, edges.lookup.shape, scales, wanted)
        peaks = np.concatenate(list(parallel_map(vote, turns.tolist(), jobs)))
        poses = peaks[np.argsort(-peaks[:, 4], kind="stable")[: 2 * wanted], :4]
        poses, shares = align(coarse, poses, edges, (2.5, 1.5, 0.8), limits * factor + shift, jobs)
        poses = (poses - shift) / factor
        # Many peaks have slid to one pose; it is verified once.
        _, first_peaks, pose_of_peak = np.unique(
            np.round(poses * [zoom / 2, zoom / 2, 15, 15]),
            axis=0,
            return_index=True,
            return_inverse=True,
        )
        pose_of_peak = pose_of_peak.ravel()
        ranked = np.argsort(-shares, kind="stable")
        distinct = ranked[np.sort(np.unique(pose_of_peak[ranked], return_index=True)[1])]
        verified = distinct[: wanted // 3]
        starts, fine_limits = (
            rows * fine_factor + fine_shift for rows in (poses[verified], limits)
        )
        found, scores = align(outline.fine, starts, fine_edges, reaches, fine_limits, jobs)
        passes = scores >= max(threshold, _LEAST_SHARE)
        peak_passes = np.zeros(len(poses), bool)
        peak_passes[first_peaks[pose_of_peak[verified]]] = passes
        more_to_verify = len(verified) < len(distinct) and tail_passes(passes)
        more_to_align = len(poses) >= wanted and tail_passes(peak_passes)
        found = (found - fine_shift) / fine_factor
        x, y = (zoom * found[passes, :2]).clip(0, np.subtract(known.shape[::-1], 1)).astype(int).T
        # A crowd fills the candidates to their end. Take more, until they bring no new place.
        if not (more_to_verify or more_to_align) or known[y, x].all():
            return found, scores
        known[y, x] = 1
        known, wanted = blur(known, _SAME_PLACE), _GROWTH * wanted


def _direction_keys(radians: Doubles) -> Ints:
    return np.floor(radians * (_DIRECTIONS / np.pi)).astype(np.int64) % _DIRECTIONS


def _vote(
    outline: Floats,
    voters: Voters,
    shape: tuple[int, ...],
    scales: Doubles,
    wanted: int,
    angle: float,
) -> Doubles:
    """The peaks of one angle, as rows of (x, y, angle, log scale, votes)."""
    offsets = -np.exp(1j * angle) * (outline[:, 0] + 1j * outline[:, 1]) * scales[:, None] / _BIN
    # A direction is listed under its own key and the nearer neighbour, since edges are noisy.
    position = (np.arctan2(outline[:, 3], outline[:, 2]) + angle) * (_DIRECTIONS / np.pi) - 0.5
    keys = (np.floor(position).astype(np.int64) + np.arange(2)[:, None, None]) % _DIRECTIONS
    weights = np.stack([1 - position % 1, position % 1])[:, None]
    keys, offsets, planes, weights = (
        own.ravel()
        for own in np.broadcast_arrays(keys, offsets, np.arange(len(scales))[:, None], weights)
    )
    table = VoteTable.build(
        keys, _DIRECTIONS, np.column_stack([offsets.real, offsets.imag]), planes, weights
    )
    bins = empty_accumulator(len(scales), *(math.ceil(side / _BIN) for side in shape))
    cast(table, voters, bins)
    peaks, heights = strongest(bins, 0.04 * len(outline), wanted, sigma=0.65)
    return np.column_stack(
        [
            peaks[:, :2] * _BIN,
            np.full(len(peaks), angle),
            np.log(scales)[peaks[:, 2].astype(int)],
            heights,
        ]
    )
