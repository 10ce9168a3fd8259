"""The Hough transform for circles: first their centres, then the radii around each."""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import LANES, lane_bits, load, lowest_bit, peek, poke, sqrt, store
from partwise.core.workers import parallel_map
from partwise.features.edges import Edges
from partwise.imaging.filters import as_grey, blur
from partwise.imaging.tiling import Piece
from partwise.methods.shapes.alignment import TOLERANCE, pose_limits
from partwise.methods.shapes.judging import (
    LEAST_SHARE,
    USUAL_THRESHOLD,
    Footprint,
    Sightings,
    judge,
)
from partwise.methods.shapes.matches import Matches, check_request, searched_planes
from partwise.methods.shapes.outline import Outline
from partwise.methods.shapes.views_of_edges import EdgeSource, in_tile
from partwise.search.voting import cast_rays, empty_accumulator, strongest

_BAND = 3.0  # the ratio of radii that one zoom of the picture serves
_WORKING_RADII = 9, 48  # the least and the most, of a band's smallest circle
_SIGMAS = (9, 14), (0.6, 1.0)  # by that radius, since blur closes the gaps between small discs
_BINS_A_RADIUS = 7
_CROWD_BLUR = 3.0  # bins
_CLUTTER_MARGIN = 0.3  # times the root of the votes around a peak
_STRIP = 8  # pixels of a row, by which its edges are indexed
_REACHES = 2 * TOLERANCE, TOLERANCE, TOLERANCE, TOLERANCE  # of the rounds of the fit
_POINTS = 48  # of the outline
_USUAL_RADIUS = 20  # pixels, at which the outline's pieces are counted
_CENTRE_BLUR = 0.8  # bins
_LEAST_VOTES = 0.02  # of a centre, for each pixel of the smallest circumference
_RADIAL = math.cos(math.radians(18))
_LEAST_ARC = 0.25  # of a circumference, that edges must cover for a radius to be tried
_SAME_CIRCLE = 3.2  # pixels between two circles, up to which they are the sides of one line
_SAME_SHARE = 0.06  # or this share of the radius
_MOST_SHARED = 0.6  # of a disc, that may lie in a better one whose rim it comes near


@kernel
def _index_strips(edges: Floats, starts: Ints, columns: Floats) -> None:
    """The first edge of each strip of each row, and the edges' four columns apart."""
    count, cell = len(edges), 0
    for edge in range(count):
        own_cell = (
            int(peek(edges, 4 * edge + 1)) * starts.shape[1] + int(peek(edges, 4 * edge)) // _STRIP
        )
        while cell <= own_cell:
            poke(starts, cell, edge)
            cell += 1
        for field in range(4):
            poke(columns, field * columns.shape[1] + edge, peek(edges, 4 * edge + field))
    for rest in range(cell, starts.size):
        poke(starts, rest, count)


