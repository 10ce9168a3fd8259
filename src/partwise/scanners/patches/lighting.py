"""Making grey windows alike, however they were lit."""

import functools

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Floats
from partwise.core.kernel import kernel
from partwise.core.lanes import peek, poke

_LEVELS = 128  # of the histogram


@kernel
def _correct(rows: Floats, ramps: Floats, counts: Floats) -> None:
    length = rows.shape[1]
    for first in range(0, rows.size, length):
        across = down = np.float32(0)
        for k in range(length):
            across += peek(rows, first + k) * peek(ramps, k)
            down += peek(rows, first + k) * peek(ramps, length + k)
        low, high = np.float32(np.inf), np.float32(-np.inf)
        for k in range(length):
            value = peek(rows, first + k) - across * peek(ramps, k) - down * peek(ramps, length + k)
            poke(rows, first + k, value)
            low, high = min(low, value), max(high, value)
        scale = np.float32(_LEVELS - 1) / (high - low + np.float32(1e-3))
        for level in range(_LEVELS + 1):
            poke(counts, level, 0)
        for k in range(first, first + length):
            slot = np.int32((peek(rows, k) - low) * scale) + 1
            poke(counts, slot, peek(counts, slot) + np.float32(1))
        for level in range(_LEVELS):
            poke(counts, level + 1, peek(counts, level + 1) + peek(counts, level))
        for k in range(first, first + length):
            slot = np.int32((peek(rows, k) - low) * scale)
            rank = (peek(counts, slot) + peek(counts, slot + 1)) / np.float32(length)
            poke(rows, k, np.float32(3**0.5) * (rank - np.float32(1)))


@functools.cache
def _ramps(height: int, width: int) -> Floats:
    ramps = np.indices((height, width), np.float32).reshape(2, -1)
    ramps -= ramps.mean(axis=1, keepdims=True)
    return ramps / np.linalg.norm(ramps, axis=1, keepdims=True)


def correct_lighting(windows: NDArray[np.uint8]) -> Floats:
    """Take the best-fitting plane off each window, and equalise its histogram.

    The result has one row a window, with mean 0 and a variance near 1.

    References
    ----------
    Sung and Poggio, "Example-Based Learning for View-Based Human Face Detection", PAMI 20(1), 1998.
    """
    count, height, width = windows.shape
    rows = windows.astype(np.float32, order="C").reshape(count, height * width)
    _correct(rows, _ramps(height, width), np.empty(_LEVELS + 1, np.float32))
    return rows
