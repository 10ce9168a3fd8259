"""The Hough transform for straight lines."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.boxes import wrapped
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    LANES,
    WIDE,
    lane_bits,
    lane_index,
    lane_numbers,
    load,
    load_wide,
    lowest_bit,
    peek,
    poke,
    splat,
    total,
    where,
)
from partwise.features.edges import find_edges
from partwise.imaging.decode import as_image
from partwise.imaging.filters import as_grey
from partwise.methods.shapes.segments import FRAME, trace_segments
from partwise.search.voting import empty_accumulator, strongest

_SECTORS = 16  # of half a turn; one more holds the pixels whose direction is unclear
_WINDOW = 2  # pixels around one, whose edges tell its direction
_LEAST_NEIGHBOURS = 2
_LEAST_COHERENCE = 0.3  # of their second moments
_DOUBT = math.radians(18)  # of that direction
_BOTH_SIDES = 9.0  # pixels; a thin stroke has an edge on each side


@dataclass(frozen=True, eq=False)
class Lines:
    """Lines ``x cos(theta) + y sin(theta) = rho``, best first. They unpack to the first three.

    Attributes
    ----------
    rhos : (n,) floats
        In pixels.
    thetas : (n,) floats
        From 0 to 180 degrees.
    votes : (n,) floats
        The pixels along each line that no better one took.
    ends : (n, 2, 2) floats
        The ``x, y`` at which those pixels start and stop, without lone ones far beyond.

    Examples
    --------
    >>> sorted(pw.hough_lines(np.eye(100)).ends[0].round(1).tolist())
    [[0.5, 0.5], [99.5, 99.5]]
    """

    rhos: Doubles
    thetas: Doubles
    votes: Doubles
    ends: Doubles

    def __iter__(self) -> Iterator[Doubles]:
        return iter((self.rhos, self.thetas, self.votes))


@step
def _sector(cosine: float, sine: float) -> int:
    """Of the angle whose double has this direction. A square's rim stands in for the circle."""
    eighths = sine / cosine + (4 if cosine < 0 else 0) if abs(cosine) > abs(sine) else 0.0
    if abs(cosine) <= abs(sine):
        eighths = (2 if sine > 0 else 6) - cosine / sine
    return int((eighths + 8) * (_SECTORS / 8) + 0.5) % _SECTORS


@kernel
def _list_pixels(marks: NDArray[np.uint8], places: Ints, sectors: Ints) -> None:
    """Each pixel's flat index, and the sector of its normal by the moments of its neighbours."""
    height, width = marks.shape
    in_window = where(lane_numbers() < 2 * _WINDOW + 1, 1, 0)
    dx = (lane_numbers() - _WINDOW) * in_window
    listed = 0
    for block in range(FRAME * width, (height - FRAME) * width, WIDE):
        pixels = lane_bits(load_wide(marks, block) > 0)
        while pixels:
            at = block + lowest_bit(pixels)
            pixels &= pixels - 1
            count = by_y = by_square = splat(0)
            for dy in range(-_WINDOW, _WINDOW + 1):
                row = load(marks, at + dy * width - _WINDOW)
                count, by_y, by_square = count + row, by_y + dy * row, by_square + dy * dy * row
            xx, xy, yy = total(count * dx * dx), total(by_y * dx), total(by_square * in_window)
            is_clear = (xx - yy) ** 2 + 4 * xy * xy > (_LEAST_COHERENCE * (xx + yy)) ** 2
            is_clear &= total(count * in_window) > _LEAST_NEIGHBOURS
            poke(places, listed, at)
            poke(sectors, listed, _sector(yy - xx, -2 * xy) if is_clear else _SECTORS)
            listed += 1


