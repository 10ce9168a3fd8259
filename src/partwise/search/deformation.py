"""The generalized distance transform: where a part does best, less the cost of getting there."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from partwise.core.arrays import Floats, aligned_empty
from partwise.core.errors import require
from partwise.core.kernel import kernel
from partwise.core.lanes import LANES, load, splat, store, where


@kernel
def _transform_axis(
    scores: Floats, squares: Floats, slopes: Floats, reach: int, best: Floats, moves: Floats
) -> None:
    """Along the second of three axes. The third repeats the costs, which are one for each part."""
    outer, length, inner = scores.shape
    for line in range(outer * length):
        here = line % length
        first, last = max(-reach, -here), min(reach, length - 1 - here)
        for lane in range(0, inner, LANES):
            at = line * inner + lane
            part = lane % len(squares)
            square, slope = load(squares, part), load(slopes, part)
            top = splat(-np.inf)
            chosen = splat(0)
            for move in range(first, last + 1):
                score = load(scores, at + move * inner) - (square * move + slope) * move
                chosen = where(score > top, move, chosen)
                top = where(score > top, score, top)
            store(best, at, top)
            store(moves, at, chosen)


def distance_transform(
    scores: ArrayLike, costs: ArrayLike, reach: int | None = None
) -> tuple[Floats, NDArray[np.int64]]:
    """Spread each part's scores to the places from which it can be reached.

    ``best[y, x, k] = max_{dy, dx} scores[y + dy, x + dx, k] - costs[k] . (dx^2, dx, dy^2, dy)``

    The cost is a sum over the axes, so rows and columns are done in turn, eight parts at a time.
    No move is tried whose cost exceeds the range of the scores, since it cannot win.

    Parameters
    ----------
    scores : (rows, columns, parts) numbers
        Minus infinity forbids a place.
    costs : (parts, 4) numbers
    reach : int, optional
        The longest move along each axis. Default: any.

    Returns
    -------
    best : (rows, columns, parts) floats
    moves : (rows, columns, parts, 2) ints
        The ``dx, dy`` that gives each entry of ``best``.

    References
    ----------
    Felzenszwalb and Huttenlocher, "Distance Transforms of Sampled Functions", Theory of
    Computing 8, 2012.

    Examples
    --------
    >>> best, moves = distance_transform([[[0], [0], [5]]], [[1, 0, 1, 0]])
    >>> best.ravel().tolist(), moves[0, :, 0, 0].tolist()
    ([1.0, 4.0, 5.0], [2, 1, 0])
    """
    given = np.asarray(scores, np.float32)
    table = np.asarray(costs, np.float32)
    require(
        given.ndim == 3 and table.shape == (given.shape[2], 4) and (reach or 0) >= 0,
        f"scores has shape {given.shape} and costs {table.shape}, but (rows, columns, parts) and "
        "(parts, 4) are needed, with a reach of 0 or more.",
    )
    rows, columns, parts = given.shape
    depth = -(-parts // LANES) * LANES
    padded, across, best, dx, dy = aligned_empty(5, rows, columns, depth)
    padded[..., :parts] = given
    padded[..., parts:] = 0
    terms = np.zeros((4, depth), np.float32)
    terms[:, :parts] = table.T
    reach = min(_useful_reach(given, table), max(rows, columns) if reach is None else reach)
    _transform_axis(padded, terms[0], terms[1], int(reach), across, dx)
    as_columns = (plane.reshape(1, rows, -1) for plane in (across, best, dy))
    _transform_axis(next(as_columns), terms[2], terms[3], int(reach), *as_columns)
    down = dy[..., :parts].astype(np.int64)
    right = np.take_along_axis(dx[..., :parts], np.arange(rows)[:, None, None] + down, axis=0)
    return best[..., :parts], np.stack([right.astype(np.int64), down], axis=-1)


def _useful_reach(scores: Floats, costs: Floats) -> int:
    squares = costs[:, ::2].astype(np.float64)
    slopes = np.abs(costs[:, 1::2])
    if not scores.size or not np.isfinite(scores).all() or squares.min() <= 0:
        return max(scores.shape)
    gain = np.ptp(scores, axis=(0, 1))[:, None]
    longest = (slopes + np.sqrt(slopes**2 + 4 * squares * gain)) / (2 * squares)
    return int(min(longest.max() + 1, max(scores.shape)))
