"""Names for the few array types that kernels see, and their allocation."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_CACHE_LINE = 64


def aligned_empty(*shape: int) -> Floats:
    """Allocate on a cache line: a lane load that straddles two lines costs twice as much."""
    spare = np.empty(math.prod(shape) * 4 + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, np.float32, spare, -spare.ctypes.data % _CACHE_LINE)


def aligned_zeros(*shape: int) -> Floats:
    array = aligned_empty(*shape)
    array.fill(0)
    return array
