"""The Hough transform for straight lines."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.core.kernel import kernel
from partwise.core.lanes import LANES, load, peek
from partwise.features.edges import find_edges
from partwise.imaging.decode import as_image
from partwise.imaging.filters import as_grey
from partwise.search.voting import deposit, empty_accumulator, strongest


class Lines(NamedTuple):
    """Lines ``x cos(theta) + y sin(theta) = rho``, best first.

    Attributes
    ----------
    rhos : (n,) floats
        In pixels.
    thetas : (n,) floats
        From 0 to 180 degrees.
    votes : (n,) floats

    Examples
    --------
    >>> rhos, thetas, votes = pw.hough_lines(np.eye(100), min_votes=90)
    >>> thetas.round()
    array([135.])
    """

    rhos: Doubles
    thetas: Doubles
    votes: Doubles


@kernel
def _vote(
    xs: Floats,
    ys: Floats,
    weights: Floats,
    cosines: Floats,
    sines: Floats,
    middle: float,
    bins: Floats,
) -> None:
    for row in range(len(cosines)):
        cosine, sine = peek(cosines, row), peek(sines, row)
        start = (row + 1) * bins.shape[2]
        for at in range(0, len(xs), LANES):
            rhos = load(xs, at) * cosine + load(ys, at) * sine + middle
            deposit(bins, start, rhos, weights, at, 1.0)


def hough_lines(
    edges: NDArray[Any],
    *,
    min_votes: int = 50,
    rho_step: float = 1.0,
    theta_step: float = 1.0,
    max_lines: int | None = None,
) -> Lines:
    """Every non-zero pixel of an edge map votes for each line through its centre.

    Parameters
    ----------
    edges : (height, width) array
    min_votes : int, default 50
        Lines are the accumulator's local maxima with at least so many votes.
    rho_step, theta_step : float, default 1
        The size of its bins, in pixels and in degrees.
    max_lines : int, optional
        Keep only so many of the best. Default: all.

    Returns
    -------
    Lines
        Arrays ``rhos``, ``thetas`` and ``votes``, best first.

    References
    ----------
    Duda and Hart, "Use of the Hough Transformation to Detect Lines and Curves in Pictures",
    CACM 15(1), 1972.

    Examples
    --------
    >>> pw.hough_lines(np.eye(100), min_votes=90).thetas.round()
    array([135.])
    """
    require(np.ndim(edges) == 2, f"An edge map has shape (height, width), not {np.shape(edges)}.")
    require(
        rho_step > 0 and 0 < theta_step <= 90 and (max_lines is None or max_lines >= 1),
        "Steps and max_lines must be positive, and theta_step at most 90.",
    )
    height, width = np.shape(edges)
    count = round(180 / theta_step)
    half = math.ceil(math.hypot(height, width) / 2 / rho_step) + 1
    # One angle more at each end lets lines at 0 and 180 degrees compete as neighbours.
    thetas = np.arange(-1, count + 1) * (np.pi / count)
    bins = empty_accumulator(1, len(thetas), 2 * half + 1)
    places = np.flatnonzero(np.asarray(edges) != 0)
    # Neighbours often vote for one bin, and would wait for each other; so lanes are far apart.
    padded = np.append(places, np.full(-len(places) % LANES, -1)).reshape(LANES, -1).T.ravel()
    ys, xs = np.divmod(np.maximum(padded, 0), max(width, 1))
    voters = np.array([xs - width // 2, ys - height // 2, padded >= 0], np.float32)
    normals = (np.array([np.cos(thetas), np.sin(thetas)]) / rho_step).astype(np.float32)
    _vote(voters[0], voters[1], voters[2], normals[0], normals[1], half + 1.5, bins)
    peaks, votes = strongest(bins, max(min_votes, 1) - 0.5)
    rows = peaks[:, 1] - 1.5
    kept = np.flatnonzero((rows > -0.5) & (rows <= count - 0.5))[:max_lines]
    angles = rows[kept] * (np.pi / count)
    middle = (width // 2 + 0.5) * np.cos(angles) + (height // 2 + 0.5) * np.sin(angles)
    rhos = (peaks[kept, 0] - 0.5 - half) * rho_step + middle
    return Lines(np.where(angles < 0, -rhos, rhos), np.degrees(angles) % 180, votes[kept])


def find_lines(image: ImageLike, **options: Any) -> Lines:
    """Run `hough_lines` on the edges of a picture.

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
    >>> len(pw.find_lines(np.pad(np.ones((80, 100)), 20), min_votes=60).rhos)
    4
    """
    return hough_lines(find_edges(as_grey(as_image(image)), contrast=0.04).lookup >= 0, **options)
