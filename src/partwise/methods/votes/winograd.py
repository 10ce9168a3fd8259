"""3 x 3 convolutions and their gradients, with a quarter of the multiplications.

For each tile of 4 x 4 cells, with the 6 x 6 window ``d`` around it and the filter ``g``::

    tile = A^T [(G g G^T) * (B^T d B)] A

The product in the middle is one matrix product over the channels for each of its 36 entries. All
steps are linear, so gradients go back through their transposes.

References
----------
Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016, section 4.3.
"""

import functools
import math

import numpy as np

from partwise.core.arrays import Floats, Ints, aligned_empty
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import WIDE, Lanes, load_wide, peek, splat_wide, store

_TILE = 4
_WINDOW = 6
_ENTRIES = _WINDOW**2
_B_T = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
_A = np.array(
    [[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]],
    np.float32,
)
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_FILTER_TRANSFORM = np.kron(_G, _G).astype(np.float32)


@step
def _mix(matrix: Floats, row: int, values: Floats, start: int, stride: int) -> Lanes:
    """One row of a matrix times as many lanes of ``values``."""
    count = matrix.shape[1]
    mixed = splat_wide(0)
    for column in range(count):
        mixed += peek(matrix, row * count + column) * load_wide(values, start + column * stride)
    return mixed


@kernel
def _to_entries(maps: Floats, cells: Ints, matrix: Floats, scratch: Floats, out: Floats) -> None:
    """``out[:, tile] = M d M^T``, where ``d`` holds the tile's ``cells``, and 0 for any of -1."""
    _, tiles, depth = out.shape
    side = matrix.shape[1]
    half_done = _ENTRIES * WIDE  # where the second half of the scratch starts
    for tile in range(tiles):
        for channel in range(0, depth, WIDE):
            for place in range(side * side):
                cell = peek(cells, tile * side * side + place)
                values = load_wide(maps, cell * depth + channel) if cell >= 0 else splat_wide(0)
                store(scratch, place * WIDE, values)
            for row in range(_WINDOW):
                for column in range(side):
                    mixed = _mix(matrix, row, scratch, column * WIDE, side * WIDE)
                    store(scratch, half_done + (row * side + column) * WIDE, mixed)
            for row in range(_WINDOW):
                for column in range(_WINDOW):
                    mixed = _mix(matrix, column, scratch, half_done + row * side * WIDE, WIDE)
                    store(out, ((row * _WINDOW + column) * tiles + tile) * depth + channel, mixed)


@kernel
def _add_to_maps(
    entries: Floats, cells: Ints, matrix: Floats, scratch: Floats, out: Floats
) -> None:
    """The transpose of `_to_entries`, given the transpose of its matrix."""
    _, tiles, depth = entries.shape
    side = matrix.shape[0]
    pitch = tiles * depth  # between two entries
    for tile in range(tiles):
        for channel in range(0, depth, WIDE):
            for column in range(_WINDOW):
                start = column * pitch + tile * depth + channel
                for row in range(side):
                    mixed = _mix(matrix, row, entries, start, _WINDOW * pitch)
                    store(scratch, (row * _WINDOW + column) * WIDE, mixed)
            for row in range(side):
                for column in range(side):
                    cell = peek(cells, (tile * side + row) * side + column)
                    if cell >= 0:
                        mixed = _mix(matrix, column, scratch, row * _WINDOW * WIDE, WIDE)
                        at = cell * depth + channel
                        store(out, at, load_wide(out, at) + mixed)


def _window_cells(count: int, rows: int, columns: int, dilation: int) -> Ints:
    """For each tile, the numbers of its window's cells, or -1 beyond the map."""

    def places(length: int) -> Ints:
        # A dilated filter is a plain one on each of the maps that are interleaved in this one.
        tiles = np.arange(math.ceil(length / dilation / _TILE))
        starts = (_TILE * dilation * tiles[:, None] + np.arange(dilation)).reshape(-1, 1)
        return starts + dilation * np.arange(-1, _WINDOW - 1)

    y = places(rows)[:, None, :, None]
    x = places(columns)[None, :, None, :]
    inside = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
    firsts = rows * columns * np.arange(count).reshape(-1, 1, 1, 1, 1)
    return np.where(inside, firsts + y * columns + x, -1).reshape(-1, _WINDOW, _WINDOW)


@functools.lru_cache(16)
def _tiling(count: int, rows: int, columns: int, dilation: int) -> tuple[Ints, Ints]:
    """The cells of the windows, and those of the tiles in them."""
    windows = _window_cells(count, rows, columns, dilation)
    return windows, windows[:, 1:-1, 1:-1].copy()


class Convolution:
    """Of maps in shape (n, rows, columns, channels), whose channels fill whole lanes.

    ``weights`` has a row for each (row, column, input) of the filter.
    """

    def __init__(self, maps: Floats, weights: Floats, dilation: int) -> None:
        *self._grid, depth = maps.shape
        outputs = weights.shape[1]
        require(depth % WIDE == outputs % WIDE == 0, f"Channels must come in {WIDE}s.")
        self._windows, self._tiles = _tiling(*self._grid, dilation)
        filters = _FILTER_TRANSFORM @ weights.reshape(9, -1)
        self._filters = filters.reshape(_ENTRIES, depth, outputs)
        self._inputs = self._entries(maps, self._windows, _B_T)

    def result(self) -> Floats:
        return self._maps(self._inputs @ self._filters, self._tiles, _A)

    def gradients(self, by_result: Floats) -> tuple[Floats, Floats]:
        """By the weights, and by the maps."""
        by_products = self._entries(by_result, self._tiles, _A)
        by_filters = self._inputs.transpose(0, 2, 1) @ by_products
        by_weights = _FILTER_TRANSFORM.T @ by_filters.reshape(_ENTRIES, -1)
        by_inputs = by_products @ self._filters.transpose(0, 2, 1)
        by_maps = self._maps(by_inputs, self._windows, _B_T)
        return by_weights.reshape(-1, by_result.shape[3]), by_maps

    def _entries(self, maps: Floats, cells: Ints, matrix: Floats) -> Floats:
        out = aligned_empty(_ENTRIES, len(cells), maps.shape[3])
        maps = np.ascontiguousarray(maps, np.float32)
        _to_entries(maps, cells, matrix, aligned_empty(2 * _ENTRIES * WIDE), out)
        return out

    def _maps(self, entries: Floats, cells: Ints, matrix: Floats) -> Floats:
        out = np.zeros((*self._grid, entries.shape[2]), np.float32)
        _add_to_maps(entries, cells, matrix.T.copy(), aligned_empty(_ENTRIES * WIDE), out)
        return out
