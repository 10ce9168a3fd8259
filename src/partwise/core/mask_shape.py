"""The turned box of a mask: where its pixels lie, and how long and wide they spread."""

import math

import numpy as np

from partwise.core.arrays import Bools, Doubles
from partwise.core.boxes import around, rotation, turned_corners, wrapped

_CLEAR_LENGTH = 1.1  # over the width, by the second moments, from which those give the angle
_QUARTER_TURN = np.arange(0.0, 90)  # the angles that are tried otherwise
_AXES = rotation(_QUARTER_TURN).transpose(1, 0, 2).reshape(2, -1)


def fit_turned_box(mask: Bools) -> tuple[Doubles, Doubles, float]:
    """The centroid, the box before its turn, and the angle of its length, in (-90, 90].

    The angle is that of the principal axis. A mask without a clear one, such as a square, gets
    that of the smallest rectangle around it. The mask must not be empty.
    """
    rows, columns = np.nonzero(mask)
    pixels = np.array([columns, rows], np.float64)
    centroid = pixels.mean(axis=1)
    pixels -= centroid[:, None]
    (xx, xy), (_, yy) = (pixels @ pixels.T).tolist()
    # Only the first and the last pixel of a row can touch the box.
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    rim = pixels[:, np.append(starts, starts - 1)].T
    gap = math.hypot(xx - yy, 2 * xy)
    if xx + yy + gap > _CLEAR_LENGTH**2 * (xx + yy - gap):
        degrees = math.degrees(math.atan2(-2 * xy, xx - yy) / 2)
    else:
        spans = np.ptp(rim @ _AXES, axis=0).reshape(-1, 2)
        best = spans.prod(axis=1).argmin()
        degrees = _QUARTER_TURN[best] + 90 * (spans[best, 1] > spans[best, 0] + 1e-9)
    turn = rotation(degrees)
    along = rim @ turn
    low, high = along.min(axis=0), along.max(axis=0)
    centroid += 0.5
    middle = centroid + turn @ (low + high) / 2
    pixel_side = np.abs(turn[0]).max()  # between the middles of its opposite edges
    return centroid, around(middle, high - low + pixel_side), float(wrapped(np.array(degrees), 180))


def corners_of_mask(mask: Bools, box: Doubles) -> Doubles:
    """Of the turned box around a mask, or of ``box`` if the mask is empty."""
    degrees = 0.0
    if mask.any():
        _, box, degrees = fit_turned_box(mask)
    return turned_corners(box[None], np.array([degrees]))[0]
