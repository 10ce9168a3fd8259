"""Masks of objects that were found at an angle."""

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import Size, bounds, corners, rotation, sizes
from partwise.core.soft_mask import SoftMask
from partwise.imaging.octaves import Octaves


def turned_mask(
    upright: Floats, frame: Doubles, middle: Doubles, angle: float, size: Size
) -> SoftMask:
    """Lay probabilities over ``frame``, counted from ``middle``, and turn them about that."""
    if not angle:
        return SoftMask(upright, tuple((frame + np.tile(middle, 2)).tolist()), size)
    turn = rotation(angle)
    pixel = sizes(frame)[1] / len(upright)
    (outer,) = bounds(corners(frame[None]) @ turn.T)
    width, height = np.ceil(sizes(outer) / pixel).astype(int).tolist()
    to_padded = np.column_stack([turn.T, (outer[:2] @ turn - frame[:2]) / pixel + 1])
    probability = Octaves(np.pad(upright, 1)[None]).warp(to_padded[None], height, width)[0]
    top_left = outer[:2] + middle
    return SoftMask(probability, (*top_left, *(top_left + pixel * np.array([width, height]))), size)
