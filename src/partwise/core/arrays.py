"""Names for the few array types that kernels see, and their allocation."""

import ctypes
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_CACHE_LINE = 64  # bytes
_LARGEST_KEPT_BLOCK = 31 << 20  # bytes; glibc adapts to blocks of up to 32 MB

# glibc hands blocks back to the system above a size that grows to the largest block freed so far
# (up to 32 MB). Freeing one now, untouched, spares each pyramid level fresh page faults.
np.empty(31 << 20, np.uint8)


def aligned_empty(*shape: int) -> Floats:
    """Allocate on a cache line: a lane load that straddles two lines costs twice as much."""
    spare = np.empty(math.prod(shape) * 4 + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(spare.data))  # spare.ctypes is slow
    return np.ndarray(shape, np.float32, spare, -address % _CACHE_LINE)


def objects(items: Iterable[object]) -> NDArray[np.object_]:
    """One entry for each item, even if the items are arrays of one shape."""
    return np.fromiter(items, object)


def aligned_zeros(*shape: int) -> Floats:
    array = aligned_empty(*shape)
    array.fill(0)
    return array


def keep_freed_memory() -> None:
    """Make glibc reuse blocks of up to 31 MB in this process, which spares page faults.

    It hands blocks back to the system above a size that grows to the largest block freed so far.
    That is a program's own business, so only the command line calls this.
    """
    np.empty(_LARGEST_KEPT_BLOCK, np.uint8)