@kernel
def _sort_voters(places: Ints, sectors: Ints, shape: Ints, cursors: Ints, out: Floats) -> None:
    """Each pixel's ``x, y`` from the map's middle, in the run of its sector."""
    height, width = peek(shape, 0), peek(shape, 1)
    for pixel in range(len(places)):
        at = peek(cursors, peek(sectors, pixel))
        poke(cursors, peek(sectors, pixel), at + 1)
        y = int((peek(places, pixel) + 0.5) * (1 / width))
        poke(out, 2 * at, peek(places, pixel) - y * width - width // 2)
        poke(out, 2 * at + 1, y - height // 2)


@kernel
def _vote(voters: Floats, ends: Ints, wanted: Bools, normals: Floats, bins: Floats) -> None:
    """Lanes are angles, since pixels of one line would vote for one bin and wait for each other.

    ``normals`` has each angle's cosine and sine, and the bin of its line through 0.
    """
    angles = normals.shape[1]
    for at in range(0, angles, LANES):
        cosines, sines = load(normals, at), load(normals, angles + at)
        origins = load(normals, 2 * angles + at)
        start = (at + 1) * bins.shape[2]
        for sector in range(len(ends)):
            if wanted[sector, at // LANES]:
                for voter in range(peek(ends, sector - 1) if sector else 0, peek(ends, sector)):
                    x, y = peek(voters, 2 * voter), peek(voters, 2 * voter + 1)
                    places = x * cosines + y * sines + origins
                    for lane in range(LANES):
                        place = start + lane_index(places, lane)
                        poke(bins, place, peek(bins, place) + np.float32(1))


def _voters(marks: NDArray[np.uint8]) -> tuple[Floats, Ints]:
    """Rows of ``x, y`` by sector, and where each sector ends."""
    places, sectors = np.empty((2, np.count_nonzero(marks)), np.int64)
    _list_pixels(marks, places, sectors)
    counts = np.bincount(sectors, minlength=_SECTORS + 1)
    cursors = np.cumsum(counts) - counts
    voters = np.empty((len(places), 2), np.float32)
    _sort_voters(places, sectors, np.array(marks.shape), cursors, voters)
    return voters, cursors


def _peaks(
    marks: NDArray[np.uint8], least: float, rho_step: float, count: int, every_angle: bool
) -> Doubles:
    """Rows of ``rho`` from the middle pixel, and ``theta`` in radians, best first."""
    half = math.ceil(math.hypot(*marks.shape) / 2 / rho_step) + 1
    # One angle more at each end lets lines at 0 and 180 degrees compete as neighbours.
    rows = np.arange(math.ceil((count + 2) / LANES) * LANES)
    thetas = (rows - 1) * (np.pi / count)
    bins = empty_accumulator(1, len(rows), 2 * half + 1)
    origins = rows % LANES * bins.shape[2] + half + 1.5
    normals = [np.cos(thetas) / rho_step, np.sin(thetas) / rho_step, origins]
    middles = thetas.reshape(-1, LANES).mean(axis=1)
    gaps = np.abs(wrapped(np.arange(_SECTORS + 1)[:, None] * np.pi / _SECTORS - middles, np.pi))
    wanted = (gaps < _DOUBT + (LANES - 1) / 2 * np.pi / count) | every_angle
    wanted[_SECTORS] = True
    _vote(*_voters(marks), wanted, np.array(normals, np.float32), bins)
    peaks, _ = strongest(bins, least)
    peaks = peaks[(peaks[:, 1] > 1) & (peaks[:, 1] <= count + 1)]
    return np.column_stack(
        [(peaks[:, 0] - 0.5 - half) * rho_step, (peaks[:, 1] - 1.5) * np.pi / count]
    )


def hough_lines(
    edges: NDArray[Any],
    *,
    min_votes: int = 50,
    rho_step: float = 1.0,
    theta_step: float = 1.0,
    max_lines: int | None = None,
    width: float = 4.0,
    every_angle: bool = False,
) -> Lines:
    """Let the non-zero pixels of an edge map vote for the lines through their centres.

    The accumulator's peaks are then fitted to their pixels, best first. Each takes those pixels
    from the rest, so one line is found once.

    Parameters
    ----------
    edges : (height, width) array
    min_votes : int, default 50
        The fewest pixels of a line.
    rho_step, theta_step : float, default 1
        The size of the accumulator's bins, in pixels and in degrees.
    max_lines : int, optional
        Keep only so many of the best. Default: all.
    width : float, default 4
        Of the band around a line whose pixels belong to it.
    every_angle : bool, default False
        Every pixel votes at every angle, as in the paper. By default, one whose neighbours show
        its direction votes near that alone, which is faster.

    Returns
    -------
    Lines

    References
    ----------
    Duda and Hart, "Use of the Hough Transformation to Detect Lines and Curves in Pictures",
    CACM 15(1), 1972.

    Examples
    --------
    >>> pw.hough_lines(np.eye(100)).thetas.round()
    array([135.])
    """
    require(np.ndim(edges) == 2, f"An edge map has shape (height, width), not {np.shape(edges)}.")
    require(
        rho_step > 0 and 0 < theta_step <= 90 and (max_lines is None or max_lines >= 1),
        "Steps and max_lines must be positive, and theta_step at most 90.",
    )
    require(1 <= width <= 100, f"width is {width}, but it must lie between 1 and 100 pixels.")
    marks = np.zeros(np.add(np.shape(edges), 2 * FRAME), np.uint8)
    np.not_equal(edges, 0, out=marks[FRAME:-FRAME, FRAME:-FRAME].view(bool))
    least = max(min_votes, 2)
    peaks = _peaks(marks, least - 0.5, rho_step, round(180 / theta_step), every_angle)
    segments = trace_segments(marks, peaks, least, width, rho_step)
    segments = segments[np.argsort(-segments[:, 4], kind="stable")[:max_lines]]
    ends = segments[:, :4].reshape(-1, 2, 2) + (0.5 - FRAME)
    along = ends[:, 1] - ends[:, 0]
    thetas = np.arctan2(along[:, 0], -along[:, 1]).round(9) % round(np.pi, 9)
    rhos = ends[:, 0, 0] * np.cos(thetas) + ends[:, 0, 1] * np.sin(thetas)
    return Lines(rhos, np.degrees(thetas), segments[:, 4], ends)


def find_lines(image: ImageLike, **options: Any) -> Lines:
    """Run `hough_lines` on the edges of a picture. The two sides of a thin stroke are one line.

    Parameters
    ----------
    image : path, PIL image or array
    **options
        For `hough_lines`.

    Returns
    -------
    Lines

    Examples
    --------
    >>> len(pw.find_lines(np.pad(np.ones((80, 100)), 20)).rhos)
    4
    """
    edges = find_edges(as_grey(as_image(image)), contrast=0.04).lookup >= 0
    return hough_lines(edges, **{"width": _BOTH_SIDES, **options})
