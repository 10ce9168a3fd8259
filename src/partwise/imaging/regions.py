"""From a binary mask to numbered objects."""

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles

_SPECK = 0.03  # of the largest region's area


def separate_objects(mask: Bools) -> NDArray[np.int32]:
    """Number the connected regions from 1. A speck joins a region next to it, or is dropped."""
    from scipy import ndimage

    numbers, count = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(numbers.ravel())
    numbers = renumbered(numbers, areas >= _SPECK * areas[1:].max(initial=0))
    if numbers.max() < count:
        distances, nearest = ndimage.distance_transform_edt(numbers == 0, return_indices=True)
        numbers = numbers[tuple(nearest)] * (mask & (distances < 0.15 * np.sqrt(areas[1:].max())))
    return numbers


def boxes_of(numbers: NDArray[np.int32]) -> Doubles:
    """The box of each object, for objects numbered from 1 without gaps."""
    from scipy import ndimage

    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(numbers)]
    return np.array(boxes, np.float64).reshape(-1, 4)


def renumbered(numbers: NDArray[np.int32], kept: Bools) -> NDArray[np.int32]:
    """Close the gaps in the numbers of the objects that are kept. All else becomes 0."""
    return np.append(0, np.cumsum(kept[1:]) * kept[1:]).astype(np.int32)[numbers]
