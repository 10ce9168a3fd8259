"""Ballard's generalized Hough transform, over rotation and scale, from coarse to fine."""

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import bounds
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.detect.options import check_angles
from partwise.imaging.decode import as_image
from partwise.imaging.filters import as_grey
from partwise.imaging.octaves import Octaves
from partwise.methods.shapes.alignment import unexplained
from partwise.methods.shapes.matches import Matches, check_request
from partwise.methods.shapes.pose_search import (
    COARSE_RADIUS,
    FINE_RADIUS,
    VOTING_POINTS,
    PoseSearch,
    ShapeOutline,
    ZoomedEdges,
    thinned,
    zoom_poses,
)

_MIN_POINTS = 12  # of an outline
_FINE_POINTS = 600  # the most that are verified
_TEMPLATE_CONTRAST = 0.04  # of its range of brightness, a pixel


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
    A match is dropped if most of its edges belong to better ones.

    Parameters
    ----------
    template, image : path, PIL image or array
        Every edge of the template counts, so crop it to the shape with a little plain margin.
    angles : (float, float), default (-180, 180)
        The range of rotations in degrees, counter-clockwise as seen.
    scales : (float, float), default (0.75, 1.35)
        The range of sizes, as factors of the template's.
    threshold : float, default 0.6
        The lowest score to report.
    max_matches : int, optional
        Keep only so many of the best. Default: all that reach the threshold.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Returns
    -------
    Matches

    References
    ----------
    Ballard, "Generalizing the Hough Transform to Detect Arbitrary Shapes", Pattern Recognition
    13(2), 1981.

    Examples
    --------
    >>> bar = np.pad(np.ones((20, 40)), 8)
    >>> pw.match_shape(bar, np.pad(bar, 30), angles=(-20, 20))[0].points.round()
    array([[58., 48.]])
    """
    check_angles(angles)
    check_request(scales, threshold, max_matches)
    pattern = _grey(template)
    outline, middle = _trace(pattern)
    centre = np.divide(pattern.size, 2) - middle
    box = bounds(outline.fine[None, :, :2] - centre)[0]
    box += 0.1 * outline.radius * np.array([-1, -1, 1, 1])  # so that a thin shape has an area
    search = PoseSearch(outline, _grey(image), angles, scales, threshold, jobs)
    return _matches(search, complex(*centre), pattern.size, box, max_iou=0.5)[:max_matches]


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

    Parameters
    ----------
    image : path, PIL image or array
    radii : (float, float)
        The smallest and the largest, in pixels.
    threshold : float, default 0.6
        The lowest score to report.
    max_matches : int, optional
        Keep only so many of the best. Default: all that reach the threshold.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Returns
    -------
    Matches

    References
    ----------
    Kimme, Ballard and Sklansky, "Finding Circles by an Array of Accumulators", CACM 18(2), 1975.

    Examples
    --------
    >>> disc = np.hypot(*(np.indices((80, 80)) - 39.5)) < 20
    >>> pw.find_circles(disc, (10, 30)).scales.round()
    array([20.])
    """
    require(
        np.shape(radii) == (2,) and 3 <= radii[0] <= radii[1],
        f"radii is {radii}, but two of 3 px or more are needed, the smaller first.",
    )
    check_request(radii, threshold, max_matches)
    turn = np.linspace(0, 2 * np.pi, 2 * VOTING_POINTS, endpoint=False)
    ring = np.column_stack([np.cos(turn), np.sin(turn)] * 2).astype(np.float32)
    search = PoseSearch(ShapeOutline(ring, ring), _grey(image), (0, 0), radii, threshold, jobs)
    return _matches(search, 0, (2, 2), np.array([-1.0, -1, 1, 1]), max_iou=0.6)[:max_matches]


def _grey(image: ImageLike) -> Octaves:
    return Octaves(as_grey(as_image(image))[None])


def _matches(
    search: PoseSearch, centre: complex, size: tuple[int, int], box: Doubles, max_iou: float
) -> Matches:
    """``centre`` is the template's, from the outline's middle. ``box`` bounds the shape."""
    poses, scores, (edges, zoom) = search.run()
    scales = np.exp(poses[:, 3])
    shifts = scales * np.exp(1j * poses[:, 2]) * centre
    points = poses[:, :2] + np.column_stack([shifts.real, shifts.imag])
    degrees = 180 - (180 + np.degrees(poses[:, 2])) % 360
    matches = Matches(points, degrees, scales, scores, size)
    rows = matches._distinct_rows(box, max_iou)
    kept = unexplained(search.outline.fine, zoom_poses(poses[rows], zoom), scores[rows], edges)
    return matches[rows[kept]]


def _edge_rows(template: Octaves, zoom: float) -> Floats:
    level = ZoomedEdges.of(template, min(zoom, 1), contrast=_TEMPLATE_CONTRAST)
    rows = level.edges.rows
    rows[:, :2] /= level.zoom
    return rows


def _trace(template: Octaves) -> tuple[ShapeOutline, Doubles]:
    """The template's outline, and where its middle lies."""
    fine = _edge_rows(template, 2 * FINE_RADIUS / min(template.width, template.height))
    require(
        len(fine) >= _MIN_POINTS,
        "The template has next to no edges. It needs a shape that stands out from its background, "
        "with a few pixels of margin.",
    )
    middle = (fine[:, :2].min(axis=0) + fine[:, :2].max(axis=0)) / 2
    radius = np.linalg.norm(fine[:, :2] - middle, axis=1).max()
    coarse = _edge_rows(template, COARSE_RADIUS / radius)
    if len(coarse) < _MIN_POINTS:
        coarse = fine.copy()
    fine[:, :2] -= middle
    coarse[:, :2] -= middle
    return ShapeOutline(thinned(fine, _FINE_POINTS), coarse), middle.astype(np.float64)
