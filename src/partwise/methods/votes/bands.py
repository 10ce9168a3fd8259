"""The network takes three channels, so a picture with more is shown to it three at a time."""

import math

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import Size
from partwise.network.mobilenet import MEAN_COLOUR


def count_groups(bands: int) -> int:
    return math.ceil(bands / 3)


def in_band_groups(planes: Floats, groups: int) -> Floats:
    """Shape (groups, 3, height, width). The last band, or the only one, fills what is left."""
    bands = np.minimum(np.arange(3 * groups), len(planes) - 1)
    chosen = planes if len(planes) == 3 * groups else planes[bands]
    return chosen.reshape(groups, 3, *planes.shape[1:])


def band_fill() -> Floats:
    """What lies beyond a picture: the colour that the network's own padding stands for."""
    return MEAN_COLOUR[:, None, None]


def beyond_picture(matrix: Doubles, size: Size, height: int, width: int) -> Bools:
    """Which pixels of a patch ``matrix`` maps to outside a picture of this size."""
    x = np.arange(width, dtype=np.float32) + 0.5
    y = np.arange(height, dtype=np.float32)[:, None] + 0.5
    outside = np.zeros((height, width), bool)
    for (across, down, start), limit in zip(matrix.tolist(), size, strict=True):
        outside |= np.abs(across * x + (down * y + start - limit / 2)) > limit / 2
    return outside
