"""Resizing and warping. Images here are float32 planes of shape (channels, height, width).

Coordinates are continuous: pixel ``j`` covers ``[j, j + 1)``. Outside the image, the nearest
edge pixel repeats.
"""

import math

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints, aligned_empty
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    LANES,
    WIDE,
    floor,
    lane_numbers,
    load,
    load_pairs,
    maximum,
    minimum,
    peek,
    poke,
    prefetch,
    store,
    transpose,
)

TAPS = 3  # an output pixel at most two input pixels wide touches three of them


@step
def _plan_taps(
    origin: float, stride: float, size: int, pointwise: bool, first: Ints, weights: Floats
) -> None:
    """Weigh input pixels by how much of them an output pixel covers; enlarging is bilinear."""
    width = 1.0 if pointwise else max(stride, 1.0)
    for j in range(len(first)):
        low = origin + (j + 0.5) * stride - 0.5 * width
        start = min(max(math.floor(low), 0), size - TAPS)
        one = min(max((start + 1 - low) / width, 0.0), 1.0)
        two = min(max((start + 2 - low) / width, 0.0), 1.0)
        if pointwise:
            one, two = np.rint(256 * one) / 256, np.rint(256 * two) / 256
        poke(first, j, start)
        poke(weights, TAPS * j, one)
        poke(weights, TAPS * j + 1, two - one)
        poke(weights, TAPS * j + 2, 1.0 - two)


@kernel
def _resize(
    image: Floats,
    left: float,
    top: float,
    across: float,
    along: float,
    pointwise: bool,
    first_row: Ints,
    row_weights: Floats,
    first_column: Ints,
    column_weights: Floats,
    scratch: Floats,
    out: Floats,
) -> None:
    """Blend rows, then turn eight of them on their side, so that columns blend in lanes too."""
    channels, height, width = image.shape
    _, out_height, out_width = out.shape
    _plan_taps(top, along, height, pointwise, first_row, row_weights)
    _plan_taps(left, across, width, pointwise, first_column, column_weights)
    begin = min(peek(first_column, 0), width - LANES)
    span = max(peek(first_column, out_width - 1) + TAPS - begin, LANES)
    pitch = (span + LANES - 1) // LANES * LANES
    turned, blended = LANES * pitch, 2 * LANES * pitch  # where they start in the scratch
    cache_line = 64 // image.itemsize
    for channel in range(channels):
        for band in range(0, out_height, LANES):
            y = min(band, out_height - LANES)
            for row in range(LANES):
                at = (channel * height + peek(first_row, y + row)) * width + begin
                tap = TAPS * (y + row)
                a = peek(row_weights, tap)
                b = peek(row_weights, tap + 1)
                c = peek(row_weights, tap + 2)
                for block in range(0, span, LANES):
                    x = min(block, span - LANES)
                    mix = a * load(image, at + x) + b * load(image, at + width + x)
                    store(scratch, row * pitch + x, mix + c * load(image, at + 2 * width + x))
            for x in range(0, pitch, LANES):
                transpose(scratch, x, pitch, scratch, turned + x * LANES, LANES)
                for line in range(x // 2, x // 2 + 4):
                    prefetch(out, (channel * out_height + y) * out_width + line * WIDE)
            ahead = (channel * height + peek(first_row, y + LANES - 1) + TAPS) * width + begin
            fetched = 0
            for x in range(out_width):
                prefetch(image, ahead + fetched)
                fetched += cache_line
                if fetched >= span:
                    ahead, fetched = ahead + width, 0
                at = turned + (peek(first_column, x) - begin) * LANES
                mix = peek(column_weights, TAPS * x) * load(scratch, at)
                mix += peek(column_weights, TAPS * x + 1) * load(scratch, at + LANES)
                mix += peek(column_weights, TAPS * x + 2) * load(scratch, at + 2 * LANES)
                store(scratch, blended + x * LANES, mix)
            at = (channel * out_height + y) * out_width
            for block in range(0, out_width, LANES):
                x = min(block, out_width - LANES)
                transpose(scratch, blended + x * LANES, LANES, out, at + x, out_width)


def resize_gently(
    image: Floats,
    across: float,
    along: float,
    left: float,
    top: float,
    height: int,
    width: int,
    pointwise: bool = False,
) -> Floats:
    """Resize floats or bytes with strides of at most 2, unless ``pointwise``."""
    if min(image.shape[1:]) < LANES:
        image = np.pad(image, ((0, 0), (0, LANES), (0, LANES)), mode="edge")
    rows, columns = max(height, LANES), max(width, LANES)
    out = aligned_empty(len(image), rows, columns)
    span = math.ceil(columns * across) + 3 * LANES
    _resize(
        image,
        float(left),
        float(top),
        float(across),
        float(along),
        pointwise,
        np.empty(rows, np.int64),
        np.empty(TAPS * rows, np.float32),
        np.empty(columns, np.int64),
        np.empty(TAPS * columns, np.float32),
        aligned_empty(LANES * (2 * span + columns)),
        out,
    )
    return np.ascontiguousarray(out[:, :height, :width])


def interpolate(image: Floats, size: tuple[int, int], top: int, rows: int) -> Floats:
    """Some rows of the image at another width and height, as OpenCV's INTER_LINEAR_EXACT has them.

    That is bilinear with weights in 256ths, and it does not smooth before it reduces.
    """
    across, along = image.shape[2] / size[0], image.shape[1] / size[1]
    return resize_gently(image, across, along, 0, top * along, rows, size[0], pointwise=True)


@kernel
def _warp(image: Floats, matrices: Doubles, out: Floats) -> None:
    channels, height, width = image.shape
    _, count, rows, columns = out.shape
    for line in range(count * rows):
        first = line // rows * 6
        v = line % rows + 0.5
        xx, yx = peek(matrices, first), peek(matrices, first + 3)
        row_x = peek(matrices, first + 1) * v + peek(matrices, first + 2) + 0.5 * xx - 0.5
        row_y = peek(matrices, first + 4) * v + peek(matrices, first + 5) + 0.5 * yx - 0.5
        for block in range(0, columns, LANES):
            column = min(block, columns - LANES)
            # These bounds turn NaN into 0 too.
            x = minimum(maximum(row_x + xx * (lane_numbers() + column), 0), width - 1)
            y = minimum(maximum(row_y + yx * (lane_numbers() + column), 0), height - 1)
            left, upper = minimum(floor(x), width - 2), minimum(floor(y), height - 2)
            for channel in range(channels):
                a, b = load_pairs(image, channel * height * width, upper, width, left)
                c, d = load_pairs(image, (channel * height + 1) * width, upper, width, left)
                above, below = a + (x - left) * (b - a), c + (x - left) * (d - c)
                at = (channel * count * rows + line) * columns + column
                store(out, at, above + (y - upper) * (below - above))


def sample_patches(image: Floats, matrices: Doubles, height: int, width: int) -> Floats:
    """Bilinear samples in shape (channels, n, height, width), with no smoothing.

    Each 2 x 3 matrix maps a patch's points to the image's.
    """
    if min(image.shape[1:]) < 2:
        image = np.pad(image, ((0, 0), (0, 1), (0, 1)), mode="edge")
    out = aligned_empty(len(image), len(matrices), height, max(width, LANES))
    _warp(image, np.ascontiguousarray(matrices, np.float64), out)
    return out[..., :width]
