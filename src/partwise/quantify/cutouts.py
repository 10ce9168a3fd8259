"""Each object as a picture of its own, in the values of the one that it was found in."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles
from partwise.core.boxes import centres, from_corners, rotation, sizes
from partwise.core.dataset import ImageLike
from partwise.core.detections import Detections
from partwise.imaging.decode import stored_values
from partwise.imaging.resample import sample_patches


def cut_out(image: ImageLike, found: Detections) -> Iterator[NDArray[Any]]:
    """In shape (channels, height, width). A turned box is stood upright."""
    values = stored_values(image)
    for row, bounds in enumerate(found.boxes):
        left, top = np.floor(bounds[:2]).astype(int).clip(0).tolist()
        right, bottom = np.ceil(bounds[2:]).astype(int).tolist()
        window = values[:, top:bottom, left:right]
        if found.corners is None or found.angles is None or not found.angles[row]:
            yield window
        else:
            (box,), (angle,) = from_corners(found.corners[[row]] - (left, top))
            yield _stood_upright(window, box, angle)


def _stood_upright(window: NDArray[Any], box: Doubles, angle: float) -> NDArray[Any]:
    width, height = (max(round(side), 1) for side in sizes(box))
    turn = rotation(angle)
    matrix = np.column_stack([turn, centres(box) - turn @ [width, height] / 2])
    planes = np.array(window, np.float32, order="C")
    upright = sample_patches(planes, matrix[None], height, width)[:, 0]
    return (upright if window.dtype.kind == "f" else upright.round()).astype(window.dtype)
