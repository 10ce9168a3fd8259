"""Linear maps and nearest neighbours of many rows, on the calling thread.

BLAS multiplies about as fast, but it starts threads of its own, and it would write out every
distance only for the few smallest to be read back.
"""

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Floats, Ints, aligned_empty, aligned_zeros
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import WIDE, load_wide, minimum, peek, poke, splat_wide, store, where

_ROWS = 6  # that share each load of the matrix


@kernel
def _multiply(rows: Floats, start: int, stop: int, panels: Floats, out: Floats) -> None:
    """``out[i - start] = rows[i] @ matrix + bias``. A panel is 16 columns, with the bias last."""
    count, length, _ = panels.shape
    width, pitch = length - 1, count * WIDE
    for i in range(start, stop, _ROWS):
        a, b, c = i * width, min(i + 1, stop - 1) * width, min(i + 2, stop - 1) * width
        d = min(i + 3, stop - 1) * width
        e = min(i + 4, stop - 1) * width
        f = min(i + 5, stop - 1) * width
        for panel in range(count):
            sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = load_wide(
                panels, (panel * length + width) * WIDE
            )
            for k in range(width):
                column = load_wide(panels, (panel * length + k) * WIDE)
                sum_a += column * peek(rows, a + k)
                sum_b += column * peek(rows, b + k)
                sum_c += column * peek(rows, c + k)
                sum_d += column * peek(rows, d + k)
                sum_e += column * peek(rows, e + k)
                sum_f += column * peek(rows, f + k)
            for row, sums in enumerate((sum_a, sum_b, sum_c, sum_d, sum_e, sum_f)):
                store(out, (i - start + row) * pitch + panel * WIDE, sums)


@step
def _smallest(values: Floats, first: int, count: int, lanes: Floats) -> int:
    best, place = splat_wide(np.inf), splat_wide(0)
    for at in range(0, count, WIDE):
        here = load_wide(values, first + at)
        best, place = minimum(here, best), where(here < best, at, place)
    store(lanes, 0, best)
    store(lanes, WIDE, place)
    winner, lowest = 0, peek(lanes, 0)
    for lane in range(1, WIDE):
        winner = lane if peek(lanes, lane) < lowest else winner
        lowest = min(lowest, peek(lanes, lane))
    return int(peek(lanes, WIDE + winner)) + winner


@kernel
def _lowest(
    rows: Floats, panels: Floats, block: Floats, lanes: Floats, indices: Ints, values: Floats
) -> None:
    pitch, wanted = block.shape[1], indices.shape[1]
    for start in range(0, len(rows), _ROWS):
        stop = min(start + _ROWS, len(rows))
        _multiply(rows, start, stop, panels, block)
        for rank in range(wanted):
            for row in range(start, stop):
                first = (row - start) * pitch
                index = _smallest(block, first, pitch, lanes)
                poke(indices, row * wanted + rank, index)
                poke(values, row * wanted + rank, peek(block, first + index))
                poke(block, first + index, np.inf)


class LinearMap:
    """``rows @ matrix + bias``, packed for speed."""

    def __init__(self, matrix: Floats, bias: ArrayLike) -> None:
        self.inputs, self.outputs = matrix.shape
        count = -(-self.outputs // WIDE)
        padded = np.zeros((self.inputs + 1, count * WIDE), np.float32)
        padded[-1] = np.inf  # so that a spare column is never the lowest
        padded[:-1, : self.outputs], padded[-1, : self.outputs] = matrix, bias
        self._panels = aligned_zeros(count, self.inputs + 1, WIDE)
        self._panels[:] = padded.reshape(-1, count, WIDE).transpose(1, 0, 2)

    def _checked(self, rows: Floats) -> Floats:
        require(
            np.ndim(rows) == 2 and rows.shape[1] == self.inputs,
            f"Rows of {self.inputs} values are needed, but the array has shape {np.shape(rows)}.",
        )
        return np.require(rows, np.float32, ["C", "W"])

    def __call__(self, rows: Floats) -> Floats:
        out = aligned_empty(len(rows) + _ROWS, len(self._panels) * WIDE)
        _multiply(self._checked(rows), 0, len(rows), self._panels, out)
        return out[: len(rows), : self.outputs]

    def lowest(self, rows: Floats, count: int) -> tuple[Ints, Floats]:
        """The indices and values of each row's ``count`` lowest outputs, lowest first."""
        shape = len(rows), min(count, self.outputs)
        indices, values = np.empty(shape, np.int64), np.empty(shape, np.float32)
        block = aligned_empty(_ROWS, len(self._panels) * WIDE)
        _lowest(self._checked(rows), self._panels, block, aligned_empty(2 * WIDE), indices, values)
        return indices, values


class Neighbours:
    """Finds the centres with the least ``|row - centre|^2 + penalty[centre]``."""

    def __init__(self, centres: Floats, penalties: Floats | float = 0.0) -> None:
        self._map = LinearMap(-2 * centres.T, np.einsum("ij,ij->i", centres, centres) + penalties)

    def __call__(self, rows: Floats, count: int) -> tuple[Ints, Floats]:
        indices, values = self._map.lowest(rows, count)
        return indices, np.maximum(values + np.einsum("ij,ij->i", rows, rows)[:, None], 0)
