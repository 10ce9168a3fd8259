"""Ballard's generalized Hough transform, over rotation and scale, from coarse to fine."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from partwise.core.boxes import wrapped
from partwise.core.dataset import ImageLike
from partwise.core.workers import count_jobs, parallel_map
from partwise.detect.options import check_angles
from partwise.imaging.filters import as_grey
from partwise.methods.shapes.alignment import placed
from partwise.methods.shapes.appearance import preferring_colour
from partwise.methods.shapes.judging import USUAL_THRESHOLD, Sightings, judge
from partwise.methods.shapes.matches import Matches, check_request, check_scales, searched_planes
from partwise.methods.shapes.pose_search import PoseSearch
from partwise.methods.shapes.template_picture import TemplatePicture
from partwise.methods.shapes.tracing import trace
from partwise.methods.shapes.views_of_edges import EdgeSource

_BAND = 1.85  # the ratio of scales that one zoom of the picture serves
_TONE_COST = 0.12  # the share of its outline that a match loses if its inside is quite unlike


class ShapeMatcher:
    """A template, prepared once, whose edges are sought in any number of pictures.

    The R-table lists, for each edge direction, the offsets ``r`` from the outline to its middle.
    An edge at ``p`` votes for ``p + s R(a) r`` at each angle ``a`` and scale ``s``. The peaks are
    then fitted to the full picture's edges. ``angles=(0, 0), scales=(1, 1)`` is Ballard's plain
    transform. Of the equal poses of a symmetric shape, the least turned is reported.

    Parameters
    ----------
    template : path, PIL image or array
        Every edge counts, so crop it to the shape with a little plain margin, or make the rest
        transparent.
    angles : (float, float), default (-180, 180)
        The range of rotations in degrees, counter-clockwise as seen.
    scales : (float, float), default (0.75, 1.35)
        The range of sizes, as factors of the template's.

    References
    ----------
    Ballard, "Generalizing the Hough Transform to Detect Arbitrary Shapes", Pattern Recognition
    13(2), 1981.

    Examples
    --------
    >>> bar = np.pad(np.ones((20, 40)), 8)
    >>> matcher = pw.ShapeMatcher(bar)
    >>> [len(matcher.match(np.tile(bar, (rows, 2)))) for rows in (1, 3)]
    [2, 6]
    """

    def __init__(
        self,
        template: ImageLike,
        *,
        angles: tuple[float, float] = (-180, 180),
        scales: tuple[float, float] = (0.75, 1.35),
    ) -> None:
        check_angles(angles)
        check_scales(scales)
        picture = TemplatePicture(template)
        self._size = picture.size
        self._shape = trace(picture)
        count = max(math.ceil(math.log(scales[1] / scales[0], _BAND)), 1)
        bands = pairwise(np.geomspace(*scales, count + 1).tolist())
        radians = -math.radians(angles[1]), -math.radians(angles[0])
        self._searches = [PoseSearch(self._shape, radians, band) for band in bands]

    def match(
        self,
        image: ImageLike,
        *,
        threshold: float = USUAL_THRESHOLD,
        max_matches: int | None = None,
        region: Sequence[float] | None = None,
        jobs: int | None = None,
    ) -> Matches:
        """Find every place where the template appears, light on dark or dark on light.

        Parameters
        ----------
        image : path, PIL image or array
        threshold : float, default 0.6
            The lowest score to report. 1 is the whole outline, and 0.6 a little more of it than
            clutter explains by chance.
        max_matches : int, optional
            Keep only so many of the best. Default: all that reach the threshold.
        region : (x0, y0, x1, y1), optional
            Search this part of the picture alone.
        jobs : int, optional
            Threads. Default: the cores available to the process.

        Returns
        -------
        Matches

        Examples
        --------
        >>> bar = np.pad(np.ones((20, 40)), 8)
        >>> pw.ShapeMatcher(bar).match(np.pad(bar, 30)).points.round()
        array([[58., 48.]])
        """
        check_request(threshold, max_matches)
        shape = self._shape
        planes, corner = searched_planes(image, region)
        source = EdgeSource.of(as_grey(planes))
        largest = math.hypot(*source.picture.size) / shape.fine.radius
        first, *others = self._searches
        searches = [first, *(search for search in others if search.scales[0] < largest)]
        tiles = [(search, tile) for search in searches for tile in search.tiles(source)]
        jobs_a_tile = max(count_jobs(jobs) // len(tiles), 1)
        found = Sightings.join(
            list(
                parallel_map(lambda task: task[0].search(source, task[1], jobs_a_tile), tiles, jobs)
            )
        )
        correlations, colour_gaps = shape.appearance.compare(planes, found.poses)
        likeness = 1 - _TONE_COST * (1 - np.abs(correlations))
        rows, scores = judge(found, shape.fine, shape.footprint, likeness)
        scores = preferring_colour(scores, colour_gaps[rows], USUAL_THRESHOLD)
        poses = found.poses[rows]
        centres = placed((np.divide(self._size, 2) - shape.middle)[None], poses)[:, 0]
        points = np.column_stack([centres.real, centres.imag])
        degrees = wrapped(-np.degrees(poses[:, 2]))
        matches = Matches(points, degrees, np.exp(poses[:, 3]), scores, self._size)
        return matches._best(threshold, max_matches, corner)


def match_shape(
    template: ImageLike,
    image: ImageLike,
    *,
    angles: tuple[float, float] = (-180, 180),
    scales: tuple[float, float] = (0.75, 1.35),
    threshold: float = USUAL_THRESHOLD,
    max_matches: int | None = None,
    region: Sequence[float] | None = None,
    jobs: int | None = None,
) -> Matches:
    """Find a template's edges in one picture. For many pictures, keep a `ShapeMatcher`.

    Parameters
    ----------
    template, image : path, PIL image or array
    angles, scales : (float, float), default (-180, 180) and (0.75, 1.35)
        As for `ShapeMatcher`.
    threshold, max_matches, region, jobs
        As for `ShapeMatcher.match`.

    Returns
    -------
    Matches

    Examples
    --------
    >>> bar = np.pad(np.ones((20, 40)), 8)
    >>> pw.match_shape(bar, np.pad(bar, 30), angles=(-20, 20))[0].points.round()
    array([[58., 48.]])
    """
    matcher = ShapeMatcher(template, angles=angles, scales=scales)
    return matcher.match(
        image, threshold=threshold, max_matches=max_matches, region=region, jobs=jobs
    )
