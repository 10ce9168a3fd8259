"""Names for the few array types that kernels see, and their allocation."""

import bisect
import ctypes
import math
import weakref
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_CACHE_LINE = 64  # bytes
_LARGEST_KEPT_BLOCK = 31 << 20  # bytes; glibc adapts to blocks of up to 32 MB
# Four sizes to each doubling, from 160 kB to 4 MB, so that little of a block goes unused.
_BLOCK_SIZES = [quarters << power for power in range(15, 20) for quarters in (5, 6, 7, 8)]
_BLOCKS_A_SIZE = 2  # whether lent or free; 53 MB in all

# None stands for a block that nobody has needed yet.
_free_blocks: dict[int, list[NDArray[np.uint8] | None]] = {
    capacity: [None] * _BLOCKS_A_SIZE for capacity in _BLOCK_SIZES
}


def _borrow(size: int) -> NDArray[np.uint8]:
    """The system would take back a pyramid's blocks, and each picture would fault them in anew."""
    capacity = _BLOCK_SIZES[bisect.bisect_left(_BLOCK_SIZES, size)]
    try:
        block = _free_blocks[capacity].pop()
    except IndexError:  # all are lent
        return np.empty(size, np.uint8)
    if block is None:
        block = np.empty(capacity, np.uint8)
    # Every view keeps the loan alive, because NumPy looks for no base behind a memoryview.
    loan = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(loan, _free_blocks[capacity].append, block)
    return loan


def aligned_empty(*shape: int, lasting: bool = False) -> Floats:
    """Allocate on a cache line: a lane load that straddles two lines costs twice as much.

    A ``lasting`` array gets no recycled block, which may be twice its size.
    """
    size = int(math.prod(shape)) * 4 + _CACHE_LINE
    is_recycled = _BLOCK_SIZES[0] <= size <= _BLOCK_SIZES[-1] and not lasting
    spare = _borrow(size) if is_recycled else np.empty(size, np.uint8)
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
