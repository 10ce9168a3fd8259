"""Names for the few array types that kernels see, and their allocation."""

import ctypes
import math
import weakref
from collections import deque
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_CACHE_LINE = 64  # bytes
_LARGEST_KEPT_BLOCK = 31 << 20  # bytes; glibc adapts to blocks of up to 32 MB
_RECYCLED_BITS = range(18, 24)  # blocks of 2 ** 18 to 2 ** 23 bytes are used again
_BLOCKS_A_SIZE = 4  # that wait to be used again; under 64 MB in all

_free_blocks: dict[int, deque[NDArray[np.uint8]]] = {
    bits: deque(maxlen=_BLOCKS_A_SIZE) for bits in _RECYCLED_BITS
}


def _allocate(size: int) -> NDArray[np.uint8]:
    """The system would take back a pyramid's blocks, and each picture would fault them in anew."""
    bits = size.bit_length()
    if bits not in _free_blocks:
        return np.empty(size, np.uint8)
    try:
        block = _free_blocks[bits].pop()
    except IndexError:
        block = np.empty(1 << bits, np.uint8)
    # Every view keeps the loan alive, because NumPy looks for no base behind a memoryview.
    loan = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(loan, _free_blocks[bits].append, block)
    return loan


def aligned_empty(*shape: int) -> Floats:
    """Allocate on a cache line: a lane load that straddles two lines costs twice as much."""
    spare = _allocate(int(math.prod(shape)) * 4 + _CACHE_LINE)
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
