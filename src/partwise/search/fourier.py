"""Many filters on one grid, by the convolution theorem.

A grid is cut into overlapping blocks. Each is transformed once, whatever the number of filters,
and then a filter costs a few products for each cell and channel, whatever its size. The scores are
exact but for rounding (Dubout and Fleuret, "Exact Acceleration of Linear Object Detectors", ECCV
2012).

Filters are real, so two blocks travel together as the real and the imaginary part of one. A plane
holds eight real parts and then eight imaginary ones for each place: of channels on the way there,
and of filters on the way back.
"""

from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Floats, Ints, aligned_empty, aligned_zeros
from partwise.core.kernel import kernel, step
from partwise.core.lanes import LANES, WIDE, load, peek, poke, splat, store

BLOCK = 32  # cells along each side
MAX_SIDE = 24  # of a filter; a larger one would leave too few whole windows in a block

_PITCH = (BLOCK + 1) * WIDE  # of a plane's rows; the spare place keeps them apart in the cache
_PLANE = BLOCK * _PITCH
_LINES = 8  # that are transformed together, and fit in the fastest cache
_REVERSED = np.array([int(f"{index:05b}"[::-1], 2) for index in range(BLOCK)])
_ROOTS_OF_UNITY = np.exp(-2j * np.pi * np.arange(BLOCK) / BLOCK).astype(np.complex64).view("f4")
_FREQUENCIES = BLOCK * (BLOCK // 2 + 1)  # the others are their opposites

# In the time of one product of a direct correlation, for a pair of blocks.
_TRANSFORM_COST = 330_000  # of one plane
_PRODUCT_COST = 45_000  # of one channel with eight filters


@step
def _transform_lines(planes: Floats, first: int, along: int, across: int) -> None:
    """Cooley and Tukey's butterflies on a few lines, which come in bit-reversed order."""
    half = 1
    while half < BLOCK:
        for offset in range(half):
            root = offset * BLOCK // half
            cosine, sine = peek(_ROOTS_OF_UNITY, root), peek(_ROOTS_OF_UNITY, root + 1)
            for start in range(offset, BLOCK, 2 * half):
                for line in range(_LINES):
                    even = first + start * along + line * across
                    odd = even + half * along
                    even_real, even_imaginary = load(planes, even), load(planes, even + LANES)
                    odd_real, odd_imaginary = load(planes, odd), load(planes, odd + LANES)
                    real = even_real + cosine * odd_real - sine * odd_imaginary
                    imaginary = even_imaginary + cosine * odd_imaginary + sine * odd_real
                    store(planes, even, real)
                    store(planes, even + LANES, imaginary)
                    store(planes, odd, even_real + even_real - real)
                    store(planes, odd + LANES, even_imaginary + even_imaginary - imaginary)
        half *= 2


@step
def _transform(planes: Floats, first: int, rows: int) -> None:
    """Both axes of one plane, of whose result only the first ``rows`` are needed."""
    for column in range(0, BLOCK, _LINES):
        _transform_lines(planes, first + column * WIDE, _PITCH, WIDE)
    for row in range(0, rows, _LINES):
        _transform_lines(planes, first + row * _PITCH, WIDE, _PITCH)


@step
def _reversed_place(row: int, column: int) -> int:
    return peek(_REVERSED, row) * _PITCH + peek(_REVERSED, column) * WIDE


@step
def _fetch_block(grid: Floats, top: int, left: int, planes: Floats, first: int) -> None:
    """Beyond the grid its last cells repeat. No window that is asked for covers them."""
    height, width, depth = grid.shape
    for row in range(BLOCK):
        for column in range(BLOCK):
            cell = min(top + row, height - 1) * width + min(left + column, width - 1)
            to = first + _reversed_place(row, column)
            for plane in range(depth // LANES):
                store(planes, to + plane * _PLANE, load(grid, cell * depth + plane * LANES))


@step
def _multiply(planes: Floats, spectra: Floats, group: int, product: Floats) -> None:
    """Sum ``conj(filter) * block`` over the channels, for eight filters.

    A real filter at the opposite frequency is its own conjugate, so one load serves both. Each
    result goes to its opposite's place, which makes the next transform the inverse one.
    """
    channels = spectra.shape[2]
    for frequency in range(_FREQUENCIES):
        row, column = frequency // BLOCK, frequency % BLOCK
        opposite_row, opposite_column = -row % BLOCK, -column % BLOCK
        here = row * _PITCH + column * WIDE
        opposite = opposite_row * _PITCH + opposite_column * WIDE
        # Eight sums, so that no product waits for the one before it.
        rr = ri = ir = ii = opposite_rr = opposite_ri = opposite_ir = opposite_ii = splat(0)
        for channel in range(channels):
            tap = ((group * _FREQUENCIES + frequency) * channels + channel) * WIDE
            real, imaginary = load(spectra, tap), load(spectra, tap + LANES)
            lane = (channel >> 3) * _PLANE + (channel & 7)
            rr += real * peek(planes, here + lane)
            ir += imaginary * peek(planes, here + lane)
            ri += real * peek(planes, here + lane + LANES)
            ii += imaginary * peek(planes, here + lane + LANES)
            opposite_rr += real * peek(planes, opposite + lane)
            opposite_ir += imaginary * peek(planes, opposite + lane)
            opposite_ri += real * peek(planes, opposite + lane + LANES)
            opposite_ii += imaginary * peek(planes, opposite + lane + LANES)
        to = _reversed_place(opposite_row, opposite_column)
        store(product, to, rr + ii)
        store(product, to + LANES, ri - ir)
        to = _reversed_place(row, column)
        store(product, to, opposite_rr - opposite_ii)
        store(product, to + LANES, opposite_ri + opposite_ir)


@kernel
def _correlate_blocks(
    grid: Floats,
    spectra: Floats,
    biases: Floats,
    ranges: Ints,
    groups: Ints,
    corners: Ints,
    strides: tuple[int, int],
    planes: Floats,
    product: Floats,
    out: Floats,
) -> None:
    count, height, width = out.shape
    for pair in range(0, len(corners), 2):
        for part in range(2):
            block = min(pair + part, len(corners) - 1)
            _fetch_block(grid, corners[block, 0], corners[block, 1], planes, part * LANES)
        for plane in range(len(planes)):
            _transform(planes, plane * _PLANE, BLOCK)
        for group in groups:
            _multiply(planes, spectra, group, product)
            _transform(product, 0, strides[0])
            for block in range(pair, min(pair + 2, len(corners))):
                top, left = corners[block, 0], corners[block, 1]
                for k in range(group * LANES, min((group + 1) * LANES, count)):
                    origin = (block - pair) * LANES + k % LANES - top * _PITCH - left * WIDE
                    first, last = max(left, ranges[k, 2]), min(left + strides[1], ranges[k, 3])
                    for y in range(max(top, ranges[k, 0]), min(top + strides[0], ranges[k, 1])):
                        for x in range(first, last):
                            score = peek(product, origin + y * _PITCH + x * WIDE)
                            poke(out, (k * height + y) * width + x, score + peek(biases, k))


def transform_filters(filters: Sequence[Floats]) -> Floats:
    """Spectra in shape (groups of eight, frequencies, channels, real and imaginary, filters)."""
    used = np.any([weights.any(axis=(0, 1)) for weights in filters], axis=0)
    channels = int(np.flatnonzero(used).max(initial=0)) + 1
    spectra = aligned_zeros(-(-len(filters) // LANES), _FREQUENCIES, channels, 2, LANES)
    waves = np.exp(-2j * np.pi / BLOCK * np.outer(np.arange(BLOCK), np.arange(MAX_SIDE)))
    waves = (waves / BLOCK).astype(np.complex64)  # which also divides for the inverse transform
    for group, start in zip(spectra, range(0, len(filters), LANES), strict=True):
        members = filters[start : start + LANES]
        rows, columns, _ = np.max([weights.shape for weights in members], axis=0)
        padded = np.zeros((rows, columns, channels, LANES), np.complex64)
        for lane, weights in enumerate(members):
            padded[: weights.shape[0], : weights.shape[1], :, lane] = weights[..., :channels]
        down = waves[: BLOCK // 2 + 1, :rows] @ padded.reshape(rows, -1)
        both = waves[:, :columns] @ down.reshape(len(down), columns, -1)
        group[:, :, 0] = both.real.reshape(_FREQUENCIES, channels, LANES)
        group[:, :, 1] = both.imag.reshape(_FREQUENCIES, channels, LANES)
    return spectra


class Blocks:
    """The blocks that hold some windows. `GridCorrelator.plan` describes ``ranges``."""

    def __init__(self, ranges: Ints, shapes: Ints) -> None:
        self._ranges = ranges
        sought = np.flatnonzero((ranges[:, 1] > ranges[:, 0]) & (ranges[:, 3] > ranges[:, 2]))
        self._groups = np.unique(sought // LANES)
        rows, columns = shapes[sought].max(axis=0).tolist()
        self._strides = BLOCK - rows + 1, BLOCK - columns + 1
        top, _, left, _ = ranges[sought].min(axis=0).tolist()
        _, bottom, _, right = ranges[sought].max(axis=0).tolist()
        self._corners = [
            (y, x)
            for y in range(top, bottom, self._strides[0])
            for x in range(left, right, self._strides[1])
        ]

    def cost(self, depth: int) -> int:
        return -(-len(self._corners) // 2) * pair_cost(depth, len(self._groups))

    def correlate(self, grid: Floats, spectra: Floats, biases: Floats, out: Floats) -> None:
        planes = aligned_empty(grid.shape[2] // LANES + 1, _PLANE)
        blocks = self._groups, np.array(self._corners), self._strides
        _correlate_blocks(grid, spectra, biases, self._ranges, *blocks, planes[1:], planes[0], out)


def pair_cost(depth: int, groups: int = 1) -> int:
    """Of two blocks, in the products that a direct correlation takes as long for."""
    return (depth // LANES + groups) * _TRANSFORM_COST + groups * depth * _PRODUCT_COST
