"""The part of a vote that turns its box.

A rectangle is the same from whichever corner its label starts, and so are the first five numbers::

    log sqrt(w h),    log(w / h) (cos 2t, sin 2t),    (cos 4t, sin 4t)

The first pair tells the length's direction in long objects, and the second the axes of square ones.
Two more numbers point to the object's top, which tells a half turn where the labels do.
"""

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import (
    around,
    centres,
    from_corners,
    laid_lengthwise,
    log_aspects,
    sides,
    sizes,
    wrapped,
)

CHANNELS = 7
LOSS_WEIGHTS = np.array([0.6, 0.4, 0.4, 0.3, 0.3, 0.1, 0.1], np.float32)
_LENGTH_SAY = 2.0  # of the first pair about the axes, beside the second pair's 1
_LEAST_HEADING = 0.3  # the length of a vote for the top, under which it tells nothing
_MOST_LOG = 4.0


def encode(corners: Doubles, usual_size: float) -> Floats:
    boxes, degrees = from_corners(corners)
    turn = np.exp(1j * np.radians(degrees))
    up = (corners[:, :2] - corners[:, 2:]).mean(axis=1) @ [1, -1j]
    pairs = np.column_stack([log_aspects(sizes(boxes)) * turn**2, turn**4, up / np.abs(up)])
    log_sizes = np.log(sides(boxes) / usual_size)
    return np.column_stack([log_sizes, pairs.view(np.float64)]).astype(np.float32)


def decode(
    enclosing: Doubles, votes: Floats, usual_size: float, tall: bool
) -> tuple[Doubles, Doubles]:
    """The boxes before their turn, and their angles. They are ``tall``, or else wide."""
    values = votes.astype(np.float64).clip(-_MOST_LOG, _MOST_LOG)
    lengthwise, axes, up = np.ascontiguousarray(values[:, 1:]).view(np.complex128).T
    radians = np.angle(axes + _LENGTH_SAY * lengthwise**2 / (np.abs(lengthwise) + 1e-9)) / 4
    log_aspect = (lengthwise * np.exp(-2j * radians)).real
    extents = usual_size * np.exp(values[:, :1] + np.outer(log_aspect, [0.5, -0.5]))
    boxes = around(centres(enclosing), extents)
    boxes, degrees = laid_lengthwise(boxes, np.degrees(radians), tall)
    degrees = wrapped(degrees, 180)
    uprightness = (up * np.exp(-1j * np.radians(degrees + 90))).real
    return boxes, wrapped(degrees + 180 * (uprightness < -_LEAST_HEADING))
