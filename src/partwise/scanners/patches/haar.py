"""Haar-like features: weighted sums of up to three rectangles, over the window's contrast."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats, Ints, aligned_empty
from partwise.core.boxes import Size
from partwise.core.kernel import kernel, step
from partwise.core.lanes import WIDE, load_wide, maximum, minimum, peek, poke, splat_wide, store

MID_GREY = 128  # taken off before squaring, which keeps variances exact enough in float32
_BLOCK = 64  # windows whose integrals lie together

# Each kind's cells across and down, and the cells that count for it; the whole counts against it.
_KINDS = (
    (2, 1, [(1, 0)]),
    (1, 2, [(0, 1)]),
    (3, 1, [(1, 0)]),
    (1, 3, [(0, 1)]),
    (2, 2, [(0, 0), (1, 1)]),
    (3, 3, [(1, 1)]),
)
PAPER_KINDS = 5  # the first so many
ALL_KINDS = len(_KINDS) + 3  # the last three are all two rectangles that lie apart


@step
def _add_along(columns: NDArray[np.int32], stride: int, out: NDArray[np.int32]) -> None:
    """The sum of all columns before each one."""
    odd_start = len(out) // 2 if stride == 2 else 1
    total = np.int32(0)
    for pair in range(len(columns) // 2):
        even = pair if stride == 2 else 2 * pair
        poke(out, even, total)
        total += peek(columns, 2 * pair)
        poke(out, even + odd_start, total)
        total += peek(columns, 2 * pair + 1)


@kernel
def integrate(
    plane: Floats,
    stride: int,
    squares: bool,
    tilted: bool,
    scratch: NDArray[np.int32],
    out: NDArray[np.int32],
) -> None:
    """Integral images of the rounded pixels, and perhaps of their squares and turned by 45 degrees.

    ``out`` has shape (rows + 1, 3, pitch), and ``scratch`` five such rows of zeros. Sums may wrap
    around, since only differences are used. With a stride of 2, each row holds its even columns
    first.
    """
    height, width = plane.shape
    pitch = out.shape[2]
    odd = stride - 1
    column_sums, column_squares = scratch[0, : width + 2], scratch[1, : width + 2]
    row_sums, falling, rising = scratch[2], scratch[3], scratch[4]
    for at in range(3 * pitch):
        poke(out, at, 0)
    for y in range(height):
        for x in range(width):
            value = np.int32(peek(plane, y * width + x) + np.float32(0.5))
            poke(column_sums, x, peek(column_sums, x) + value)
            poke(column_squares, x, peek(column_squares, x) + (value - MID_GREY) ** 2)
        _add_along(column_sums, stride, out[y + 1, 0])
        if squares:
            _add_along(column_squares, stride, out[y + 1, 1])
        if tilted:
            # Row sums added along both diagonals differ by the triangle above each point.
            for x in range(width):
                row_sums[x + 1] = row_sums[x] + np.int32(plane[y, x] + np.float32(0.5))
            for x in range(width + 1):
                falling[x] = falling[min(x + 1, width)] + row_sums[x]
            for x in range(width, 0, -1):
                rising[x] = rising[x - 1] + row_sums[x - 1]
            for x in range(width + 1):
                out[y + 1, 2, (x >> odd) + (x & odd) * (pitch // 2)] = falling[x] - rising[x]


def corners_of(rectangles: Ints, tilted: NDArray[np.bool_] | bool = False) -> tuple[Ints, Ints]:
    """The x and y of the corners a, b, c, d of rows of (x, y, w, h). The sum is a - b - c + d."""
    x, y, width, height = np.moveaxis(rectangles, -1, 0)
    across, down = np.stack([x, x + width], axis=-1), np.stack([y, y + width * tilted], axis=-1)
    xs = np.concatenate([across, across - (height * tilted)[..., None]], axis=-1)
    return xs, np.concatenate([down, down + height[..., None]], axis=-1)


class HaarFeatures(NamedTuple):
    """Rows of (kind, x, y, width, height, x, y): the first cell, and where a second one lies."""

    table: Ints

    @classmethod
    def draw(cls, count: int, size: Size, kinds: int, rng: np.random.Generator) -> Self:
        table = np.empty((count, 7), np.int64)
        table[:, 0] = rng.integers(kinds, size=count)
        room = np.maximum(size // cls._cells(table[:, 0]), 1)
        table[:, 3:5] = 1 + (rng.random((count, 2)) ** 2.5 * room).astype(int)
        spare = np.maximum(size - table[:, 3:5] * cls._cells(table[:, 0]), 0)
        table[:, 1:3] = rng.integers(spare + 1)
        table[:, 5:] = table[:, 1:3] + np.round(rng.normal(0, 0.2, (count, 2)) * size)
        return cls._within(table, size)

    def varied(self, count: int, size: Size, rng: np.random.Generator) -> Self:
        """Near neighbours of these features."""
        table = self.table[rng.integers(len(self.table), size=count)]
        table[:, 1:] += np.round(rng.normal(0, 0.8, (count, 6))).astype(int)
        return self._within(table, size)

    @staticmethod
    def _cells(kinds: Ints) -> Ints:
        return np.array([kind[:2] for kind in _KINDS] + [(1, 1)])[kinds.clip(max=len(_KINDS))]

    @classmethod
    def _within(cls, table: Ints, size: Size) -> Self:
        cells = cls._cells(table[:, 0])
        table[:, 3:5] = table[:, 3:5].clip(1, size // cells)
        for corner in (table[:, 1:3], table[:, 5:]):
            corner[:] = corner.clip(0, size - table[:, 3:5] * cells)
        return cls(table)

    def rectangles(self) -> tuple[Ints, Floats]:
        """Three rows of (x, y, width, height) for each feature, and their weights."""
        kinds, corner, cell = self.table[:, 0], self.table[:, 1:3], self.table[:, 3:5]
        rectangles = np.zeros((len(kinds), 3, 4), np.int64)
        weights = np.zeros((len(kinds), 3))
        rectangles[:, 0] = np.hstack([corner, cell * self._cells(kinds)])
        rectangles[:, 1] = np.hstack([self.table[:, 5:], cell])
        weights[:, :2] = -1, 1
        for kind, (across, down, counted) in enumerate(_KINDS):
            of_kind = kinds == kind
            for number, place in enumerate(counted, 1):
                rectangles[of_kind, number] = np.hstack([corner + cell * place, cell])[of_kind]
                weights[of_kind, number] = across * down / len(counted)
        return rectangles, weights.astype(np.float32)


def contrasts(windows: Floats) -> Floats:
    """The standard deviation of each window without its outermost pixels, as OpenCV has it."""
    return windows[:, 1:-1, 1:-1].std(axis=(1, 2))


def normalised_integrals(windows: NDArray[np.uint8]) -> Floats:
    """Integrals from which features come out normalised, in shape (blocks, corners, windows)."""
    count, height, width = windows.shape
    out = aligned_empty(-(-count // _BLOCK), (height + 1) * (width + 1), _BLOCK)
    for start in range(0, len(out), 32):
        rows = np.arange(start * _BLOCK, min(start + 32, len(out)) * _BLOCK)
        pixels = windows.take(rows, axis=0, mode="wrap").astype(np.float32)
        pixels -= pixels.mean(axis=(1, 2), keepdims=True)
        pixels /= np.maximum(contrasts(pixels), 1e-3)[:, None, None] * (height - 2) * (width - 2)
        sums = np.pad(pixels.cumsum(axis=1).cumsum(axis=2), ((0, 0), (1, 0), (1, 0)))
        out[start : start + 32] = sums.reshape(-1, _BLOCK, out.shape[1]).transpose(0, 2, 1)
    return out


@kernel
def _measure(
    integrals: Floats,
    corners: Ints,
    weights: Floats,
    starts: Doubles,
    most: float,
    values: Floats,
    out: NDArray[np.uint8],
) -> None:
    """Fill ``out`` with each feature's bins; or, if it is empty, ``values`` with one block's."""
    blocks, points, _ = integrals.shape
    for block in range(blocks):
        for feature in range(len(corners)):
            to = 0 if out.size else feature * _BLOCK
            for lane in range(0, _BLOCK, WIDE):
                at, value = block * points * _BLOCK + lane, splat_wide(0)
                for k in range(3 if weights[feature, 2] else 2):
                    first = 12 * feature + 4 * k
                    inside = load_wide(integrals, at + peek(corners, first))
                    inside -= load_wide(integrals, at + peek(corners, first + 1))
                    inside -= load_wide(integrals, at + peek(corners, first + 2))
                    inside += load_wide(integrals, at + peek(corners, first + 3))
                    value += weights[feature, k] * inside
                if out.size:
                    value = minimum(maximum(value - starts[feature], 0), most)
                store(values, to + lane, value)
            for lane in range(_BLOCK if out.size else 0):
                poke(out, (feature * blocks + block) * _BLOCK + lane, np.int32(peek(values, lane)))


def bin_features(
    integrals: Floats, features: HaarFeatures, size: Size, out: NDArray[np.uint8], bins: int
) -> Doubles:
    """Fill ``out`` (features, windows) with bins. Returns each feature's lowest value and step."""
    rectangles, weights = features.rectangles()
    xs, ys = corners_of(rectangles)
    corners = (ys * (size[0] + 1) + xs) * _BLOCK
    values = np.empty((2, len(corners), _BLOCK), np.float32)
    for sample, block in zip(values, (integrals[:1], integrals[-1:]), strict=True):
        _measure(block, corners, weights, np.empty(0), 0.0, sample, out[:0])
    steps = 6 * values.std(axis=(0, 2)).astype(np.float64) / bins + 1e-9
    lows = values.mean(axis=(0, 2)) - steps * bins / 2
    scaled = (weights / steps[:, None]).astype(np.float32)
    _measure(integrals, corners, scaled, lows / steps, bins - 1.0, values[0], out)
    return np.column_stack([lows, steps])