@step
def _count_distances(
    columns: Floats, starts: Ints, x0: float, y0: float, least: float, most: float, counts: Floats
) -> None:
    """Of the edges whose normals point at a centre. ``counts`` ends in a scratch of one lane."""
    height, strips = starts.shape
    pitch, scratch = columns.shape[1], len(counts) - LANES
    left = min(max(int(x0 - most) // _STRIP, 0), strips - 1)
    right = min(max(int(x0 + most) // _STRIP + 1, 0), strips - 1)
    for row in range(max(int(y0 - most), 0), min(int(y0 + most) + 1, height)):
        last = peek(starts, row * strips + right)
        for edge in range(peek(starts, row * strips + left), last, LANES):
            dx, dy = load(columns, edge) - x0, load(columns, pitch + edge) - y0
            along = dx * load(columns, 2 * pitch + edge) + dy * load(columns, 3 * pitch + edge)
            square = dx * dx + dy * dy
            hits = lane_bits(along * along > _RADIAL**2 * square) & (
                (1 << min(last - edge, LANES)) - 1
            )
            hits &= lane_bits(square < most * most) & lane_bits(square > least * least)
            if hits:
                store(counts, scratch, sqrt(square))
            while hits:
                distance = peek(counts, scratch + lowest_bit(hits))
                hits &= hits - 1
                below = int(distance)
                poke(counts, below, peek(counts, below) + below + 1 - distance)
                poke(counts, below + 1, peek(counts, below + 1) + distance - below)


@kernel
def _find_radii(
    columns: Floats,
    starts: Ints,
    centres: Doubles,
    least: float,
    most: float,
    counts: Floats,
    out: Doubles,
) -> int:
    """Poses of circles, at each distance from which many edges point at a centre."""
    found = 0
    for centre in range(len(centres)):
        x0, y0 = peek(centres, 3 * centre), peek(centres, 3 * centre + 1)
        for radius in range(len(counts)):
            poke(counts, radius, 0)
        _count_distances(columns, starts, x0, y0, least - 2, most + 2, counts)
        for radius in range(max(round(least) - 1, 1), round(most) + 2):
            before, here, after = (
                peek(counts, radius - 1),
                peek(counts, radius),
                peek(counts, radius + 1),
            )
            is_long = before + here + after > _LEAST_ARC * math.tau * radius
            if is_long and here > before and here >= after and found < len(out):
                poke(out, 4 * found, x0)
                poke(out, 4 * found + 1, y0)
                poke(out, 4 * found + 2, 0)
                poke(
                    out,
                    4 * found + 3,
                    math.log(radius + (after - before) / (before + here + after)),
                )
                found += 1
    return found


@functools.cache
def _unit_circle() -> tuple[Outline, Footprint]:
    turn = np.linspace(0, math.tau, _POINTS, endpoint=False)
    ring = np.column_stack([np.cos(turn), np.sin(turn)] * 2).astype(np.float32)
    radius, middle = 64, 128  # of the maps
    beyond = np.hypot(*(np.indices((2 * middle, 2 * middle), np.float32) + 0.5 - middle)) - radius
    footprint = Footprint(np.abs(beyond), beyond.clip(0), np.array([middle, middle, radius], float))
    return Outline.of(ring, _POINTS, _USUAL_RADIUS).loosened(), footprint


def _centres(edges: Edges, least: float, most: float) -> Doubles:
    """Each edge votes along its normal, both ways. Clutter raises the votes that a peak needs."""
    side = max(least / _BINS_A_RADIUS, 1)
    bins = empty_accumulator(1, *(math.ceil(length / side) for length in edges.lookup.shape))
    cast_rays(edges.rows, side, least, most, bins)
    crowding = blur(bins[0], _CROWD_BLUR)
    excess = blur(bins[0], _CENTRE_BLUR) - crowding - _CLUTTER_MARGIN * np.sqrt(crowding)
    return side * strongest(excess[None], _LEAST_VOTES * math.tau * least)[0]


def _start_poses(edges: Edges, least: float, most: float) -> Doubles:
    """Radii are in the edges' pixels."""
    centres = _centres(edges, least, most)
    height, width = edges.lookup.shape
    starts = np.empty((height, width // _STRIP + 2), np.int64)
    columns = np.zeros((4, len(edges.rows) + LANES), np.float32)
    _index_strips(edges.rows, starts, columns)
    poses = np.empty((len(centres) * (int(most - least) // 2 + 3), 4))
    counts = np.empty(int(most) + 6 + LANES, np.float32)
    return poses[: _find_radii(columns, starts, centres, least, most, counts, poses)]


def _search(source: EdgeSource, task: tuple[tuple[float, float], Piece]) -> Sightings:
    radii, tile = task
    outline, _ = _unit_circle()
    zoom = _zoom(radii)
    level = source.edges(tile.box, zoom, round(float(np.interp(zoom * radii[0], *_SIGMAS)), 1))
    starts = level.outward(_start_poses(level.edges, *(level.zoom * radius for radius in radii)))
    limits = pose_limits((0, 0), radii)
    poses, signs = level.fit(outline, starts, _REACHES, limits, LEAST_SHARE)
    kept = (outline.shares(signs) >= LEAST_SHARE) & in_tile(poses, tile, source.picture.size)
    return Sightings.at(outline, poses[kept], signs[kept], level)


def _zoom(radii: tuple[float, float]) -> float:
    return float(np.clip(radii[0], *_WORKING_RADII)) / radii[0]


def _are_one_circle(poses: Doubles, pairs: Ints, shared: Doubles) -> Bools:
    """A ring's two circles are none, and neither is a small hole in a large disc."""
    first, second = poses[pairs.T]
    radii = np.exp([first[:, 3], second[:, 3]])
    apart = np.hypot(*(first - second)[:, :2].T)
    clearance = np.ptp(radii, axis=0) - apart
    is_inside = clearance > np.maximum(_SAME_CIRCLE, _SAME_SHARE * radii.min(axis=0))
    return (shared > _MOST_SHARED) & ~is_inside


def check_radii(radii: tuple[float, float]) -> None:
    require(
        np.shape(radii) == (2,) and 3 <= radii[0] <= radii[1] < math.inf,
        f"radii is {radii}, but two of 3 px or more are needed, the smaller first.",
    )


def find_circles(
    image: ImageLike,
    radii: tuple[float, float],
    *,
    threshold: float = USUAL_THRESHOLD,
    max_matches: int | None = None,
    region: Sequence[float] | None = None,
    jobs: int | None = None,
) -> Matches:
    """Find circles, light or dark, that may touch or lie in each other.

    Each edge votes for the centres along its normal. Around each peak, the distances of the edges
    that point at it give the radii. Those circles are then fitted and scored as shapes are.

    Parameters
    ----------
    image : path, PIL image or array
    radii : (float, float)
        The smallest and the largest, in pixels.
    threshold : float, default 0.6
        The lowest score to report, as for `ShapeMatcher.match`.
    max_matches : int, optional
        Keep only so many of the best. Default: all that reach the threshold.
    region : (x0, y0, x1, y1), optional
        Search this part of the picture alone.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Returns
    -------
    Matches
        Their ``scales`` are the radii in pixels.

    References
    ----------
    Yuen, Princen, Illingworth and Kittler, "Comparative Study of Hough Transform Methods for
    Circle Finding", Image and Vision Computing 8(1), 1990.

    Examples
    --------
    >>> disc = np.hypot(*(np.indices((80, 80)) - 39.5)) < 20
    >>> pw.find_circles(disc, (10, 30)).scales.round()
    array([20.])
    """
    check_radii(radii)
    check_request(threshold, max_matches)
    planes, corner = searched_planes(image, region)
    source = EdgeSource.of(as_grey(planes))
    least = float(radii[0])
    most = max(min(radii[1], math.hypot(*source.picture.size)), least)
    count = max(math.ceil(math.log(most / least, _BAND) - 1e-9), 1)
    bands = pairwise(np.geomspace(least, most, count + 1).tolist())
    tasks = [(band, tile) for band in bands for tile in source.tiles(_zoom(band), band[1])]
    found = Sightings.join(list(parallel_map(functools.partial(_search, source), tasks, jobs)))
    rows, scores = judge(found, *_unit_circle(), np.ones(len(found.poses)), _are_one_circle)
    poses = found.poses[rows]
    matches = Matches(poses[:, :2], np.zeros(len(rows)), np.exp(poses[:, 3]), scores, (2, 2))
    return matches._best(threshold, max_matches, corner)
