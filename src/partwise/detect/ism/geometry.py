"""The units of the voting space, and the frames in which objects are looked at."""

import math
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import around, centres, sizes
from partwise.imaging.resample import Octaves

PLANE_STEP = 2 ** (1 / 3)  # between the object sizes of neighbouring planes
CELLS_A_SIDE = 10  # an object's side is the root of its area
_CONTEXT = 0.2  # of the side, all round a box


def in_planes(ratio: Any) -> Any:
    return np.log(ratio) / math.log(PLANE_STEP)


def sides(boxes: Doubles) -> Doubles:
    return np.sqrt(sizes(boxes).prod(axis=-1))


def frame_around(box: Doubles, side: int) -> tuple[Doubles, tuple[int, int]]:
    """A box with its context, and the frame's rows and columns once the object has this side."""
    zoom = side / sides(box)
    pixels = np.ceil((sizes(box) * zoom + 2 * _CONTEXT * side) / 16).clip(1, 64) * 16
    return around(centres(box), pixels / zoom), (int(pixels[1]), int(pixels[0]))


def stretch_into(plane: Floats, box: Doubles, frame: Doubles, shape: tuple[int, ...]) -> Floats:
    """Lay a plane over ``box`` and read it out over ``frame``. Beyond the box it is 0."""
    corners = (frame.reshape(2, 2) - box[:2]) / sizes(box) * plane.shape[::-1] + 1
    return Octaves(np.pad(plane, 1)[None]).crop(corners.ravel().tolist(), *shape)[0]
